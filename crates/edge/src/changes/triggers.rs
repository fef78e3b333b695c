//! The reconciles that no event starts: an operator's, a new route's, and the schedule's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use handoff_core::position::{Polling, Position, Reason, Reconciles, Run};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use crate::source::{Context, Events, Retry, Setback, Source, no_events};

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Triggers {
    context: Arc<Context>,
    caught_up: Arc<AtomicBool>,
    next_look: Option<Instant>,
    /// Requests that the position has, and that the state bucket can forget once it is stored.
    taken: Vec<String>,
}

impl Triggers {
    pub fn new(context: &Arc<Context>, caught_up: Arc<AtomicBool>) -> Self {
        Self {
            context: context.clone(),
            caught_up,
            next_look: None,
            taken: Vec::new(),
        }
    }

    async fn note_routes(
        &self,
        Position {
            reconciles, poll, ..
        }: &mut Position,
    ) -> Result<(), Setback> {
        let mut routes = self.context.journal.routes().list().await?;
        routes.retain(|route| {
            route.backfill && !route.removed && route.sources.contains(&self.context.name)
        });
        let is_covered = reconciles.pending.iter().any(Run::will_read_everything)
            || poll.as_ref().is_some_and(Polling::will_read_everything);
        let mut served = Vec::new();
        for route in routes {
            if !reconciles.backfilled_routes.contains(&route.id) {
                if !self
                    .context
                    .journal
                    .routes()
                    .is_listening(&route, &self.context.name)
                    .await?
                {
                    continue;
                }
                if !is_covered {
                    reconciles.add(Run::backfill(Some(route.name)));
                }
            }
            served.push(route.id);
        }
        reconciles.backfilled_routes = served.into_iter().collect();
        Ok(())
    }

    /// One at a time, because every batch carries the position.
    async fn take_requests(&mut self, reconciles: &mut Reconciles) -> Result<(), Setback> {
        self.taken.clear();
        for run in self
            .context
            .journal
            .sources()
            .reconcile_requests(&self.context.name)
            .await?
        {
            if reconciles.knows(&run.id) {
                self.taken.push(run.id);
            } else if !reconciles.is_pending(Reason::Operator) {
                if run.will_read_everything() {
                    reconciles.unreported_deletes = None;
                }
                self.taken.push(run.id.clone());
                reconciles.add(run);
            }
        }
        Ok(())
    }

    /// Behind the tip, an old event could follow the row and undo the very change whose event was lost.
    fn keep_schedule(&self, reconciles: &mut Reconciles) {
        let (every, now) = (
            self.context.config.reconcile_every(&self.context.name),
            Timestamp::now(),
        );
        let is_due = !every.is_zero()
            && reconciles
                .scheduled
                .checked_add(every)
                .is_ok_and(|due| due <= now);
        if is_due
            && self.caught_up.load(Ordering::Relaxed)
            && !reconciles.is_pending(Reason::Schedule)
        {
            let watermark = std::mem::replace(&mut reconciles.scheduled, now);
            reconciles.add(Run::since(Reason::Schedule, watermark));
        }
    }
}

#[async_trait]
impl Source for Triggers {
    fn label(&self) -> &'static str {
        ", requests"
    }

    async fn ready(&mut self, _: &Position, _: u32) -> Result<(), Setback> {
        if let Some(next_look) = self
            .next_look
            .filter(|next_look| *next_look > Instant::now())
        {
            sleep_until(next_look).await;
        }
        Ok(())
    }

    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, Setback> {
        self.next_look = Some(Instant::now() + LOOK_EVERY);
        if self.context.journal.sources().pinned_org().await? != position.org {
            return Err(Setback::new(Retry::Reopen, "the journal's org has changed"));
        }
        self.note_routes(position).await?;
        self.take_requests(&mut position.reconciles).await?;
        self.keep_schedule(&mut position.reconciles);
        Ok(Some(no_events()))
    }

    async fn stored(&mut self) -> Result<(), Setback> {
        for id in std::mem::take(&mut self.taken) {
            self.context
                .journal
                .sources()
                .remove_reconcile_request(&self.context.name, &id)
                .await?;
        }
        Ok(())
    }
}
