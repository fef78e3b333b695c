//! One case, and what is parked behind it.

use std::collections::BTreeMap;

use handoff_core::Envelope;
use handoff_core::hospital::Case;
use handoff_journal::{CaseKey, Journal};
use serde::Serialize;

use super::fingerprint::{Fingerprint, Fingerprints};
use super::repair::{Change, changes};
use crate::{Error, Result};

/// How many of a key's parked events [`detail`] reads.
const MOST_PARKED_READ: usize = 50;

/// A whole case, as a list in JSON has it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    #[serde(flatten)]
    pub case: Case,
    /// How many events wait for it.
    pub parked_behind: u64,
    /// See [`Summary::version`](super::Summary::version).
    pub version: Fingerprint,
}

/// A case with its event, and with the first of the events that wait for it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Detail {
    #[serde(flatten)]
    pub listed: Listed,
    /// Gone once the case is closed.
    pub event: Option<Envelope>,
    /// How repairs have changed the event.
    pub repaired: Vec<Change>,
    /// In the order in which they will be sent.
    pub waiting: Vec<Envelope>,
}

impl Listed {
    pub(super) fn new(case: Case, parked_behind: u64) -> Self {
        Self {
            version: Fingerprints::of(&case).version,
            case,
            parked_behind,
        }
    }
}

pub(super) fn no_such_case(id: u64) -> Error {
    Error::not_found(format!(
        "there is no case {id}; see `handoff hospital list`"
    ))
}

/// One case, open or closed.
pub async fn by_id(journal: &Journal, id: u64) -> Result<Case> {
    let case = journal.hospital().case(id).await?;
    case.ok_or_else(|| no_such_case(id))
}

/// The same, and cheaper.
pub async fn by_key(journal: &Journal, key: &CaseKey) -> Result<Case> {
    let case = journal.hospital().case_at(key).await?;
    case.ok_or_else(|| no_such_case(key.id))
}

/// All that is known of one case.
pub async fn detail(journal: &Journal, id: u64) -> Result<Detail> {
    let hospital = journal.hospital();
    let case = by_id(journal, id).await?;
    let event = event_of(journal, &case).await?;
    let mut waiting = BTreeMap::new();
    let mut parked_behind = 0;
    if case.state.holds_key() {
        parked_behind = hospital.queue_length(&case).await?;
        let first = hospital.parked_with(
            &case.route,
            case.shard,
            &case.sequence_key,
            MOST_PARKED_READ,
        );
        for (parked_id, parked) in first.await? {
            let key = CaseKey {
                id: parked_id,
                ..CaseKey::of(&case)
            };
            let has_own_case = parked_id == id || hospital.case_at(&key).await?.is_some();
            if has_own_case {
                parked_behind = parked_behind.saturating_sub(1);
            } else {
                let is_current = parked.sequence_in(journal.id()).is_some();
                waiting.insert(
                    (is_current, parked.journal_sequence, parked_id),
                    parked.envelope,
                );
            }
        }
    }
    let edit = case.replacement.as_ref().and_then(|new| new.edit.as_ref());
    let repaired = event
        .as_ref()
        .zip(edit)
        .map(|(event, edit)| changes(event, edit));
    Ok(Detail {
        repaired: repaired.unwrap_or_default(),
        listed: Listed::new(case, parked_behind),
        event,
        waiting: waiting.into_values().collect(),
    })
}

/// A case's event with all its stored values, unless it has left the hospital.
pub(super) async fn event_of(journal: &Journal, case: &Case) -> Result<Option<Envelope>> {
    let Some(mut parked) = journal.hospital().parked(case.id).await? else {
        return Ok(None);
    };
    journal.events().restore_blob(&mut parked.envelope).await?;
    Ok(Some(parked.envelope))
}
