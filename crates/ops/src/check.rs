//! `handoff check`: would this configuration run?

use std::fmt::Display;

use handoff_core::config::{Config, Key, Origin, Payload, Queue, Source};
use handoff_core::text::count;
use handoff_journal::{Connection, Journal};
use handoff_salesforce::{ErrorKind, Org};
use serde::Serialize;

use crate::{Error, Result};

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: String,
    pub ok: bool,
    /// What was found or, for a failure, what to do.
    pub detail: String,
}

impl Finding {
    pub fn new(check: impl Into<String>, result: Result<String, impl Display>) -> Self {
        Self {
            check: check.into(),
            ok: result.is_ok(),
            detail: result.unwrap_or_else(|error| error.to_string()),
        }
    }
}

/// The login, and then each source. With a journal, the org must be the one that it belongs to.
pub async fn salesforce(config: &Config, journal: Option<&Journal>) -> Vec<Finding> {
    if config.salesforce.is_none() {
        return Vec::new();
    }
    let login = async {
        let org = crate::org(config)?;
        let id = org.org_id().await.map_err(|error| match error.kind() {
            ErrorKind::Unavailable => Error::Failed(format!(
                "{error}; check login_url, and any proxy or firewall"
            )),
            _ => error.into(),
        })?;
        if let Some(journal) = journal
            && let Some(pinned) = journal
                .sources()
                .pinned_org()
                .await?
                .filter(|pinned| *pinned != id)
        {
            let advice =
                "correct the credentials or, for a refreshed sandbox, run `handoff org adopt`";
            return Err(Error::Failed(format!(
                "this is org {id}, but the journal belongs to {pinned}; {advice}"
            )));
        }
        Ok((org, id))
    };
    let (org, id) = match login.await {
        Ok(login) => login,
        Err(error) => return vec![Finding::new("login", Err(error))],
    };
    let mut findings = vec![Finding::new("login", Ok::<_, Error>(format!("org {id}")))];
    for (name, settings) in config
        .sources
        .iter()
        .filter(|(_, source)| source.reads_salesforce())
    {
        findings.push(Finding::new(
            format!("source {name}"),
            source(&org, settings).await,
        ));
    }
    findings
}

async fn source(org: &Org, source: &Source) -> Result<String> {
    if let Some(topic) = source.topic()
        && !org.topic(topic.as_str()).await?.can_subscribe
    {
        return Err(Error::Failed(format!(
            "the user may not subscribe to {topic}; grant it View All on the object"
        )));
    }
    let listed = match &source.payload {
        Payload::Only(fields) => &fields[..],
        Payload::Full | Payload::Ids => &[],
    };
    let picked = [&source.mapping.key, &source.mapping.record_id]
        .into_iter()
        .flatten()
        .filter_map(|pick| pick.word());
    let mut named = source
        .exclude
        .iter()
        .chain(listed)
        .map(|name| &**name)
        .chain(picked);
    if let Some(known) = org.known_fields(source).await?
        && let Some(name) = named.find(|name| !known.has(name))
    {
        let advice = known
            .meant_by(name)
            .map_or("check its spelling".to_owned(), |it| {
                format!("did you mean {it}?")
            });
        return Err(Error::Failed(format!(
            "{} has no field {name} that the user can read; {advice}",
            known.owners
        )));
    }
    if let Key::Parents(parents) = &source.key {
        for (object, field) in parents {
            if org.describe(object).await?.field(field).is_none() {
                return Err(Error::Failed(format!(
                    "{object} has no field {field} that the user can read; correct key"
                )));
            }
        }
    }
    Ok(source.topic().map_or_else(
        || format!("may read {}", source.objects().join(", ")),
        |topic| format!("may subscribe to {topic}"),
    ))
}

/// Whether each queue's stream is there.
pub async fn queues(connection: &Connection, config: &Config) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, source) in config.enabled_sources() {
        let Origin::Queue(Queue { stream, .. }) = &source.origin else {
            continue;
        };
        let found = connection.messages_in(stream).await;
        let found = found
            .map(|messages| format!("stream {} holds {}", &***stream, count(messages, "message")));
        findings.push(Finding::new(
            format!("source {name}"),
            found.map_err(|error| format!("stream {error}")),
        ));
    }
    findings
}

/// The journal, if there is one yet, and what is to be said of the server's storage.
pub async fn storage(connection: &Connection, config: &Config) -> (Option<Journal>, Finding) {
    let journal = Journal::attach(connection, config).await;
    let detail = async {
        let journal = match &journal {
            Ok(journal) => journal,
            Err(handoff_journal::Error::Missing(_)) => {
                connection.try_storage(config).await?;
                return Ok("there is room for the journal, which the first run makes".to_owned());
            }
            Err(error) => return Err(Error::Failed(error.to_string())),
        };
        journal.check_shards(config)?;
        let usage = journal.events().usage().await?;
        let state = format!(
            "the journal has {} shards and is {:.0}% full",
            journal.shards(),
            usage.fill() * 100.0
        );
        if usage.fill() > 0.95 {
            return Err(Error::Failed(format!(
                "{state}; let the routes catch up, or raise journal.max_bytes"
            )));
        }
        Ok(state)
    };
    let finding = Finding::new("storage", detail.await);
    (journal.ok(), finding)
}
