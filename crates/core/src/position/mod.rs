//! How far a source has got. It is stored with every batch, so all of it survives a crash.

mod polling;
mod queued;
mod reconcile;
mod replay;

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub use polling::{Began, Memory, Polling, Seen};
pub use queued::Queued;
pub use reconcile::{Bookmark, Outcome, Reason, Reconciles, Run, Scope, Tally};
pub use replay::{Arrival, Reading, Replay};

use crate::config::{Source, Start};

/// How far before a watermark reading begins, for slow transactions and clocks that differ.
pub const OVERLAP: SignedDuration = SignedDuration::from_mins(15);
/// How long Salesforce keeps events.
pub const EVENTS_KEPT: SignedDuration = SignedDuration::from_hours(72);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Position {
    /// Unknown until the first login.
    pub org: Option<String>,
    pub topic: String,
    /// Identifies the `key` setting under which events were journaled.
    pub key_rule: String,
    /// The source answers for changes from this time on.
    pub since: Timestamp,
    /// When the source last answered, if only with a keepalive. Positions are also written while it does not.
    pub heard: Option<Timestamp>,
    /// How long after its commit the last event was journaled, or 0 once the source has said that it has no more.
    #[serde(default)]
    pub lag_ms: u64,
    /// The newest commit time journaled.
    pub newest: Option<Timestamp>,
    /// The objects that events have named.
    pub entities: BTreeSet<String>,
    /// The excluded names that have been held against the org's fields.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub vetted: BTreeSet<String>,
    pub replay: Replay,
    pub reconciles: Reconciles,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<Queued>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub poll: Option<Polling>,
}

impl Position {
    /// Where a source that has never run begins.
    pub fn first(source: &Source, now: Timestamp) -> Self {
        let mut position = Self::at_tip(source, now);
        match source.start {
            // Queues and polls keep places of their own.
            _ if source.topic().is_none() => {}
            Start::Latest => {}
            Start::Earliest => {
                (position.since, position.replay) = (before(now, EVENTS_KEPT), Replay::default())
            }
            Start::Backfill => position.reconciles.add(Run::backfill(None)),
        }
        position
    }

    fn at_tip(source: &Source, now: Timestamp) -> Self {
        Self {
            org: None,
            topic: source.origin.to_string(),
            key_rule: source.key.rule(),
            since: now,
            heard: None,
            lag_ms: 0,
            newest: None,
            entities: BTreeSet::new(),
            vetted: BTreeSet::new(),
            replay: Replay::dropping_before(before(now, OVERLAP)),
            reconciles: Reconciles::new(now),
            queue: None,
            poll: None,
        }
    }

    /// The time through which the stream has been journaled.
    pub fn reached(&self) -> Timestamp {
        self.newest
            .map_or(self.since, |newest| newest.max(self.since))
    }

    /// When the source last answered or, if it never has, when it first started.
    pub fn silent_since(&self) -> Timestamp {
        self.heard.unwrap_or(self.reconciles.scheduled)
    }

    /// The time of the place that capture would resume from. Keepalives move it, so a quiet source's is recent.
    pub fn current_to(&self) -> Timestamp {
        before(
            self.silent_since(),
            SignedDuration::from_millis(self.lag_ms.cast_signed()),
        )
    }

    /// Gives up the replay id: the stream is read from its oldest event, and what it has forgotten is reconciled.
    pub fn lose_place(&mut self, source: &Source) {
        // A platform event's time is its publisher's word, and one that is dropped by it is gone for good.
        let known = if source.has_records() {
            self.reached()
        } else {
            self.since
        };
        self.replay = Replay::dropping_before(before(known, OVERLAP));
        self.reconciles
            .add(Run::since(Reason::Expired, self.reached()));
    }

    /// For a source that cannot reconcile: drops the runs that it owes, and says whether one was to read everything.
    pub fn take_total_loss(&mut self) -> bool {
        std::mem::take(&mut self.reconciles.pending)
            .iter()
            .any(Run::will_read_everything)
    }

    /// Whether a change that is made from now on is sure to be captured.
    pub fn is_watching(&self) -> bool {
        self.poll.is_some() || self.replay.is_anchored()
    }

    /// Starts afresh in another org. Nothing can tell which of the old org's records the new one lacks.
    pub fn adopt(&mut self, org: &str, source: &Source, now: Timestamp) {
        let old = std::mem::replace(self, Self::at_tip(source, now));
        (self.org, self.key_rule, self.entities) =
            (Some(org.to_owned()), old.key_rule, old.entities);
        (self.vetted, self.reconciles.backfilled_routes) =
            (old.vetted, old.reconciles.backfilled_routes);
        self.reconciles.unreported_deletes = Some(old.since);
        self.reconciles.add(Run::all(Reason::Adopted, now));
    }

    /// The objects that a reconcile of the whole source reads.
    pub fn objects(&self, source: &Source) -> Vec<String> {
        let listed = source.objects();
        if listed.is_empty() {
            self.entities.iter().cloned().collect()
        } else {
            listed
        }
    }
}

/// Times from outside may lie at the very start of what a timestamp holds.
pub fn before(time: Timestamp, span: SignedDuration) -> Timestamp {
    time.checked_sub(span).unwrap_or(Timestamp::MIN)
}
