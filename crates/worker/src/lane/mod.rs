//! One route on one shard.
//!
//! Two loops run side by side, so that a slow retry never holds up a healthy key: `flow` takes new
//! events from the journal, and `retries` works on those in the hospital. They share a `Session`.

mod flow;
mod report;
mod retries;
mod retry_reporter;
mod session;

use std::sync::Arc;

use handoff_journal::{AckWatermark, Health, Result, RouteRecord};
use tokio_util::sync::CancellationToken;

use crate::route::Route;
use crate::shard::{OwnedShard, while_held};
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
    pub health: Health,
    /// Asks the lane to finish what it has in flight, and end.
    pub stop: CancellationToken,
}

impl Lane {
    pub async fn run(self) {
        let lease = &self.shard.lease;
        tokio::select! {
            biased;
            () = lease.lost() => {}
            _ = while_held(std::slice::from_ref(lease), self.run_sessions()) => {}
        }
    }

    /// After an error nobody knows what the hospital holds, so a new session reads it again.
    async fn run_sessions(&self) {
        let mut reporter = RetryReporter::for_lane(self);
        while let Err(error) = self.run_session(&mut reporter).await {
            if !reporter.back_off(&error, &self.stop).await {
                break;
            }
        }
    }

    async fn run_session(&self, reporter: &mut RetryReporter<'_>) -> Result<()> {
        let session = Session::take_over(self).await?;
        let Some(loaded) = self.stop.run_until_cancelled(session.load()).await else {
            return Ok(());
        };
        let retries = Retries::new(&session, loaded?);
        let flow = Flow::new(&session, reporter);
        let (flowed, retried) = tokio::join!(
            session.end_on_error(flow.run()),
            session.end_on_error(retries.run())
        );
        flowed.and(retried)
    }
}
