//! The document's JSON Schemas.

use handoff_salesforce::{Entity, FieldType};
use serde_json::{Map, Value, json};

use crate::{Error, ErrorKind, Result};

const ENVELOPE: &str = "Envelope";

/// The schemas that every document has, by name.
pub fn common() -> Result<Map<String, Value>> {
    let envelope = serde_json::from_str(include_str!("envelope.schema.json"))
        .map_err(|error| Error::wrap(ErrorKind::Internal, error))?;
    Ok(Map::from_iter([(ENVELOPE.to_owned(), envelope)]))
}

/// The schemas of each entity's fields and of the source's events, by name.
pub fn of_source(source: &str, entities: Vec<Entity>) -> Map<String, Value> {
    let mut schemas = Map::new();
    let mut conditions = vec![
        reference(ENVELOPE),
        json!({"properties": {"source": {"const": source}}}),
    ];
    for Entity { name, captured, .. } in entities {
        let key = format!("fields.{source}.{name}");
        conditions.push(json!({
            "if": {"properties": {"entity": {"const": name}}},
            "then": {"properties": {"fields": reference(&key)}},
        }));
        let fields = captured.into_iter().map(|(name, kind)| (name, field(kind)));
        let fields = Map::from_iter(fields);
        schemas.insert(
            key,
            json!({"title": name, "type": "object", "properties": fields}),
        );
    }
    schemas.insert(source_key(source), json!({"allOf": conditions}));
    schemas
}

/// A reference to the schema of a source's events.
pub fn event_of(source: &str) -> Value {
    reference(&source_key(source))
}

fn source_key(source: &str) -> String {
    format!("source.{source}")
}

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

fn field(kind: FieldType) -> Value {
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
