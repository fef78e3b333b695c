//! Waiting for changes that are on their way to the mirror, so that none is taken for a difference.

use std::time::Duration;

use handoff_core::position::{Position, Run};
use handoff_core::timing::scaled;
use handoff_journal::{Journal, LEASE, Result, Role, RouteRecord};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

const POLL_EVERY: Duration = Duration::from_millis(200);
/// A quiet topic's keepalives come at least twice in this time.
const LONGEST_STANDSTILL: Duration = Duration::from_mins(10);

/// One instant, on the org's clock and on ours.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub org: Timestamp,
    pub ours: Timestamp,
}

/// One route's way from one source.
pub(in super::super) struct Flow<'a> {
    pub journal: &'a Journal,
    pub route: &'a RouteRecord,
    pub source: &'a str,
}

/// What must have reached the mirror. Each includes those before it.
#[derive(Clone, Copy)]
pub(super) enum Awaited {
    /// The object's pending reconciles, and all that is in the journal.
    Reconciles,
    /// Every event that was committed before then.
    Events(Moment),
    /// The values that those events do not carry.
    FollowUps(Moment),
}

/// Why waiting is of no use.
pub(super) enum Obstacle {
    /// The edge cannot read this one object.
    OfObject(String),
    OfRoute(String),
}

impl Awaited {
    fn is_captured(self, position: Option<&Position>, object: &str) -> bool {
        let (Self::Events(through) | Self::FollowUps(through)) = self else {
            return true;
        };
        position.is_some_and(|at| {
            let unfollowed = at.reconciles.unfollowed.get(object);
            let is_followed = unfollowed.is_none_or(|since| *since > through.org);
            (at.newest > Some(through.org) || at.current_to() > through.ours)
                && (is_followed || matches!(self, Self::Events(_)))
        })
    }
}

impl Flow<'_> {
    /// The source's reconciles that have rows still to come for this route.
    pub async fn unfinished_runs(&self) -> Result<Vec<Run>> {
        let mut runs = self
            .journal
            .sources()
            .unfinished_reconciles(self.source)
            .await?;
        runs.retain(|run| self.route.is_addressed_by(run.only.as_ref()));
        Ok(runs)
    }

    /// How many of the journal's sequences through `last` the route has yet to pass, over all shards.
    pub async fn distance_to(&self, last: u64) -> Result<u64> {
        let done = self
            .journal
            .retention()
            .progress_of(self.route, last)
            .await?;
        Ok(done.iter().map(|done| last.saturating_sub(*done)).sum())
    }

    pub async fn position(&self) -> Result<Option<Position>> {
        let stored = self.journal.sources().position(self.source).await?;
        Ok(stored.map(|(position, _)| position))
    }

    /// Waits until the route has finished with what is awaited.
    pub(super) async fn catch_up(
        &self,
        object: &str,
        awaited: Awaited,
    ) -> Result<Option<Obstacle>> {
        let mut watch = Standstill::default();
        loop {
            // Read first, since an event that it covers may have started a reconcile.
            let position = self.position().await?;
            let mut runs = self.unfinished_runs().await?;
            runs.retain(|run| has_yet_to_read(run, object));
            if let Some(cause) = runs.iter().find_map(|run| run.failure.clone()) {
                return Ok(Some(Obstacle::OfObject(cause)));
            }
            let is_captured = awaited.is_captured(position.as_ref(), object);
            if is_captured && runs.is_empty() {
                break;
            }
            let state = (
                runs,
                position.and_then(|at| at.newest).filter(|_| !is_captured),
            );
            let obstacle = self.obstacle_to_capture().await?;
            if let Some(obstacle) = watch.wait(state, obstacle, "capture has stood still").await {
                return Ok(Some(obstacle));
            }
        }

        let last = self.journal.events().usage().await?.last_sequence;
        let mut watch = Standstill::default();
        loop {
            let distance = self.distance_to(last).await?;
            if distance == 0 {
                return Ok(None);
            }
            if self.route.paused {
                return Ok(Some(Obstacle::OfRoute("the route is paused".to_owned())));
            }
            let obstacle = self.obstacle_to_delivery().await?;
            if let Some(obstacle) = watch
                .wait(distance, obstacle, "delivery has stood still")
                .await
            {
                return Ok(Some(obstacle));
            }
        }
    }

    async fn obstacle_to_capture(&self) -> Result<Option<String>> {
        let edges = self.journal.members().list(Role::Edge).await?;
        let Some(edge) = edges.into_iter().find(|edge| edge.active) else {
            return Ok(Some("no edge is active".to_owned()));
        };
        // An object that is set aside holds up nothing else.
        let is_set_aside = |part: &String| part.starts_with("reconcile of ");
        let problems = edge.problems.into_iter();
        let mut problems =
            problems.filter(|it| !it.component.part.as_ref().is_some_and(is_set_aside));
        let ours = problems.find(|it| it.component.source.as_deref() == Some(self.source));
        Ok(ours.map(|it| format!("{}: {}", it.component.about, it.cause)))
    }

    async fn obstacle_to_delivery(&self) -> Result<Option<String>> {
        let workers = self.journal.members().list(Role::Worker).await?;
        let mut views = workers
            .iter()
            .filter_map(|it| it.routes.get(&self.route.name))
            .peekable();
        if views.peek().is_none() {
            return Ok(Some("no worker runs the route".to_owned()));
        }
        Ok(views.find_map(|view| view.breaker.clone()))
    }
}

fn has_yet_to_read(run: &Run, object: &str) -> bool {
    let is_it = |name: &String| name.eq_ignore_ascii_case(object);
    run.object.as_ref().is_none_or(is_it) && !run.done.iter().any(is_it)
}

/// Notices that something has stopped moving.
struct Standstill<T>(Option<(T, Instant)>);

impl<T> Default for Standstill<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: PartialEq> Standstill<T> {
    /// Sleeps a little, or gives up if `state` has been the same for too long. A known obstacle
    /// gets only the time of a failover.
    async fn wait(
        &mut self,
        state: T,
        obstacle: Option<String>,
        otherwise: &str,
    ) -> Option<Obstacle> {
        self.0.take_if(|(earlier, _)| *earlier != state);
        let (_, since) = self.0.get_or_insert_with(|| (state, Instant::now()));
        let limit = if obstacle.is_some() {
            scaled(2 * LEASE)
        } else {
            LONGEST_STANDSTILL
        };
        if since.elapsed() > limit {
            return Some(Obstacle::OfRoute(
                obstacle.unwrap_or_else(|| otherwise.to_owned()),
            ));
        }
        sleep(POLL_EVERY).await;
        None
    }
}
