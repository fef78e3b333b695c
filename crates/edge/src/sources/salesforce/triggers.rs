//! Starts the reconciles that no event starts: an operator's, a worker's, a new route's, and the
//! schedule's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use handoff_core::position::{Position, Reason, Reconciles, Run, Scope};
use handoff_journal::MissingParent;

use tokio::time::{Instant, sleep_until};

use super::cancellations;
use super::context::OrgContext;
use crate::error::{SourceError, SourceErrorKind};
use crate::polling::PollCursor;
use crate::source::{Context, Events, Reader, no_events};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const PARENTS_AT_A_TIME: usize = 100;

/// A reader that gives no events, and only adds pending runs to the position.
pub struct ReconcileTriggers {
    context: Arc<OrgContext>,
    /// Whether the source's subscription has reached the newest events.
    caught_up: Arc<AtomicBool>,
    next_look: Option<Instant>,
    /// The ids of requests that the position has. Once it is stored, the state bucket can drop them.
    taken_requests: Vec<String>,
    taken_cancellations: Vec<String>,
    taken_parents: Vec<MissingParent>,
    /// A revision of the state bucket at which nobody wanted anything of this source.
    quiet_at: Option<u64>,
}

impl ReconcileTriggers {
    pub fn new(context: &Arc<OrgContext>, caught_up: Arc<AtomicBool>) -> Self {
        Self {
            context: context.clone(),
            caught_up,
            next_look: None,
            taken_requests: Vec::new(),
            taken_cancellations: Vec::new(),
            taken_parents: Vec::new(),
            quiet_at: None,
        }
    }

    /// Takes up what others have asked for in the state bucket, unless that is known to be nothing.
    async fn follow_state(&mut self, position: &mut Position) -> Result<(), SourceError> {
        let journal = &self.context.journal;
        let revision = journal.routes().revision().await?;
        if self.quiet_at == Some(revision) {
            return Ok(());
        }
        if journal.sources().pinned_org().await? != position.org {
            let message = "the journal's org has changed";
            return Err(SourceError::new(SourceErrorKind::Outdated, message));
        }
        let before = position.reconciles.clone();
        let route_waits = self.backfill_new_routes(position).await?;
        let has_requests = self.take_requests(&mut position.reconciles).await?;
        self.take_parents(&mut position.reconciles).await?;
        let is_quiet = !route_waits
            && !has_requests
            && position.reconciles == before
            && !before.is_pending(Reason::Parent);
        self.quiet_at = is_quiet.then_some(revision);
        Ok(())
    }

    /// Adds a backfill for each new route that asks for one, once every worker knows the route.
    /// Says whether a route still waits for that.
    async fn backfill_new_routes(&self, position: &mut Position) -> Result<bool, SourceError> {
        let name = &self.context.name;
        let routes = self.context.journal.routes();
        let is_covered = will_read_everything(position)?;
        let reconciles = &mut position.reconciles;
        let mut backfilled = BTreeSet::new();
        let mut route_waits = false;
        for route in routes.list().await? {
            if !route.backfill || route.removed || !route.sources.contains(name) {
                continue;
            }
            if !reconciles.backfilled_routes.contains(&route.id) {
                if !routes.is_listening(&route, name).await? {
                    route_waits = true;
                    continue;
                }
                if !is_covered {
                    reconciles.add(Run::backfill(Some(route.name)));
                }
                for run in &mut reconciles.pending {
                    run.is_relied_on |=
                        run.reason == Reason::Operator && run.will_read_everything();
                }
            }
            backfilled.insert(route.id);
        }
        reconciles.backfilled_routes = backfilled;
        Ok(route_waits)
    }

    /// Takes requests of a kind one at a time, to keep the position small: every batch carries it.
    /// Says whether there were any.
    async fn take_requests(&mut self, reconciles: &mut Reconciles) -> Result<bool, SourceError> {
        let Context { name, journal, .. } = &*self.context.shared;
        self.taken_requests.clear();
        self.taken_cancellations = cancellations::take(&self.context.shared, reconciles).await?;
        let requests = journal.sources().reconcile_requests(name).await?;
        let has_requests = !requests.is_empty() || !self.taken_cancellations.is_empty();
        for run in requests {
            if reconciles.knows(&run.id) {
                self.taken_requests.push(run.id);
            } else if !reconciles.has_one_like(&run) {
                let is_relied_on =
                    run.will_read_everything() && reconciles.unreported_deletes.take().is_some();
                self.taken_requests.push(run.id.clone());
                reconciles.add(Run {
                    is_relied_on,
                    ..run
                });
            }
        }
        Ok(has_requests)
    }

    /// Reads the records that workers have asked for, each for the one route that lacks it.
    async fn take_parents(&mut self, reconciles: &mut Reconciles) -> Result<(), SourceError> {
        let Context { name, journal, .. } = &*self.context.shared;
        self.taken_parents.clear();
        if reconciles.is_pending(Reason::Parent) {
            return Ok(());
        }
        self.taken_parents = journal
            .sources()
            .parent_requests(name, PARENTS_AT_A_TIME)
            .await?;
        let mut runs: BTreeMap<_, Vec<String>> = BTreeMap::new();
        for MissingParent { route, object, id } in self.taken_parents.iter().cloned() {
            runs.entry((route, object)).or_default().push(id);
        }
        for ((route, object), ids) in runs {
            reconciles.add(Run {
                object,
                only: Some(route),
                ..Run::new(Reason::Parent, Scope::Ids(ids), None)
            });
        }
        Ok(())
    }

    /// Adds the scheduled run when it is due and the subscription has caught up. Before that, an old
    /// event could follow a row, and undo the very change whose event was lost.
    async fn follow_schedule(&self, reconciles: &mut Reconciles) -> Result<(), SourceError> {
        let every = self.context.config.reconcile_every(&self.context.name);
        let org = &self.context.org;
        let due = reconciles.scheduled.checked_add(every);
        let is_due = !every.is_zero() && due.is_ok_and(|due| due <= org.now());
        let is_caught_up = self.caught_up.load(Ordering::Relaxed);
        if is_due && is_caught_up && !reconciles.is_pending(Reason::Schedule) {
            // A login tells the org's clock.
            org.org_id().await?;
            reconciles.add(Run::since(Reason::Schedule, reconciles.scheduled));
            reconciles.scheduled = org.now();
        }
        Ok(())
    }
}

#[async_trait]
impl Reader for ReconcileTriggers {
    fn part(&self) -> Option<&'static str> {
        Some("requests")
    }

    async fn ready(&mut self, _: &Position, _credit: u32) -> Result<(), SourceError> {
        if let Some(next_look) = self.next_look
            && next_look > Instant::now()
        {
            sleep_until(next_look).await;
        }
        Ok(())
    }

    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, SourceError> {
        self.next_look = Some(Instant::now() + LOOK_EVERY);
        self.follow_state(position).await?;
        self.follow_schedule(&mut position.reconciles).await?;
        Ok(Some(no_events()))
    }

    async fn stored(&mut self) -> Result<(), SourceError> {
        let Context { name, journal, .. } = &*self.context.shared;
        for id in std::mem::take(&mut self.taken_requests) {
            journal
                .sources()
                .remove_reconcile_request(name, &id)
                .await?;
        }
        for id in std::mem::take(&mut self.taken_cancellations) {
            journal.sources().remove_cancellation(name, &id).await?;
        }
        for parent in std::mem::take(&mut self.taken_parents) {
            journal
                .sources()
                .remove_parent_request(name, &parent)
                .await?;
        }
        Ok(())
    }
}

/// Whether every record is about to be read for every route anyway.
fn will_read_everything(position: &Position) -> Result<bool, SourceError> {
    let by_reconcile = position
        .reconciles
        .pending
        .iter()
        .any(Run::will_read_everything);
    let cursor = position.cursor::<PollCursor>()?;
    Ok(by_reconcile || cursor.is_some_and(|cursor| cursor.will_read_everything()))
}
