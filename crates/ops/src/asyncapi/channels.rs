//! The document's channels: queues that Handoff reads, the journal's subjects, and routes.

use handoff_core::config::{AnypointMq, Config, KafkaSource, Queue, Route, Source};
use handoff_worker::Payload;
use serde_json::{Map, Value, json};

use super::schemas;

const ANY_JSON: &str = "Any JSON that the source's expressions can read.";

/// The subjects on which a source's events are journaled.
pub fn journal(config: &Config, name: &str, source: &Source) -> Value {
    let description = format!(
        "The journal's events from {}, in stream {}-journal.",
        source.origin, config.name
    );
    let headers = headers(&[
        (
            "Nats-Msg-Id",
            "The eventKey. Reconciled and polled rows have none.",
        ),
        ("traceparent", "The W3C trace context, if there is one."),
    ]);
    json!({
        "description": description,
        "x-enabled": source.enabled,
        "parameters": {
            "shard": {
                "description": "A hash of sequenceKey.",
                "schema": {"type": "integer", "minimum": 0, "maximum": config.journal.shards - 1},
            },
            "entity": {
                "description": "With _ for any character but a letter, a digit or -.",
                "schema": {"type": "string"},
            },
        },
        "subscribe": {
            "operationId": format!("journal-{name}"),
            "message": {
                "messageId": format!("journal-{name}"),
                "headers": headers,
                "correlationId": {"location": "$message.payload#/correlationId"},
                "payload": schemas::event_of(name),
            },
        },
    })
}

/// The messages that a queue source expects.
pub fn queue(name: &str, source: &Source, queue: &Queue) -> Value {
    let subject = queue
        .subject
        .as_ref()
        .map_or("any subject", |subject| subject.as_str());
    let stream = &queue.stream.value;
    let about = format!("Messages in the JetStream stream {stream}, on {subject}.");
    taken_by(name, source, &about, queue_payload(source))
}

/// The messages that an Anypoint MQ source expects.
pub fn anypoint_mq(name: &str, source: &Source, queue: &AnypointMq) -> Value {
    let about = format!("Messages in the Anypoint MQ queue {}.", queue.queue);
    taken_by(name, source, &about, whole_message_payload(source))
}

/// The messages that a Kafka source expects.
pub fn kafka(name: &str, source: &Source, kafka: &KafkaSource) -> Value {
    let about = format!("Messages in the Kafka topic {}.", kafka.topic);
    let mut channel = taken_by(name, source, &about, whole_message_payload(source));
    channel["bindings"] = json!({"kafka": {"topic": kafka.topic.as_str()}});
    channel
}

fn whole_message_payload(source: &Source) -> Value {
    match source.mapping.fields {
        Some(_) => json!({"description": ANY_JSON}),
        None => json!({"type": "object", "description": "Becomes fields."}),
    }
}

/// A channel that others publish to, and that a source reads.
fn taken_by(name: &str, source: &Source, about: &str, payload: Value) -> Value {
    let headers = headers(&[(
        "Correlation-Id",
        "Becomes correlationId, unless the message gives one.",
    )]);
    json!({
        "description": about,
        "x-enabled": source.enabled,
        "publish": {
            "operationId": format!("queue-{name}"),
            "message": {
                "messageId": format!("queue-{name}"),
                "headers": headers,
                "payload": payload,
            },
        },
    })
}

/// A message must have the default keys, except where the source says where else to look.
fn queue_payload(source: &Source) -> Value {
    let mut properties = Map::new();
    if source.mapping.entity.is_none() {
        let schema = json!({"type": "string", "description": "Becomes entity."});
        properties.insert("recordType".to_owned(), schema);
    }
    if source.mapping.fields.is_none() {
        let schema = json!({"type": "object", "description": "Becomes fields."});
        properties.insert("message".to_owned(), schema);
    }
    if properties.is_empty() {
        return json!({"description": ANY_JSON});
    }
    let required: Vec<&String> = properties.keys().collect();
    json!({"type": "object", "required": required, "properties": properties})
}

/// What a route delivers to its target.
pub fn route(name: &str, route: &Route) -> Value {
    let shaped_by =
        |key: &str| json!({"description": format!("Whatever the route's {key} gives.")});
    let event = match route.transform {
        Some(_) => shaped_by("transform"),
        None => json!({"oneOf": Vec::from_iter(route.sources().map(schemas::event_of))}),
    };
    let target = handoff_worker::describe(route);
    let payload = match target.payload {
        Payload::Fields if route.transform.is_none() => {
            json!({"type": "object", "description": "The event's fields."})
        }
        Payload::One | Payload::Fields => event,
        Payload::Array => json!({"type": "array", "items": event}),
        Payload::ShapedBy(setting) => shaped_by(setting),
    };
    let mut message = json!({"messageId": format!("route-{name}"), "payload": payload});
    if !target.headers.is_empty() {
        message["headers"] = headers(&target.headers);
    }
    json!({
        "description": format!("What route {name} delivers to its {} target.", route.to.kind()),
        "x-enabled": route.enabled,
        "subscribe": {"operationId": format!("route-{name}"), "message": message},
    })
}

/// The schema of some headers, each given as its name and its description.
fn headers(headers: &[(&str, &str)]) -> Value {
    let properties = headers
        .iter()
        .map(|(name, about)| (*name, json!({"type": "string", "description": about})));
    json!({"type": "object", "properties": Value::from_iter(properties)})
}
