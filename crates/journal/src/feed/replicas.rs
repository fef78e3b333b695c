//! Making sure that a reset reaches every replica of a consumer.
//!
//! A reset starts the consumer's count again. A replica that misses it, and later catches up from a
//! snapshot, refuses that for its lower count and keeps its old ack floor. If it became the leader,
//! the route would go back to there. Another reset mends it.

use std::time::Duration;

use handoff_core::timing::scaled;
use tokio::time::{Instant, sleep};

use super::Feed;
use crate::missed_resets::MissedResets;
use crate::nats::{Consumer, Replica};
use crate::{ConsumerState, Result};

/// A replica that is following gets this long to store a reset.
const FOLLOWS_WITHIN: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(25);
const LOOK_FOR_RETURN_EVERY: Duration = Duration::from_secs(3);

/// The wait for replicas that may have missed a reset.
pub(super) struct ReturnWatch {
    next_look: Instant,
}

impl Feed {
    /// The peer ids of the nodes that may have missed the consumer's last reset.
    pub(super) async fn stale_nodes(&self) -> Result<Vec<String>> {
        self.missed_resets()
            .nodes(&self.route.name, self.shard)
            .await
    }

    /// Whether it worked. Delivery does not depend on it.
    pub(super) async fn record_stale_nodes(&self, nodes: &[String]) -> bool {
        let (route, shard) = (&self.route.name, self.shard);
        let stored = self.missed_resets().set(route, shard, nodes).await;
        if let Err(error) = &stored {
            tracing::warn!(
                "route {route}, shard {shard}: cannot store which NATS nodes lack its position: {error}"
            );
        }
        stored.is_ok()
    }

    pub(super) fn warn_of_stale_leader(&self, node: &str) {
        // A process that has finished events itself knows which of them not to deliver again.
        if self.watermark.finished().is_none() {
            let (route, shard) = (&self.route.name, self.shard);
            tracing::warn!(
                "route {route}, shard {shard}: NATS node {node} was away when the route's position \
                 was last set, and now leads; the target may get old events again"
            );
        }
    }

    fn missed_resets(&self) -> MissedResets {
        MissedResets::new(&self.journal.0.installation)
    }
}

/// Call it after a reset, before the first pull.
pub(super) async fn nodes_without_reset(consumer: &Consumer) -> Result<Vec<String>> {
    let deadline = Instant::now() + FOLLOWS_WITHIN;
    loop {
        let state = consumer.state().await?;
        let replicas = state.iter().flat_map(ConsumerState::replicas);
        let behind = Vec::from_iter(replicas.filter(|replica| !replica.current));
        if behind.is_empty()
            || Instant::now() > deadline
            || !behind.iter().any(|replica| replica.is_following())
        {
            return Ok(behind.iter().map(|it| it.peer.clone()).collect());
        }
        sleep(LOOK_EVERY).await;
    }
}

impl ReturnWatch {
    pub fn new() -> Self {
        Self {
            next_look: Instant::now() + scaled(LOOK_FOR_RETURN_EVERY),
        }
    }

    /// Whether every replica is back, so that another reset would reach them.
    pub async fn all_are_back(&mut self, consumer: &Consumer) -> bool {
        if Instant::now() < self.next_look {
            return false;
        }
        let state = consumer.state().await.ok().flatten();
        self.next_look = Instant::now() + scaled(LOOK_FOR_RETURN_EVERY);
        state.is_some_and(|state| state.replicas().all(Replica::is_following))
    }
}
