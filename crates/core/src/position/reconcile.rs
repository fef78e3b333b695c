//! The reconciles that a source owes, how far each has got, and the last few that it finished.

use std::collections::{BTreeMap, BTreeSet};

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
    /// For each object, the oldest change after which mirrors may still lack the columns that
    /// events do not carry.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unfollowed: BTreeMap<String, Timestamp>,
    /// The id of the last run that read every record, or looked further back than deletes are
    /// logged: by the route that it was for, or by the empty name if it was for all.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub long_runs: BTreeMap<String, String>,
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
    /// A mirror's table has lost values, or has gained a column.
    Refill,
    /// These rows of a mirror were found to be wrong.
    Verify,
    /// A mirror has these rows, and Salesforce neither returned them nor reported them as deleted.
    /// Those that it still does not return are sent as deletes.
    Unconfirmed,
    /// It is an ordinary run of a polled object.
    Poll,
    /// Changed records have values that a mirror needs, and that their events do not carry.
    Followup,
}

impl Reason {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The others have a route waiting for their rows, which would take their end for success.
    pub fn can_be_cancelled(self) -> bool {
        !matches!(
            self,
            Self::Parent
                | Self::Refill
                | Self::Verify
                | Self::Unconfirmed
                | Self::Poll
                | Self::Followup
        )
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
    /// Those of `done` that it could not read, and left to runs of their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub set_aside: Vec<String>,
    /// On such a run, why its object could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// It was taken to make up for something else: a route's backfill, or unreported deletes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_relied_on: bool,
}

/// An operator's request to stop a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cancellation {
    pub run: String,
    pub who: String,
    pub why: Option<String>,
}

/// How a run was stopped before its end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cancelled {
    pub who: String,
    /// See [`Run::fills_gap`].
    pub left_gap: bool,
}

/// Where a run goes on within an object. It reads the rows first and then the log of deletions,
/// each in the order of time and id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bookmark {
    pub object: String,
    pub in_deletions: bool,
    pub after: Option<(Timestamp, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub narrowing: Option<Narrowing>,
}

/// How much less a page asks for, once one has timed out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Narrowing {
    /// The span of stamps that one query covers.
    pub seconds: i64,
    /// Whether the query asks only for ids, by which the fields are then read.
    pub by_id: bool,
    pub rows: usize,
}

impl Bookmark {
    pub fn at_start(object: &str) -> Self {
        Self {
            object: object.to_owned(),
            in_deletions: false,
            after: None,
            narrowing: None,
        }
    }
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
    #[serde(default, rename = "setAside", skip_serializing_if = "Vec::is_empty")]
    pub set_aside: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cancelled: Option<Cancelled>,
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
            set_aside: Vec::new(),
            failure: None,
            is_relied_on: false,
        }
    }

    /// Whether Handoff knows that targets may lack what it reads.
    pub fn fills_gap(&self) -> bool {
        self.reason != Reason::Operator || self.is_relied_on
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

    pub fn has_begun(&self) -> bool {
        self.bookmark.is_some() || !self.done.is_empty()
    }

    /// Makes it read what `other` would, too. False if either names its records.
    fn widen(&mut self, other: &Self) -> bool {
        let (Scope::Changed(since), Scope::Changed(wanted)) = (&mut self.scope, &other.scope)
        else {
            return false;
        };
        self.is_relied_on |= self.reason == Reason::Operator && other.fills_gap();
        // `None` reads every record, and sorts first.
        *since = (*since).min(*wanted);
        self.deleted_since = self
            .deleted_since
            .into_iter()
            .chain(other.deleted_since)
            .min();
        true
    }

    /// An operator's run is never merged, because the command waits for that run's id.
    fn can_absorb(&self, other: &Self) -> bool {
        !self.has_begun()
            && self.failure.is_none()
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
            unfollowed: BTreeMap::new(),
            long_runs: BTreeMap::new(),
        }
    }

    /// Queues a run, or widens a similar one that has read nothing yet. One that has begun may
    /// already be past the records that are wanted.
    pub fn add(&mut self, run: Run) {
        let similar = self.pending.iter_mut().find(|other| other.can_absorb(&run));
        if !similar.is_some_and(|similar| similar.widen(&run)) {
            self.pending.push(run);
        }
    }

    /// Lets the pending run at `index` go on without an object that cannot be read. What is left of
    /// the object waits in a run of its own, or widens the one that is waiting already.
    pub fn set_aside(&mut self, index: usize, object: &str, failure: String) {
        let run = &mut self.pending[index];
        if run.failure.is_some() {
            run.failure = Some(failure);
            return;
        }
        run.done.push(object.to_owned());
        run.set_aside.push(object.to_owned());
        let rest = Run {
            object: Some(object.to_owned()),
            only: run.only.clone(),
            bookmark: run.bookmark.take(),
            failure: Some(failure),
            is_relied_on: run.is_relied_on,
            ..Run::new(run.reason, run.scope.clone(), run.deleted_since)
        };
        for waiting in &mut self.pending {
            let is_alike = waiting.failure.is_some()
                && waiting.object == rest.object
                && waiting.only == rest.only;
            if is_alike && waiting.widen(&rest) {
                // It reads everything again, so its rows need new event keys.
                (waiting.id, waiting.bookmark) = (rest.id, None);
                return;
            }
            // Handoff asks again for the records that it wants itself, so such runs need not pile up.
            if is_alike
                && waiting.reason == rest.reason
                && rest.reason != Reason::Operator
                && matches!(rest.scope, Scope::Ids(_))
            {
                return;
            }
        }
        self.pending.push(rest);
    }

    /// Moves the pending run at `index` to the finished ones.
    pub fn finish(&mut self, index: usize, at: Timestamp) {
        let run = self.pending.remove(index);
        let lacks_deletes = run
            .deleted_since
            .is_some_and(|since| since < before(at, DELETES_LOGGED));
        if lacks_deletes || (run.scope == Scope::Changed(None) && run.reason != Reason::Refill) {
            self.long_runs
                .insert(run.only.clone().unwrap_or_default(), run.id.clone());
        }
        self.remember(run, None, at);
    }

    /// Ends a run, pending or only asked for, without its having made up for anything.
    pub fn cancel(&mut self, run: Run, who: String, at: Timestamp) {
        self.pending.retain(|other| other.id != run.id);
        let left_gap = run.fills_gap();
        self.remember(run, Some(Cancelled { who, left_gap }), at);
    }

    fn remember(&mut self, run: Run, cancelled: Option<Cancelled>, at: Timestamp) {
        self.finished.push(FinishedRun {
            id: run.id,
            reason: run.reason,
            at,
            tally: run.tally,
            set_aside: run.set_aside,
            cancelled,
        });
        let surplus = self.finished.len().saturating_sub(FINISHED_RUNS_REMEMBERED);
        self.finished.drain(..surplus);
    }

    /// Changes whenever the route's target may be left with records that the org no longer has.
    /// Empty if that has never been so.
    pub fn sweep_mark<'a>(&self, route_names: impl IntoIterator<Item = &'a str>) -> String {
        let runs = [""]
            .into_iter()
            .chain(route_names)
            .filter_map(|only| self.long_runs.get(only).cloned());
        let unreported = self.unreported_deletes.map(crate::time::format);
        Vec::from_iter(runs.chain(unreported)).join(" ")
    }

    /// Whether no run has rows still to come for the route, apart from objects that are set aside.
    pub fn is_idle_for(&self, is_addressed: impl Fn(Option<&String>) -> bool) -> bool {
        let mut running = self.pending.iter().filter(|run| run.failure.is_none());
        running.all(|run| !is_addressed(run.only.as_ref()))
    }

    /// Whether a run with the same reason and object is pending.
    pub fn has_one_like(&self, run: &Run) -> bool {
        let is_alike = |other: &Run| other.reason == run.reason && other.object == run.object;
        self.pending.iter().any(is_alike)
    }

    /// An object that is set aside does not count, since it may never be read.
    pub fn is_pending(&self, reason: Reason) -> bool {
        self.pending
            .iter()
            .any(|run| run.reason == reason && run.failure.is_none())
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
    fn runs_that_are_set_aside_do_not_pile_up_or_count_as_pending() {
        let mut reconciles = Reconciles::new(Timestamp::UNIX_EPOCH);
        let by_id = || Run::new(Reason::Parent, Scope::Ids(vec!["001".into()]), None);
        let since = Run::since(Reason::Schedule, Timestamp::UNIX_EPOCH);
        for run in [since, by_id(), Run::backfill(None), by_id()] {
            let index = reconciles.pending.len();
            reconciles.add(run);
            reconciles.set_aside(index, "Account", "refused".into());
            reconciles.finish(index, Timestamp::UNIX_EPOCH);
        }
        let scopes = Vec::from_iter(reconciles.pending.iter().map(|run| run.scope.clone()));
        assert_eq!(scopes, [Scope::Changed(None), by_id().scope]);
        assert!(!reconciles.is_pending(Reason::Schedule));
    }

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

        run.bookmark = Some(Bookmark::at_start("Account"));
        reconciles.add(Run::since(Reason::Overflow, at(9)));
        assert_eq!(reconciles.pending.len(), 2);
    }
}
