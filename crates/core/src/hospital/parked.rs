//! An event in the hospital, with why and where its delivery stopped.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::failure::{Class, Failure, Stage};
use crate::{Envelope, Fields, Incomplete, keys};

/// How far a delivery got. A retry goes on from here, so that the target does not get the event
/// twice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Progress {
    /// The target is working on a task, which has to be polled.
    Task(Task),
    /// The target gave this answer, and it has not yet been checked for the id of a task.
    Unread(Value),
    /// The target accepted the event with this answer.
    Answered(Value),
    /// These values are still to be written back. They are kept in place of the answer when the
    /// configuration forbids storing that.
    Unwritten(Fields),
}

impl Progress {
    /// Whether this contains the target's answer, which may repeat field values.
    pub fn holds_answer(&self) -> bool {
        matches!(self, Self::Answered(_) | Self::Unread(_))
    }
}

/// Work that a target has accepted and will finish later.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub id: Value,
    pub polls: u32,
    pub next_poll: Timestamp,
}

/// Why an event could not be finished.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Setback {
    Failed {
        stage: Stage,
        failure: Failure,
        progress: Option<Progress>,
    },
    Pending(Task),
}

impl Setback {
    /// Drops all that the target said, which can repeat any field's value.
    pub fn withhold_answer(&mut self) {
        let Self::Failed {
            failure, progress, ..
        } = self
        else {
            return;
        };
        failure.excerpt = None;
        if progress.as_ref().is_some_and(Progress::holds_answer) {
            *progress = None;
            failure.error += "; the target has the event, but its answer may not be stored, so a retry sends it again";
            failure.class = Class::Permanent;
            failure.needs_review = true;
        }
    }
}

/// An event in the hospital: one that failed, or one that waits behind an event that failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Parked {
    pub journal_id: String,
    /// Its sequence in that journal, which may have been replaced since.
    pub journal_sequence: u64,
    pub envelope: Envelope,
    /// Set on the event that failed, so that its case can be opened after a crash. `None` on the
    /// events that only wait.
    pub setback: Option<Setback>,
    /// Whether this is a fresh read that replaces collapsed events, or follows revived ones.
    pub stand_in: bool,
    pub traceparent: Option<String>,
    /// On a stand-in: the route's `when` wanted one of the events that it stands in for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_wanted: bool,
    /// When it failed, if it has no case because the fault may have been the target's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_at: Option<Timestamp>,
    /// The time of the erasure that covers it, if it was parked by a worker that knew of that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after_erasure: Option<Timestamp>,
}

impl Parked {
    /// An event that only waits.
    pub fn new(journal_id: &str, journal_sequence: u64, envelope: Envelope) -> Self {
        Self {
            journal_id: journal_id.to_owned(),
            journal_sequence,
            envelope,
            setback: None,
            stand_in: false,
            traceparent: None,
            is_wanted: false,
            failed_at: None,
            after_erasure: None,
        }
    }

    /// A copy without values, which can be parked in this one's place if this is lost. It is then
    /// completed from its record or, if it has none, becomes a case.
    pub fn stub(&self) -> Self {
        let mut envelope = self.envelope.clone();
        envelope.raw = None;
        envelope.blob = None;
        envelope.problem = None;
        if !envelope.shed_fields(Incomplete::Ids) {
            envelope.fields.clear();
            envelope.incomplete = Some(Incomplete::Undecodable);
            envelope.problem = Some("neither the hospital nor the journal has its values".into());
        }
        Self {
            stand_in: self.stand_in,
            is_wanted: self.is_wanted,
            after_erasure: self.after_erasure,
            ..Self::new(&self.journal_id, self.journal_sequence, envelope)
        }
    }

    /// A fresh read of its record, to be parked straight behind it. `id` is its own.
    pub fn into_stand_in(mut self, id: u64) -> Self {
        let event_key = keys::digest([self.envelope.event_key.as_str(), &id.to_string()]);
        self.envelope.become_refetch(event_key);
        Self {
            stand_in: true,
            setback: None,
            failed_at: None,
            ..self
        }
    }

    /// Its sequence in this journal, unless it came from an earlier one.
    pub fn sequence_in(&self, journal_id: &str) -> Option<u64> {
        (self.journal_id == journal_id).then_some(self.journal_sequence)
    }
}
