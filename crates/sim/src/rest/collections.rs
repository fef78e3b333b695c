//! sObject Collections: retrieve.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{self, Path};
use serde::Deserialize;
use serde_json::Value;

use super::{PathParameters, record_json};
use crate::error::parse_body;
use crate::org::id;
use crate::{Call, Error, Org, Result};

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
    org.hold_while(|state| state.faults.hold_retrieves).await;
    Ok(Json(records))
}

pub(super) fn at_most(limit: usize, count: usize, what: &str) -> Result<()> {
    if count > limit {
        return Err(Error::new(
            "EXCEEDED_ID_LIMIT",
            format!("a call takes at most {limit} {what}"),
        ));
    }
    Ok(())
}
