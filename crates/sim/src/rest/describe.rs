//! `sobjects/{Type}/describe`.

use axum::Json;
use axum::extract::{Path, State};
use serde_json::{Value, json};

use super::PathParameters;
use crate::org::{Column, ColumnSource, Kind};
use crate::{Org, Result};

pub(super) async fn describe(
    State(org): State<Org>,
    Path(path): Path<PathParameters>,
) -> Result<Json<Value>> {
    let mut state = org.lock();
    let object = state.object(&path.entity)?;
    let visible = object.columns.iter().filter(|column| !object.hides(column));
    Ok(Json(json!({
        "name": object.name,
        "keyPrefix": object.prefix,
        "custom": object.name.ends_with("__c"),
        "queryable": true,
        "replicateable": true,
        "fields": visible.map(|column| field(&object.name, column)).collect::<Value>(),
    })))
}

fn field(entity: &str, column: &Column) -> Value {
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
        "extraTypeInfo": (column.kind == Kind::PersonName).then_some("personname"),
    })
}

fn type_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Text | Kind::PersonName | Kind::Formula => "string",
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
