//! `handoff asyncapi`: the configuration as an AsyncAPI 2.6 document. It holds no URL, header value or expression,
//! since any of them may be a secret.

use std::time::Duration;

use handoff_core::config::{Config, Origin, Queue, Route, Source, Target};
use handoff_journal::Names;
use handoff_salesforce::{FieldSet, FieldType, Org, Selection};
use serde_json::{Map, Value, json};
use tokio::time::{Instant, timeout_at};

use crate::{Error, Result};

const WAIT_FOR_ORG: Duration = Duration::from_secs(30);

pub struct Description {
    pub document: Value,
    /// Why some entities' fields are left open.
    pub gaps: Vec<String>,
}

type Entities = Vec<(String, Vec<(String, FieldType)>)>;

pub async fn describe(config: &Config) -> Result<Description> {
    let envelope: Value = serde_json::from_str(include_str!("envelope.schema.json"))
        .map_err(|error| Error::Failed(error.to_string()))?;
    let (mut channels, mut schemas, mut gaps) = (
        Map::new(),
        Map::from_iter([("Envelope".into(), envelope)]),
        Vec::new(),
    );
    let (org, deadline) = (crate::org(config), Instant::now() + WAIT_FOR_ORG);
    for (name, source) in &config.sources {
        let found = match &org {
            _ if !source.reads_salesforce() => Ok(Vec::new()),
            Ok(org) => match timeout_at(deadline, entities(org, source)).await {
                Ok(found) => found.map_err(|error| error.to_string()),
                Err(_) => Err(format!("Salesforce has not answered in {WAIT_FOR_ORG:?}")),
            },
            Err(error) => Err(error.to_string()),
        };
        let entities = found.unwrap_or_else(|why| {
            gaps.push(format!(
                "the fields of source {name} are not described: {why}"
            ));
            Vec::new()
        });
        let mut parts = vec![
            schema("Envelope"),
            json!({"properties": {"source": {"const": &**name}}}),
        ];
        for (entity, fields) in entities {
            let key = format!("fields.{name}.{entity}");
            parts.push(json!({"if": {"properties": {"entity": {"const": entity}}}, "then": {"properties": {"fields": schema(&key)}}}));
            let properties: Map<_, _> = fields
                .into_iter()
                .map(|(field, kind)| (field, field_schema(kind)))
                .collect();
            schemas.insert(
                key,
                json!({"title": entity, "type": "object", "properties": properties}),
            );
        }
        schemas.insert(format!("source.{name}"), json!({"allOf": parts}));
        if let Origin::Queue(queue) = &source.origin {
            channels.insert(format!("queues/{name}"), queue_channel(name, source, queue));
        }
        channels.insert(
            Names(config.name.to_string()).event_template(name),
            journal_channel(config, name, source),
        );
    }
    for (name, route) in &config.routes {
        channels.insert(format!("routes/{name}"), route_channel(name, route));
    }
    let document = json!({
        "asyncapi": "2.6.0",
        "info": {
            "title": format!("Handoff {}", config.name),
            "version": config.hash,
            "description": "What Handoff takes in, journals and delivers. The version is the configuration's hash.",
        },
        "defaultContentType": "application/json",
        "channels": channels,
        "components": {"schemas": schemas},
    });
    Ok(Description { document, gaps })
}

async fn entities(org: &Org, source: &Source) -> Result<Entities> {
    let mut entities = Entities::new();
    if let Origin::PlatformEvents(topic) = &source.origin
        && let Some(id) = org.topic(topic.as_str()).await?.schema_id
    {
        let schema = org.schema(&id).await?;
        let fields = schema
            .plain_fields()
            .filter(|(field, _)| !source.excludes(field));
        entities.push((
            schema.entity().to_owned(),
            fields
                .map(|(field, kind)| (field.to_owned(), kind))
                .collect(),
        ));
    }
    let selection = Selection {
        exclude: FieldSet::excluded_by(source),
        only: None,
    };
    for object in source.objects() {
        let describe = org.describe(&object).await?;
        let fields = describe
            .selected(&selection)
            .map(|field| (field.name.clone(), field.field_type));
        entities.push((describe.name.clone(), fields.collect()));
    }
    match entities.is_empty() {
        true => Err(Error::Failed(
            "its topic carries several entities; list a change topic's in objects".to_owned(),
        )),
        false => Ok(entities),
    }
}

fn field_schema(kind: FieldType) -> Value {
    let nullable = |name: &str| json!({"type": [name, "null"]});
    match kind {
        FieldType::Boolean => nullable("boolean"),
        FieldType::Int => nullable("integer"),
        FieldType::Double => nullable("number"),
        FieldType::Date => json!({"type": ["string", "null"], "format": "date"}),
        FieldType::DateTime => json!({"type": ["string", "null"], "format": "date-time"}),
        _ => nullable("string"),
    }
}

fn schema(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

fn headers(headers: &[(&str, &str)]) -> Value {
    let described = headers
        .iter()
        .map(|(name, about)| (*name, json!({"type": "string", "description": about})));
    json!({"type": "object", "properties": described.collect::<Value>()})
}

fn journal_channel(config: &Config, name: &str, source: &Source) -> Value {
    json!({
        "description": format!("The journal's events from {}, in stream {}-journal.", source.origin, config.name),
        "x-enabled": source.enabled,
        "parameters": {
            "shard": {
                "description": "A hash of sequenceKey.",
                "schema": {"type": "integer", "minimum": 0, "maximum": config.journal.shards - 1},
            },
            "entity": {"description": "With _ for any character but a letter, a digit or -.", "schema": {"type": "string"}},
        },
        "subscribe": {
            "operationId": format!("journal-{name}"),
            "message": {
                "messageId": format!("journal-{name}"),
                "headers": headers(&[
                    ("Nats-Msg-Id", "The eventKey. Reconciled and polled rows have none."),
                    ("traceparent", "The W3C trace context, if there is one."),
                ]),
                "correlationId": {"location": "$message.payload#/correlationId"},
                "payload": schema(&format!("source.{name}")),
            },
        },
    })
}

fn queue_channel(name: &str, source: &Source, queue: &Queue) -> Value {
    let mut properties = Map::new();
    if source.mapping.entity.is_none() {
        properties.insert(
            "recordType".into(),
            json!({"type": "string", "description": "Becomes entity."}),
        );
    }
    if source.mapping.fields.is_none() {
        properties.insert(
            "message".into(),
            json!({"type": "object", "description": "Becomes fields."}),
        );
    }
    let required: Vec<&String> = properties.keys().collect();
    let payload = match required.is_empty() {
        true => json!({"description": "Any JSON that the source's expressions can read."}),
        false => json!({"type": "object", "required": required, "properties": properties}),
    };
    let subject = queue
        .subject
        .as_ref()
        .map_or("any subject", |subject| subject.as_str());
    json!({
        "description": format!("Messages in the JetStream stream {}, on {subject}.", queue.stream.value),
        "x-enabled": source.enabled,
        "publish": {
            "operationId": format!("queue-{name}"),
            "message": {
                "messageId": format!("queue-{name}"),
                "headers": headers(&[("Correlation-Id", "Becomes correlationId, unless the message gives one.")]),
                "payload": payload,
            },
        },
    })
}

fn route_channel(name: &str, route: &Route) -> Value {
    let sources: Vec<Value> = route
        .sources()
        .map(|source| schema(&format!("source.{source}")))
        .collect();
    let shaped = |by: &str| json!({"description": format!("Whatever the route's {by} gives.")});
    let one = if route.transform.is_some() {
        shaped("transform")
    } else {
        json!({"oneOf": sources})
    };
    let batch = if let Target::Http(http) = &route.to {
        http.batch.as_ref()
    } else {
        None
    };
    let payload = match batch {
        Some(batch) if batch.body.is_some() => shaped("batch.body"),
        Some(_) => json!({"type": "array", "items": one}),
        None => one,
    };
    let mut message = json!({"messageId": format!("route-{name}"), "payload": payload});
    if matches!(route.to, Target::Http(_) | Target::Nats(_)) && batch.is_none() {
        message["headers"] = headers(&[
            (
                "Idempotency-Key",
                "The eventKey, by which a repeat is known.",
            ),
            ("Handoff-Sequence", "The event's sequence in the journal."),
            ("Handoff-Correlation-Id", "The correlationId."),
        ]);
    }
    json!({
        "description": format!("What route {name} delivers to its {} target.", route.to.kind()),
        "x-enabled": route.enabled,
        "subscribe": {"operationId": format!("route-{name}"), "message": message},
    })
}
