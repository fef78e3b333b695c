//! `sobjects/{Type}/deleted`.

use std::collections::HashMap;

use axum::Json;
use axum::extract::{Path, Query, State};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{PathParameters, rest_datetime};
use crate::org::datetime_text;
use crate::{Call, Error, Org, Result};

const KEPT_SECONDS: i64 = 15 * 24 * 3600;
const MAX_IDS: usize = 600_000;

impl Org {
    /// Empties the log of deleted records, and refuses any window that starts before the current
    /// minute.
    pub fn purge_deletions(&self) {
        let mut state = self.lock();
        state.api.deletions_purged_at = Some(state.now());
        for object in &mut state.objects {
            object.deletions.clear();
        }
    }
}

pub(super) async fn deleted(
    State(org): State<Org>,
    Path(path): Path<PathParameters>,
    Query(parameters): Query<HashMap<String, String>>,
) -> Result<Json<Value>> {
    let refusal = |message: &str| Error::new("INVALID_REPLICATION_DATE", message);
    let parameter = |name: &str| {
        let time = parameters.get(name).and_then(|time| time.parse().ok());
        time.map(minute)
            .ok_or_else(|| refusal(&format!("{name} must be a date and time with an offset")))
    };
    let start = parameter("start")?;
    let end = parameter("end")?;
    let mut state = org.lock();
    let now = minute(state.now());
    let earliest = state
        .api
        .deletions_purged_at
        .map_or(now - KEPT_SECONDS, minute);
    if start >= end {
        return Err(refusal("start must precede end by at least a minute"));
    }
    if start < earliest {
        return Err(refusal("start is before the earliest date available"));
    }
    let object = state.object(&path.entity)?;
    object.supports(Call::Deleted)?;
    let (name, is_history) = (object.name.clone(), object.is_history());
    let logs = state
        .objects
        .iter()
        .filter(|it| it.name == name || is_history && it.is_history());
    let records: Vec<Value> = logs
        .flat_map(|it| {
            it.deletions
                .iter()
                .filter(|(id, _)| !it.hidden_records.contains(*id))
        })
        .filter(|(_, at)| (start..end).contains(&at.as_second()))
        .map(|(id, at)| json!({"id": id, "deletedDate": datetime(at.as_second())}))
        .collect();
    if records.len() > MAX_IDS {
        return Err(Error::new(
            "EXCEEDED_ID_LIMIT",
            "too many records: ask for a shorter time",
        ));
    }
    Ok(Json(json!({
        "deletedRecords": records,
        "earliestDateAvailable": datetime(earliest),
        "latestDateCovered": datetime(end.min(now)),
    })))
}

/// The second at which a time's minute began: this call ignores seconds.
fn minute(time: Timestamp) -> i64 {
    time.as_second().div_euclid(60) * 60
}

fn datetime(second: i64) -> String {
    rest_datetime(&datetime_text(
        Timestamp::from_second(second).unwrap_or_default(),
    ))
}
