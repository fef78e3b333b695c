//! How far a source has got. It is stored with every batch, so all of it survives a crash.

mod cursor;
mod queue;
mod reconcile;
mod replay;
mod seen;

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub use cursor::{CursorError, SourceCursor};
pub use queue::QueueCursor;
pub use reconcile::{
    Bookmark, Cancellation, Cancelled, FinishedRun, Narrowing, Reason, Reconciles, Run, Scope,
    Tally,
};
pub use replay::{Arrival, ReplayCursor, SubscriptionState};
pub use seen::SeenRow;

use crate::config::{Source, Start};

/// How far before a watermark reading begins, for slow transactions and clocks that differ.
pub const OVERLAP: SignedDuration = SignedDuration::from_mins(15);
/// How long Salesforce keeps events.
pub const EVENTS_KEPT: SignedDuration = SignedDuration::from_hours(72);

/// All that a source must remember to carry on after a crash.
///
/// The named fields are the same for every kind of source. What only one kind needs is in its
/// [`SourceCursor`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Position {
    /// The id of the Salesforce org. Unknown until the first login.
    pub org: Option<String>,
    /// The origin that this is a position in, as `Origin` displays it.
    pub topic: String,
    /// Identifies the `key` setting under which events were journaled.
    pub key_rule: String,
    /// Changes from this time on must be captured.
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
    /// The excluded names that have matched a field, in lower case.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub excluded: BTreeSet<String>,
    /// The cursor of a Pub/Sub topic. The stored format has it for every kind of source.
    pub replay: ReplayCursor,
    pub reconciles: Reconciles,
    /// The cursors of the other kinds, each under its [`SourceCursor::KEY`].
    #[serde(flatten)]
    cursors: BTreeMap<String, serde_json::Value>,
}

/// How much of a source's data NATS has lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JournalLoss {
    /// The newest batches. The position went back with them, so its cursor is still right.
    Recent,
    /// Everything. The position is from the checkpoint, so its cursor is past the lost events.
    Total,
}

impl Position {
    /// Where a source that has never run begins.
    pub fn first(source: &Source, now: Timestamp) -> Self {
        let mut position = Self::at_tip(source, now);
        if source.topic().is_none() {
            // The other kinds apply `start` when they make their cursors.
            return position;
        }
        match source.start {
            Start::Latest => {}
            Start::Earliest => {
                position.since = before(now, EVENTS_KEPT);
                position.replay = ReplayCursor::default();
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
            excluded: BTreeSet::new(),
            replay: ReplayCursor::dropping_before(before(now, OVERLAP)),
            reconciles: Reconciles::new(now),
            cursors: BTreeMap::new(),
        }
    }

    /// Moves a first position, which was made by this machine's clock, onto the org's.
    pub fn shift_start(&mut self, by: SignedDuration) {
        let shifted = |time: Timestamp| time.checked_add(by).unwrap_or(time);
        self.since = shifted(self.since);
        self.reconciles.scheduled = shifted(self.reconciles.scheduled);
        self.replay.drop_before = self.replay.drop_before.map(shifted);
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
        let lag = SignedDuration::from_millis(self.lag_ms.cast_signed());
        before(self.silent_since(), lag)
    }

    /// Gives up the replay id. The topic is then read from its oldest event, and a reconcile makes up
    /// for the events that have expired.
    pub fn lose_replay_id(&mut self, source: &Source) {
        // A platform event's publisher chooses its time, and no reconcile brings back one that was
        // wrongly dropped as old. So only those from before the source began are dropped.
        let known = if source.has_records() {
            self.reached()
        } else {
            self.since
        };
        self.replay = ReplayCursor::dropping_before(before(known, OVERLAP));
        self.reconciles
            .add(Run::since(Reason::Expired, self.reached()));
    }

    /// For a source that cannot reconcile: takes the runs that were queued because the journal lost
    /// data, and says how much it lost.
    pub fn take_journal_loss(&mut self) -> Option<JournalLoss> {
        let runs = std::mem::take(&mut self.reconciles.pending);
        if runs.is_empty() {
            None
        } else if runs.iter().any(Run::will_read_everything) {
            Some(JournalLoss::Total)
        } else {
            Some(JournalLoss::Recent)
        }
    }

    /// Starts afresh in another org. Nothing can tell which of the old org's records the new one lacks.
    pub fn adopt(&mut self, org: &str, source: &Source, now: Timestamp) {
        let old = std::mem::replace(self, Self::at_tip(source, now));
        self.org = Some(org.to_owned());
        self.key_rule = old.key_rule;
        self.entities = old.entities;
        self.excluded = old.excluded;
        self.reconciles.backfilled_routes = old.reconciles.backfilled_routes;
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

/// `time` less `span`, stopping at the earliest timestamp, since times from outside can be anything.
pub fn before(time: Timestamp, span: SignedDuration) -> Timestamp {
    time.checked_sub(span).unwrap_or(Timestamp::MIN)
}
