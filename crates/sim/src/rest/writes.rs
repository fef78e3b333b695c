//! sObject Collections: update, upsert and delete.

use std::collections::HashMap;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{self, Path, Query};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::PathParameters;
use super::collections::at_most;
use super::save::{self, Holders, Record, header};
use crate::error::parse_body;
use crate::org::{State, id};
use crate::{Change, Error, Operation, Org, Result};

const MOST_RECORDS: usize = 200;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Records {
    #[serde(default)]
    all_or_none: bool,
    records: Vec<serde_json::Map<String, Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Deletes {
    #[serde(default)]
    all_or_none: bool,
    ids: String,
}

/// A call whose records have each been checked.
struct Checked {
    changes: Vec<Result<Change>>,
    all_or_none: bool,
    is_upsert: bool,
}

pub(super) async fn update(
    org: extract::State<Org>,
    path: Path<PathParameters>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response> {
    commit(&org, &path, &headers, |state| {
        let (records, all_or_none) = parse(state, &body)?;
        let runs = records.chunk_by(|a, b| a.entity == b.entity).count();
        at_most(10, runs, "runs of object types")?;
        let mut holders = Holders::default();
        let change = |record: &Record| {
            let id = id::normalize(&record.id).ok_or_else(|| id::malformed(&record.id))?;
            record.change(state, Some(id), &headers, &mut holders)
        };
        let changes = records.iter().map(change).collect();
        Ok(Checked {
            changes,
            all_or_none,
            is_upsert: false,
        })
    })
    .await
}

pub(super) async fn upsert(
    org: extract::State<Org>,
    path: Path<PathParameters>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response> {
    commit(&org, &path, &headers, |state| {
        let object = state.object(&path.entity)?;
        let key_column = object.external_id(&path.field).cloned();
        let key_column = key_column.map_err(|_| Error::not_found(&path.field))?;
        let (records, all_or_none) = parse(state, &body)?;
        let object = &*state.object(&path.entity)?;
        if records.iter().any(|record| record.entity != object.name) {
            return Err(Error::new(
                "INVALID_TYPE",
                "an upsert takes records of one type",
            ));
        }
        let key_of = |record: &Record| object.match_key(&key_column, record.get(&key_column.name)?);
        let keys = Vec::from_iter(records.iter().map(key_of));
        let mut uses = HashMap::new();
        for key in &keys {
            *uses.entry(key).or_insert(0) += 1;
        }
        let mut holders = Holders::default();
        let change = |(record, key): (&Record, &Option<String>)| {
            let (Some(key), true) = (
                key.as_ref().filter(|_| record.id.is_empty()),
                uses[key] == 1,
            ) else {
                return Err(match key {
                    Some(_) if record.id.is_empty() => {
                        Error::new("DUPLICATE_VALUE", "Duplicate external id specified")
                    }
                    _ => Error::new("MISSING_ARGUMENT", "give the external id, and no id"),
                });
            };
            save::injected_error(state, key)?;
            let id = holders.find(state.object(&record.entity)?, &key_column, key)?;
            record.change(state, id, &headers, &mut holders)
        };
        let changes = records.iter().zip(&keys).map(change).collect();
        Ok(Checked {
            changes,
            all_or_none,
            is_upsert: true,
        })
    })
    .await
}

pub(super) async fn delete(
    org: extract::State<Org>,
    path: Path<PathParameters>,
    headers: HeaderMap,
    Query(deletes): Query<Deletes>,
) -> Result<Response> {
    commit(&org, &path, &headers, |state| {
        let ids = Vec::from_iter(deletes.ids.split(','));
        at_most(MOST_RECORDS, ids.len(), "ids")?;
        let change = |id: &str| {
            let id = id::normalize(id).ok_or_else(|| id::malformed(id))?;
            save::injected_error(state, &id)?;
            save::live_row(state.object_of(&id)?, &id)?;
            Ok(Change::delete(&id))
        };
        let changes = ids.into_iter().map(change).collect();
        Ok(Checked {
            changes,
            all_or_none: deletes.all_or_none,
            is_upsert: false,
        })
    })
    .await
}

/// One record that cannot be read fails the whole call.
fn parse(state: &mut State, body: &[u8]) -> Result<(Vec<Record>, bool)> {
    let Records {
        all_or_none,
        records,
    } = parse_body(body)?;
    at_most(MOST_RECORDS, records.len(), "records")?;
    let records = records
        .into_iter()
        .map(|fields| Record::parse(state, fields));
    Ok((records.collect::<Result<_>>()?, all_or_none))
}

async fn commit(
    org: &Org,
    path: &PathParameters,
    headers: &HeaderMap,
    check: impl FnOnce(&mut State) -> Result<Checked>,
) -> Result<Response> {
    let origin = origin(&path.version, headers);
    let (results, is_reply_lost) = org.write(|state| {
        let results = check(state)?.apply(state, &origin);
        let lost = &mut state.faults.lost_write_replies;
        let is_reply_lost = *lost > 0;
        *lost = lost.saturating_sub(1);
        Ok::<_, Error>((results, is_reply_lost))
    })?;
    let round = org.lock().api.writes_answered;
    org.hold_while(|state| state.faults.hold_writes && state.api.writes_answered == round)
        .await;
    Ok(match is_reply_lost {
        true => StatusCode::GATEWAY_TIMEOUT.into_response(),
        false => Json(results).into_response(),
    })
}

impl Checked {
    /// A failure has no `id`, so a client must match results by position.
    fn apply(self, state: &mut State, origin: &str) -> Value {
        let mut errors = self
            .changes
            .iter()
            .filter_map(|change| change.as_ref().err());
        let shared_error = match errors
            .clone()
            .find(|error| error.code == save::TRIGGER_FAILED)
        {
            Some(error) if !state.faults.trigger_fails_one_record => Some(error.clone()),
            _ => errors.next().filter(|_| self.all_or_none).map(|_| {
                Error::new(
                    "ALL_OR_NONE_OPERATION_ROLLED_BACK",
                    "Another record was not valid.",
                )
            }),
        };
        let mut transaction = state.begin();
        let mut apply = |change: Result<Change>| {
            let change = change?;
            shared_error.clone().map_or(Ok(()), Err)?;
            let is_new = change.operation == Operation::Create;
            let id = state.apply(change.origin(origin), &mut transaction)?;
            let mut result = json!({"id": id, "success": true, "errors": []});
            if self.is_upsert {
                result["created"] = is_new.into();
            }
            Ok(result)
        };
        let failure = |Error { code, message }| {
            let error = json!({"statusCode": code, "message": message, "fields": []});
            json!({"success": false, "errors": [error]})
        };
        let changes = self.changes.into_iter();
        changes
            .map(|change| apply(change).unwrap_or_else(failure))
            .collect()
    }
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
