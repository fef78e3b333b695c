//! Avro schemas in the shape that Salesforce gives them.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::change_event_name;
use crate::org::{Field, Kind};

/// The schema of an object's change events: the header, then the object's fields.
pub fn change_event(entity: &str, fields: &[Field]) -> String {
    let strings = json!({"type": "array", "items": "string"});
    let change_type = json!({"type": "enum", "name": "ChangeType", "symbols": [
        "CREATE", "UPDATE", "DELETE", "UNDELETE",
        "GAP_CREATE", "GAP_UPDATE", "GAP_DELETE", "GAP_UNDELETE", "GAP_OVERFLOW", "SNAPSHOT",
    ]});
    let header = json!({"type": "record", "name": "ChangeEventHeader", "fields": [
        {"name": "entityName", "type": "string"},
        {"name": "recordIds", "type": strings},
        {"name": "changeType", "type": change_type},
        {"name": "changeOrigin", "type": "string"},
        {"name": "transactionKey", "type": "string"},
        {"name": "sequenceNumber", "type": "int"},
        {"name": "commitTimestamp", "type": "long"},
        {"name": "commitNumber", "type": "long"},
        {"name": "commitUser", "type": "string"},
        {"name": "nulledFields", "type": strings},
        {"name": "diffFields", "type": strings},
        {"name": "changedFields", "type": strings},
    ]});
    let leading =
        vec![json!({"name": "ChangeEventHeader", "type": header, "doc": "Data:ComplexValueType"})];
    event(&change_event_name(entity), leading, fields)
}

/// The schema of a platform event: when and by whom it was published, then its own fields.
pub fn platform_event(name: &str, fields: &[Field]) -> String {
    let leading = vec![
        json!({"name": "CreatedDate", "type": "long", "doc": "CreatedDate:DateTime"}),
        json!({"name": "CreatedById", "type": "string", "doc": "CreatedBy:EntityId"}),
    ];
    event(name, leading, fields)
}

/// A record of the leading `entries`, followed by `fields`, each of which may be null.
fn event(name: &str, mut entries: Vec<Value>, fields: &[Field]) -> String {
    let mut defined = HashSet::new();
    for field in fields {
        let (type_name, doc_type) = type_names(field.kind);
        // Avro defines a record type once. Later fields of that type refer to it by name.
        let avro_type = if !field.parts.is_empty() && defined.insert(type_name) {
            let parts = field
                .parts
                .iter()
                .map(|part| json!({"name": part.name, "type": ["null", type_names(part.kind).0], "default": null}));
            json!({"type": "record", "name": type_name, "fields": parts.collect::<Value>()})
        } else if field.kind == Kind::NameList {
            json!({"type": type_name, "items": "string"})
        } else {
            type_name.into()
        };
        let union = match field.kind {
            Kind::SwitchableName => json!(["null", "string", avro_type]),
            _ => json!(["null", avro_type]),
        };
        let role = match (field.name.as_str(), field.kind) {
            ("CreatedDate", _) => "CreatedDate",
            (_, Kind::Reference) => "ForeignKey",
            _ => "Data",
        };
        let field_id = if field.name.ends_with("__c") {
            ":00Nxx0000000001"
        } else {
            ""
        };
        let doc = format!("{role}:{doc_type}{field_id}");
        entries.push(json!({"name": field.name, "type": union, "doc": doc, "default": null}));
    }
    json!({"type": "record", "name": name, "namespace": "com.sforce.eventbus", "fields": entries})
        .to_string()
}

/// The Avro type, and the type that `doc` names.
fn type_names(kind: Kind) -> (&'static str, &'static str) {
    match kind {
        Kind::Text | Kind::Formula => ("string", "Text"),
        Kind::LongText => ("string", "StringPlusClob"),
        Kind::Email => ("string", "Email"),
        Kind::Phone => ("string", "Phone"),
        Kind::Url => ("string", "Url"),
        Kind::Picklist => ("string", "DynamicEnum"),
        Kind::MultiPicklist => ("string", "MultiEnum"),
        Kind::Reference => ("string", "EntityId"),
        Kind::Boolean => ("boolean", "Boolean"),
        Kind::Integer => ("int", "Integer"),
        Kind::Double => ("double", "Double"),
        Kind::Currency => ("double", "Currency"),
        Kind::Percent => ("double", "Percent"),
        Kind::Date => ("long", "DateOnly"),
        Kind::DateTime => ("long", "DateTime"),
        Kind::Time => ("long", "TimeOnly"),
        Kind::Address => ("Address", "Address"),
        Kind::Location => ("Location", "Location"),
        Kind::PersonName => ("PersonName", "PersonName"),
        Kind::SwitchableName => ("Switchable_PersonName", "Switchable_PersonName"),
        Kind::NameList => ("array", "BitVector"),
    }
}
