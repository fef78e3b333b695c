//! sObject Collections: retrieve and update.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{self, Path};
use axum::http::HeaderMap;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{PathParameters, record_json};
use crate::error::parse_body;
use crate::org::{State, id};
use crate::{Call, Change, Error, Org, Result};

#[derive(Deserialize)]
struct Retrieve {
    ids: Vec<String>,
    fields: Vec<String>,
}

pub(super) async fn retrieve(
    extract::State(org): extract::State<Org>,
    Path(path): Path<PathParameters>,
    body: Bytes,
) -> Result<Json<Value>> {
    let Retrieve { ids, fields } = parse_body(&body)?;
    at_most(2000, ids.len(), "ids")?;
    if ids.is_empty() || fields.is_empty() {
        return Err(Error::new(
            "MISSING_ARGUMENT",
            "ids and fields must not be empty",
        ));
    }
    let records = {
        let mut state = org.lock();
        let object = state.object(&path.entity)?;
        let names = fields.iter().map(String::as_str).chain(["Id"]);
        let columns = names
            .map(|name| object.visible_column(name).cloned())
            .collect::<Result<Vec<_>>>()?;
        object.supports(Call::Retrieve)?;
        object.can_select(&columns)?;
        let record = |id: &String| {
            let id = id::normalize(id).filter(|id| !object.hidden_records.contains(id))?;
            let row = object
                .rows
                .get(id.as_str())
                .filter(|row| !row.deleted && !row.is_archived())?;
            Some(record_json(&path.version, &object.name, &columns, row))
        };
        ids.iter().map(record).collect()
    };
    org.hold_while(|faults| faults.hold_retrieves).await;
    Ok(Json(records))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Update {
    #[serde(default)]
    all_or_none: bool,
    records: Vec<Map<String, Value>>,
}

pub(super) async fn update(
    extract::State(org): extract::State<Org>,
    Path(path): Path<PathParameters>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Json<Value>> {
    let Update {
        all_or_none,
        records,
    } = parse_body(&body)?;
    at_most(200, records.len(), "records")?;
    let writes = records
        .into_iter()
        .map(Write::parse)
        .collect::<Result<Vec<_>>>()?;
    at_most(
        10,
        writes.chunk_by(|a, b| a.entity == b.entity).count(),
        "runs of object types",
    )?;
    let origin = origin(&path.version, &headers);
    org.write(|state| {
        for write in &writes {
            let object = state.object(&write.entity)?;
            for name in write.fields.keys() {
                object.visible_column(name)?;
            }
        }
        let checked: Vec<Result<Change>> = writes
            .iter()
            .map(|write| write.check(state, &headers))
            .collect();
        let roll_back = all_or_none && checked.iter().any(Result::is_err);
        let mut transaction = state.begin();
        let results = checked.into_iter().map(|change| {
            let change = change?;
            if roll_back {
                return Err(Error::new(
                    "ALL_OR_NONE_OPERATION_ROLLED_BACK",
                    "Another record was not valid.",
                ));
            }
            state.apply(change.origin(&origin), &mut transaction)
        });
        Ok(Json(results.map(result_json).collect()))
    })
}

struct Write {
    entity: String,
    id: String,
    fields: Map<String, Value>,
}

impl Write {
    fn parse(mut fields: Map<String, Value>) -> Result<Self> {
        let attributes = fields.remove("attributes").unwrap_or_default();
        let entity = attributes["type"].as_str();
        let entity = entity
            .ok_or_else(|| Error::new("INVALID_TYPE", "every record needs attributes.type"))?
            .into();
        let id = fields
            .remove("id")
            .or_else(|| fields.remove("Id"))
            .unwrap_or_default();
        Ok(Self {
            entity,
            id: id.as_str().unwrap_or_default().into(),
            fields,
        })
    }

    fn check(&self, state: &mut State, headers: &HeaderMap) -> Result<Change> {
        let id = id::normalize(&self.id).ok_or_else(|| id::malformed(&self.id))?;
        if let Some(error) = state.faults.write_errors.get(&id) {
            let (code, message) = error
                .split_once(": ")
                .unwrap_or((error, "The record was refused."));
            return Err(Error::new(code, message));
        }
        let object = state.object(&self.entity)?;
        let is_hidden = object.hidden_records.contains(&id);
        match object.rows.get(id.as_str()).filter(|_| !is_hidden) {
            None => {
                return Err(Error::new(
                    "INVALID_CROSS_REFERENCE_KEY",
                    "invalid cross reference id",
                ));
            }
            Some(row) if row.deleted => {
                return Err(Error::new("ENTITY_IS_DELETED", "entity is deleted"));
            }
            Some(_) => {}
        }
        if object.quirks.duplicate_alert
            && !header(headers, "sforce-duplicate-rule-header").contains("allowSave=true")
        {
            return Err(Error::new(
                "DUPLICATES_DETECTED",
                "Use one of these records?",
            ));
        }
        let mut fields = Value::Object(self.fields.clone());
        for (name, value) in object.writable(&fields)? {
            if object
                .described
                .get(&name)
                .is_some_and(|it| it["updateable"] == false)
            {
                let message = format!("Unable to create/update fields: {name}.");
                return Err(Error::new("INVALID_FIELD_FOR_INSERT_UPDATE", message));
            }
            let length = object.column(&name)?.kind.length();
            if length > 0
                && value
                    .as_str()
                    .is_some_and(|text| text.chars().count() > length)
            {
                let message = format!("{name}: data value too large (max length={length})");
                return Err(Error::new("STRING_TOO_LONG", message));
            }
        }
        if let Some(owner) = &object.quirks.assigns_to
            && !header(headers, "sforce-auto-assign").eq_ignore_ascii_case("false")
        {
            fields["OwnerId"] = owner.as_str().into();
        }
        Ok(Change::update(&id, fields))
    }
}

/// A failure has no `id`, so a client must match results by position.
fn result_json(result: Result<String>) -> Value {
    match result {
        Ok(id) => json!({"id": id, "success": true, "errors": []}),
        Err(error) => {
            json!({"success": false, "errors": [{"statusCode": error.code, "message": error.message, "fields": []}]})
        }
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    let value = headers.get(name).and_then(|value| value.to_str().ok());
    value.unwrap_or_default()
}

fn origin(version: &str, headers: &HeaderMap) -> String {
    let client = header(headers, "sforce-call-options")
        .split(',')
        .map(str::trim)
        .find(|option| option.starts_with("client="));
    let api = format!(
        "com/salesforce/api/rest/{}",
        version.trim_start_matches('v')
    );
    client.map_or_else(|| api.clone(), |client| format!("{api};{client}"))
}

fn at_most(limit: usize, count: usize, what: &str) -> Result<()> {
    if count > limit {
        return Err(Error::new(
            "EXCEEDED_ID_LIMIT",
            format!("a call takes at most {limit} {what}"),
        ));
    }
    Ok(())
}
