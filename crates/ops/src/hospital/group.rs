//! Cases grouped by their cause.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::fingerprint::Fingerprint;
use super::matches::Row;
use super::summary::Summary;

/// Cases with the same route, state, stage and error.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    /// For [`Filter::cause`](super::Filter::cause).
    pub id: Fingerprint,
    pub example: Arc<Summary>,
    pub cases: usize,
    pub parked_behind: u64,
    /// When the first of them failed.
    #[serde(with = "handoff_core::time")]
    pub oldest: Timestamp,
    /// The commonest first.
    pub responses: Vec<ResponseKind>,
}

/// Cases whose target's responses differ only in words with digits, as ids, amounts and times do.
#[derive(Debug, Serialize)]
pub struct ResponseKind {
    /// For [`Filter::cause`](super::Filter::cause).
    pub id: Fingerprint,
    pub example: Arc<Summary>,
    pub cases: usize,
}

pub(super) fn group(rows: &[Row]) -> Vec<Group> {
    let mut groups = Vec::new();
    for (id, alike) in split(rows, |case| case.cause) {
        let kinds = split(alike.iter().copied(), |case| case.response_kind);
        let kinds = kinds.into_iter().map(|(id, alike)| ResponseKind {
            id,
            example: alike[0].case.clone(),
            cases: alike.len(),
        });
        let first_failures = alike.iter().map(|row| row.case.first_failure);
        groups.push(Group {
            id,
            example: alike[0].case.clone(),
            cases: alike.len(),
            parked_behind: alike.iter().map(|row| row.parked_behind).sum(),
            oldest: first_failures.fold(Timestamp::MAX, Timestamp::min),
            responses: kinds.collect(),
        });
    }
    groups
}

/// The largest part first. No part is empty.
fn split<'a>(
    rows: impl IntoIterator<Item = &'a Row>,
    by: fn(&Summary) -> Fingerprint,
) -> Vec<(Fingerprint, Vec<&'a Row>)> {
    let mut parts: HashMap<_, Vec<&Row>> = HashMap::new();
    for row in rows {
        parts.entry(by(&row.case)).or_default().push(row);
    }
    let mut parts = Vec::from_iter(parts);
    parts.sort_by_key(|(_, rows)| (Reverse(rows.len()), rows[0].case.id));
    parts
}
