//! The reconciles that a source owes, how far each has got, and the last few that it finished.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{OVERLAP, before};
use crate::keys;

const FINISHED_RUNS_REMEMBERED: usize = 4;
/// Safely within the 15 days that Salesforce logs.
const DELETES_LOGGED: SignedDuration = SignedDuration::from_hours(14 * 24);

/// A source's reconciles. A reconcile queries Salesforce for the current state of records, to make
/// up for events that were lost or never sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reconciles {
    pub pending: Vec<Run>,
    /// The oldest first.
    pub finished: Vec<FinishedRun>,
    /// The watermark of the next scheduled run.
    pub scheduled: Timestamp,
    /// The ids of the route records whose backfill is pending or done.
    pub backfilled_routes: BTreeSet<String>,
    /// When a page was first read before the subscription was known to be listening. A catch-up
    /// run later reads what has changed since.
    pub unwatched: Option<Timestamp>,
    /// Targets may hold records that were deleted after this time, too long ago for Salesforce to report.
    pub unreported_deletes: Option<Timestamp>,
}

/// Why a reconcile runs. Its rows carry this as their `reason`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    /// A source or a route starts with every existing record.
    Backfill,
    /// Records were read before the subscription was known to be listening.
    Catchup,
    /// Salesforce sent one overflow event in place of a large transaction's changes.
    Overflow,
    /// An event named all records of an object, as after a field's type is converted.
    Wildcard,
    /// An event could not be decoded.
    Undecodable,
    /// Events expired in Salesforce before they were read.
    Expired,
    /// The journal was found to be behind its checkpoint.
    Recovery,
    /// An operator moved the journal to another org.
    Adopted,
    /// The source's `reconcile` period has passed.
    Schedule,
    /// An operator asked for it.
    Operator,
    /// A record waits for a parent that its route has never delivered.
    Parent,
    /// It is an ordinary run of a polled object.
    Poll,
}

impl Reason {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Which records a reconcile reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// Records changed since this time, or all of them.
    Changed(Option<Timestamp>),
    Ids(Vec<String>),
}

/// One reconcile, and how far it has got.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub id: String,
    pub reason: Reason,
    pub scope: Scope,
    /// From when the log of deletions is read. A run without it reports no deletes at all.
    pub deleted_since: Option<Timestamp>,
    /// The one object that it reads, if not all of the source's.
    pub object: Option<String>,
    /// The one route that it is for.
    pub only: Option<String>,
    /// The objects that it has finished.
    pub done: Vec<String>,
    pub bookmark: Option<Bookmark>,
    pub tally: Tally,
}

/// Where a run goes on within an object. It reads the rows first and then the log of deletions,
/// each in the order of time and id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bookmark {
    pub object: String,
    pub in_deletions: bool,
    pub after: Option<(Timestamp, String)>,
}

/// How many records a reconcile has read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub refreshed: u64,
    pub deleted: u64,
    /// Records asked for by id that Salesforce neither returned nor reported as deleted.
    pub unreadable: u64,
}

/// What is kept of a finished reconcile, for the command that is waiting for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FinishedRun {
    pub id: String,
    pub reason: Reason,
    pub at: Timestamp,
    pub tally: Tally,
}

impl Run {
    pub fn new(reason: Reason, scope: Scope, deleted_since: Option<Timestamp>) -> Self {
        Self {
            id: keys::random_id(),
            reason,
            scope,
            deleted_since,
            object: None,
            only: None,
            done: Vec::new(),
            bookmark: None,
            tally: Tally::default(),
        }
    }

    /// What changed or was deleted since a watermark, less the overlap.
    pub fn since(reason: Reason, watermark: Timestamp) -> Self {
        let since = Some(before(watermark, OVERLAP));
        Self::new(reason, Scope::Changed(since), since)
    }

    /// Every record, and the deletes that Salesforce still knows.
    pub fn all(reason: Reason, now: Timestamp) -> Self {
        Self::new(
            reason,
            Scope::Changed(None),
            Some(before(now, DELETES_LOGGED)),
        )
    }

    /// Every record that exists, for targets that have none yet.
    pub fn backfill(only: Option<String>) -> Self {
        Self {
            only,
            ..Self::new(Reason::Backfill, Scope::Changed(None), None)
        }
    }

    fn has_begun(&self) -> bool {
        self.bookmark.is_some() || !self.done.is_empty()
    }

    /// An operator's run is never merged, because the command waits for that run's id.
    fn can_absorb(&self, other: &Self) -> bool {
        !self.has_begun()
            && self.reason == other.reason
            && self.reason != Reason::Operator
            && self.object == other.object
            && self.only == other.only
    }

    /// Whether all of the source's records are still to be read, for every route.
    pub fn will_read_everything(&self) -> bool {
        !self.has_begun()
            && self.scope == Scope::Changed(None)
            && self.object.is_none()
            && self.only.is_none()
    }
}

impl Reconciles {
    pub(super) fn new(now: Timestamp) -> Self {
        Self {
            pending: Vec::new(),
            finished: Vec::new(),
            scheduled: now,
            backfilled_routes: BTreeSet::new(),
            unwatched: None,
            unreported_deletes: None,
        }
    }

    /// Queues a run, or widens a similar one that has read nothing yet. One that has begun may
    /// already be past the records that are wanted.
    pub fn add(&mut self, run: Run) {
        let similar = self.pending.iter_mut().find(|other| other.can_absorb(&run));
        if let Some(similar) = similar
            && let Scope::Changed(since) = &mut similar.scope
            && let Scope::Changed(wanted) = run.scope
        {
            // `None` reads every record, and sorts first.
            *since = (*since).min(wanted);
            let deleted_since = similar.deleted_since.into_iter().chain(run.deleted_since);
            similar.deleted_since = deleted_since.min();
        } else {
            self.pending.push(run);
        }
    }

    /// Moves the pending run at `index` to the finished ones.
    pub fn finish(&mut self, index: usize, at: Timestamp) {
        let run = self.pending.remove(index);
        self.finished.push(FinishedRun {
            id: run.id,
            reason: run.reason,
            at,
            tally: run.tally,
        });
        let surplus = self.finished.len().saturating_sub(FINISHED_RUNS_REMEMBERED);
        self.finished.drain(..surplus);
    }

    pub fn is_pending(&self, reason: Reason) -> bool {
        self.pending.iter().any(|run| run.reason == reason)
    }

    /// Whether the run with this id is pending, or has finished lately.
    pub fn knows(&self, id: &str) -> bool {
        self.pending.iter().any(|run| run.id == id) || self.finished.iter().any(|run| run.id == id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn like_runs_merge_only_until_the_first_has_begun() {
        let at = |hour: i64| Timestamp::from_second(hour * 3600).unwrap();
        let mut reconciles = Reconciles::new(at(0));
        for hour in [5, 3, 9] {
            reconciles.add(Run::since(Reason::Overflow, at(hour)));
        }
        let [run] = &mut reconciles.pending[..] else {
            panic!("{reconciles:?}")
        };
        assert_eq!(
            (&run.scope, run.deleted_since),
            (
                &Scope::Changed(Some(at(3) - OVERLAP)),
                Some(at(3) - OVERLAP)
            )
        );

        run.bookmark = Some(Bookmark {
            object: "Account".into(),
            in_deletions: false,
            after: None,
        });
        reconciles.add(Run::since(Reason::Overflow, at(9)));
        assert_eq!(reconciles.pending.len(), 2);
    }
}
