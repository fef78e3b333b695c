//! One route on one shard.
//!
//! Two loops run side by side, so that a slow retry never holds up a healthy key: `flow` takes new
//! events from the journal, and `retries` works on those in the hospital. They share a `Session`.

mod collapse;
mod dispatch;
mod erased;
mod flow;
mod handler;
mod key_changes;
mod notes;
mod pacing;
mod parked_events;
mod report;
mod restore;
mod retries;
mod retry_reporter;
mod revived;
mod session;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use handoff_journal::{AckWatermark, Health, ParsedEvents, Result, RouteRecord, while_held};
use tokio_util::sync::CancellationToken;

use crate::batch::PANICKED;
use crate::route::Route;
use crate::shard::OwnedShard;
use flow::Flow;
use retries::Retries;
use retry_reporter::RetryReporter;
use session::Session;

/// Delivers one route's events from one shard, until it is stopped or the lease runs out.
pub(crate) struct Lane {
    pub route: Arc<Route>,
    /// What NATS holds of the route. When that changes, the lane is replaced.
    pub record: RouteRecord,
    pub shard: OwnedShard,
    pub watermark: AckWatermark,
    pub parsed: ParsedEvents,
    pub health: Health,
    /// Asks the lane to finish what it has in flight, and end.
    pub stop: CancellationToken,
}

impl Lane {
    pub async fn run(self) {
        let lease = &self.shard.lease;
        tokio::select! {
            biased;
            _ = when_woken(lease.lost()) => {}
            _ = while_held(std::slice::from_ref(lease), self.run_sessions()) => {}
        }
    }

    /// After an error nobody knows what the hospital holds, so a new session reads it again.
    async fn run_sessions(&self) {
        let mut reporter = RetryReporter::for_lane(self);
        loop {
            let session = AssertUnwindSafe(self.run_session(&mut reporter)).catch_unwind();
            let goes_on = match session.await {
                Ok(Ok(())) => false,
                Ok(Err(error)) => reporter.back_off(&error, &self.stop).await,
                Err(_) => reporter.back_off_for(PANICKED, &self.stop).await,
            };
            if !goes_on {
                break;
            }
        }
    }

    async fn run_session(&self, reporter: &mut RetryReporter<'_>) -> Result<()> {
        let Some(opened) = self.stop.run_until_cancelled(Session::open(self)).await else {
            return Ok(());
        };
        let (session, revision) = opened?;
        let retries = Retries::new(&session, revision);
        let flow = Flow::new(&session, reporter);
        let (flowed, retried) = tokio::join!(
            session.end_on_error(flow.run()),
            when_woken(session.end_on_error(retries.run()))
        );
        flowed.and(retried.unwrap_or(Ok(())))?;
        session.close().await
    }
}

/// Polls `work` only when it has been woken itself, and not for each event that wakes its lane.
async fn when_woken<T>(work: impl Future<Output = T>) -> Option<T> {
    FuturesUnordered::from_iter([work]).next().await
}
