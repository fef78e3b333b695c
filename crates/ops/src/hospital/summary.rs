//! As much of a case as a list needs.

use std::collections::HashSet;
use std::sync::Arc;

use handoff_core::ChangeType;
use handoff_core::failure::Stage;
use handoff_core::hospital::{Action, Case, State};
use handoff_journal::{CaseKey, HospitalStore, QueueId};
use jiff::Timestamp;
use serde::Serialize;

use super::fingerprint::{Fingerprint, Fingerprints};

/// A case without its history and its request. The fields that it shares with [`Case`] mean the same.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub id: u64,
    pub route: Arc<str>,
    pub shard: u32,
    pub state: State,
    pub stage: Stage,
    pub entity: Arc<str>,
    pub record_id: Option<String>,
    pub sequence_key: String,
    pub change_type: ChangeType,
    pub error: Arc<str>,
    pub response: Option<Arc<str>>,
    pub attempts: u32,
    #[serde(with = "handoff_core::time")]
    pub first_failure: Timestamp,
    #[serde(with = "handoff_core::time")]
    pub last_failure: Timestamp,
    /// An operator's request that is not done yet.
    pub asked: Option<Action>,
    /// The id of its [`Group`](super::Group).
    pub cause: Fingerprint,
    /// The id of its [`ResponseKind`](super::ResponseKind).
    pub response_kind: Fingerprint,
    /// Changes when its state or its cause does, and when anybody acts on it.
    pub version: Fingerprint,
    #[serde(skip)]
    pub(super) queue: QueueId,
}

/// One copy of each text, since cases that fail together mostly say the same.
#[derive(Default)]
pub(super) struct SharedTexts {
    texts: HashSet<Arc<str>>,
    /// How many were in use when the others were last dropped.
    in_use: usize,
}

impl Summary {
    pub(super) fn new(hospital: &HospitalStore, case: Case, texts: &mut SharedTexts) -> Self {
        let fingerprints = Fingerprints::of(&case);
        Self {
            queue: hospital.queue_of(&case),
            id: case.id,
            route: texts.share(&case.route),
            shard: case.shard,
            state: case.state,
            stage: case.stage,
            entity: texts.share(&case.entity),
            record_id: case.record_id,
            sequence_key: case.sequence_key,
            change_type: case.change_type,
            error: texts.share(&case.error),
            response: case.response.map(|response| texts.share(&response)),
            attempts: case.attempts,
            first_failure: case.first_failure,
            last_failure: case.last_failure,
            asked: case.request.map(|request| Action::from(&request.verb)),
            cause: fingerprints.cause,
            response_kind: fingerprints.response_kind,
            version: fingerprints.version,
        }
    }

    pub fn key(&self) -> CaseKey {
        CaseKey {
            id: self.id,
            route: self.route.clone(),
            shard: self.shard,
        }
    }
}

impl SharedTexts {
    pub fn share(&mut self, text: &str) -> Arc<str> {
        if let Some(shared) = self.texts.get(text) {
            return shared.clone();
        }
        if self.texts.len() > 2 * self.in_use {
            self.texts.retain(|text| Arc::strong_count(text) > 1);
            self.in_use = self.texts.len();
        }
        let shared = Arc::<str>::from(text);
        self.texts.insert(shared.clone());
        shared
    }
}
