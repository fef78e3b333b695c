//! `handoff asyncapi`: the configuration as an AsyncAPI 2.6 document. It holds no URL, header value
//! or expression, since any of them may be a secret.

mod channels;
mod schemas;

use std::time::Duration;

use handoff_core::config::{Config, Origin, Source};
use handoff_journal::Names;
use handoff_salesforce::{Entity, Org};
use serde_json::{Map, Value, json};
use tokio::time::{Instant, timeout_at};

use crate::{Error, Result};

/// For all sources together.
const WAIT_FOR_ORG: Duration = Duration::from_secs(30);

/// The document, and what is missing from it.
pub struct Description {
    pub document: Value,
    /// For each source whose fields could not be described, why not.
    pub gaps: Vec<String>,
}

/// Asks Salesforce for each source's fields. If it cannot say, the document allows any fields.
pub async fn describe(config: &Config) -> Result<Description> {
    let org = Org::configured(config);
    let deadline = Instant::now() + WAIT_FOR_ORG;
    let names = Names(config.name.to_string());
    let mut schemas = schemas::common()?;
    let mut channels = Map::new();
    let mut gaps = Vec::new();
    for (name, source) in &config.sources {
        let entities = match &org {
            _ if !source.capabilities().needs_salesforce => Ok(Vec::new()),
            Ok(org) => entities(org, source, deadline).await,
            Err(error) => Err(error.clone().into()),
        };
        if let Err(why) = &entities {
            gaps.push(format!(
                "the fields of source {name} are not described: {why}"
            ));
        }
        schemas.extend(schemas::of_source(name, entities.unwrap_or_default()));
        let taken = match &source.origin {
            Origin::Queue(queue) => Some(channels::queue(name, source, queue)),
            Origin::AnypointMq(queue) => Some(channels::anypoint_mq(name, source, queue)),
            Origin::Kafka(kafka) => Some(channels::kafka(name, source, kafka)),
            _ => None,
        };
        channels.extend(taken.map(|channel| (format!("queues/{name}"), channel)));
        channels.insert(
            names.event_template(name),
            channels::journal(config, name, source),
        );
    }
    for (name, route) in &config.routes {
        channels.insert(format!("routes/{name}"), channels::route(name, route));
    }
    let about = "What Handoff takes in, journals and delivers. \
                 The version is the configuration's hash.";
    let document = json!({
        "asyncapi": "2.6.0",
        "info": {
            "title": format!("Handoff {}", config.name),
            "version": config.hash,
            "description": about,
        },
        "defaultContentType": "application/json",
        "channels": channels,
        "components": {"schemas": schemas},
    });
    Ok(Description { document, gaps })
}

async fn entities(org: &Org, source: &Source, deadline: Instant) -> Result<Vec<Entity>> {
    let Ok(entities) = timeout_at(deadline, org.entities(source)).await else {
        return Err(Error::unavailable(format!(
            "Salesforce has not answered in {WAIT_FOR_ORG:?}"
        )));
    };
    let entities = entities?;
    if entities.is_empty() {
        return Err(Error::conflict(
            "its topic carries several entities; list a change topic's in objects",
        ));
    }
    Ok(entities)
}
