//! What an operator can ask of a case.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{ChangeType, Envelope, Fields, Incomplete};

/// What an operator wants done with a case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Retry,
    Refetch,
    Repair(Edit),
    Collapse,
    Skip,
    Discard,
}

impl Verb {
    /// Whether carrying it out sends something to the target.
    pub fn sends(&self) -> bool {
        !matches!(self, Self::Skip | Self::Discard)
    }
}

/// An operator's command. It stays in the case until the shard's owner has carried it out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub verb: Verb,
    pub who: String,
    pub why: Option<String>,
    pub at: Timestamp,
    /// The owner has taken it up, and only the sending remains.
    pub accepted: bool,
}

/// Why a case cannot take a request.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("it is already closed")]
    Closed,
    #[error("it is already skipped")]
    Skipped,
    #[error("{who} has asked to {verb} it, and that is not done yet")]
    Busy { who: String, verb: &'static str },
    #[error("its event is not a record change, so there is no current state to read")]
    NoRecord,
    #[error("its event is no longer in the hospital, so it can only be discarded")]
    NoEvent,
}

/// A new event that is sent in place of the parked one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    pub event_key: String,
    /// Start from the record's current state. Once set it stays set, because the fresh read may be
    /// covering events that have been removed.
    pub refetch: bool,
    /// The route's `when` wanted an event that this one stands in for, so it is not asked again.
    #[serde(default)]
    pub is_wanted: bool,
    pub edit: Option<Edit>,
}

/// The changes that a repair makes to an event. They are kept as a difference, so that they also
/// apply to a record that is only read at delivery.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Edit {
    pub entity: Option<String>,
    pub record_id: Option<String>,
    pub change_type: Option<ChangeType>,
    pub set: Fields,
    pub unset: Vec<String>,
}

impl Edit {
    /// The edit that turns `before` into `after`.
    pub fn between(before: &Envelope, after: &Envelope) -> Self {
        let differs = |(name, value): &(&String, &serde_json::Value)| {
            before.fields.get(*name) != Some(*value)
        };
        Self {
            entity: Some(after.entity.clone()).filter(|entity| *entity != before.entity),
            record_id: after
                .record_id
                .clone()
                .filter(|_| after.record_id != before.record_id),
            change_type: Some(after.change_type).filter(|change| *change != before.change_type),
            set: after
                .fields
                .iter()
                .filter(differs)
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
            unset: before
                .fields
                .keys()
                .filter(|name| !after.fields.contains_key(*name))
                .cloned()
                .collect(),
        }
    }

    /// The envelope's keys and the fields that it changes.
    pub fn names(&self) -> Vec<String> {
        let keys = [
            self.entity.as_ref().map(|_| "entity"),
            self.record_id.as_ref().map(|_| "recordId"),
            self.change_type.map(|_| "changeType"),
        ];
        let fields = self.set.keys().chain(&self.unset).cloned();
        keys.into_iter()
            .flatten()
            .map(str::to_owned)
            .chain(fields)
            .collect()
    }

    /// One edit with the effect of this one followed by `next`.
    pub(super) fn then(mut self, next: Self) -> Self {
        self.set.retain(|name, _| !next.unset.contains(name));
        self.unset.retain(|name| !next.set.contains_key(name));
        self.set.extend(next.set);
        self.unset.extend(next.unset);
        Self {
            entity: next.entity.or(self.entity),
            record_id: next.record_id.or(self.record_id),
            change_type: next.change_type.or(self.change_type),
            ..self
        }
    }

    /// Makes the changes. An event that could not be decoded counts as whole once it is repaired.
    pub fn apply(&self, envelope: &mut Envelope) {
        if envelope.incomplete == Some(Incomplete::Undecodable) {
            envelope.incomplete = None;
            envelope.problem = None;
            envelope.raw = None;
        }
        if let Some(entity) = &self.entity {
            envelope.entity.clone_from(entity);
        }
        envelope.record_id = self.record_id.clone().or(envelope.record_id.take());
        envelope.change_type = self.change_type.unwrap_or(envelope.change_type);
        envelope.fields.retain(|name, _| !self.unset.contains(name));
        envelope.changed.retain(|name| !self.unset.contains(name));
        for (name, value) in &self.set {
            envelope.fields.insert(name.clone(), value.clone());
            if envelope.change_type == ChangeType::Update && !envelope.changed.contains(name) {
                envelope.changed.push(name.clone());
            }
        }
    }
}
