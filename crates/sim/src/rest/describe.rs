//! `sobjects/{Type}/describe` and `sobjects/{Type}ChangeEvent/eventSchema`.

use std::collections::HashMap;

use axum::Json;
use axum::extract::{Path, Query, State};
use serde_json::{Value, json};

use super::PathParameters;
use crate::org::{Column, ColumnSource, Kind, Object};
use crate::{Call, Error, Org, Result};

pub(super) async fn describe(
    State(org): State<Org>,
    Path(path): Path<PathParameters>,
) -> Result<Json<Value>> {
    let mut state = org.lock();
    let object = &*state.object(&path.entity)?;
    let visible = object.columns.iter().filter(|column| !object.hides(column));
    Ok(Json(json!({
        "name": object.name,
        "keyPrefix": (!object.is_history()).then_some(&object.prefix),
        "custom": object.name.ends_with("__c"),
        "queryable": object.supports(Call::Query).is_ok(),
        "replicateable": true,
        "createable": !object.quirks.read_only,
        "updateable": !object.quirks.read_only,
        "deletable": !object.quirks.read_only,
        "fields": visible.map(|column| field(object, column)).collect::<Value>(),
    })))
}

pub(super) async fn event_schema(
    State(org): State<Org>,
    Path(path): Path<PathParameters>,
    Query(parameters): Query<HashMap<String, String>>,
) -> Result<Json<Value>> {
    let schema = org.schema(&format!("/data/{}", path.entity));
    let schema: Option<Value> = schema.and_then(|schema| serde_json::from_str(&schema).ok());
    let schema = schema.ok_or_else(|| Error::not_found(&path.entity))?;
    if parameters
        .get("payloadFormat")
        .is_some_and(|it| it == "COMPACT")
    {
        return Ok(Json(schema));
    }
    // The default format is that of CometD's messages, in which the event is one part.
    let fields = json!([{"name": "schema", "type": "string"}, {"name": "payload", "type": schema}]);
    Ok(Json(
        json!({"type": "record", "name": "Expanded", "fields": fields}),
    ))
}

fn field(object: &Object, column: &Column) -> Value {
    let recorded = object.described.get(&column.name).cloned();
    let mut field = recorded.unwrap_or_else(|| invented_field(&object.name, column));
    if let Some((relationship, entities)) = object.relationship_of(column) {
        field["relationshipName"] = relationship.into();
        field["referenceTo"] = entities.into();
    }
    if object.external_id(&column.name).is_ok() {
        field["caseSensitive"] = object.quirks.case_sensitive_keys.into();
    }
    for (key, barred) in [
        ("filterable", &object.quirks.unfilterable),
        ("sortable", &object.quirks.unsortable),
    ] {
        field[key] = (field[key] != false && !barred.contains(&column.name)).into();
    }
    field
}

fn invented_field(entity: &str, column: &Column) -> Value {
    let (precision, scale) = match column.kind {
        Kind::Double if column.parent.is_some() => (18, 15),
        Kind::Double | Kind::Currency => (18, 2),
        Kind::Percent => (5, 2),
        _ => (0, 0),
    };
    // An Account's name is an ordinary column that is listed as a part of itself.
    let own_part = (entity == "Account" && column.name == "Name").then_some(&column.name);
    json!({
        "name": column.name,
        "type": if column.source == ColumnSource::Id { "id" } else { type_name(column.kind) },
        "length": column.kind.length(),
        "precision": precision,
        "scale": scale,
        "nillable": matches!(column.source, ColumnSource::Stored | ColumnSource::Derived) && column.kind != Kind::Boolean,
        "createable": column.source == ColumnSource::Stored,
        "updateable": column.source == ColumnSource::Stored,
        "calculated": column.kind == Kind::Formula,
        "calculatedFormula": (column.kind == Kind::Formula).then_some("UPPER(Name)"),
        "custom": column.name.contains("__"),
        "externalId": column.name == "ERP_Id__c",
        "compoundFieldName": column.parent.as_ref().or(own_part),
        "extraTypeInfo": match column.kind {
            Kind::PersonName => Some("personname"),
            Kind::LongText => Some("plaintextarea"),
            _ => None,
        },
    })
}

fn type_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Text | Kind::Formula | Kind::NameList => "string",
        Kind::PersonName | Kind::SwitchableName => "string",
        Kind::LongText => "textarea",
        Kind::Email => "email",
        Kind::Phone => "phone",
        Kind::Url => "url",
        Kind::Picklist => "picklist",
        Kind::MultiPicklist => "multipicklist",
        Kind::Reference => "reference",
        Kind::Boolean => "boolean",
        Kind::Integer => "int",
        Kind::Double => "double",
        Kind::Currency => "currency",
        Kind::Percent => "percent",
        Kind::Date => "date",
        Kind::DateTime => "datetime",
        Kind::Time => "time",
        Kind::Address => "address",
        Kind::Location => "location",
    }
}
