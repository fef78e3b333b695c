//! Making sure that a reset reaches every replica of a consumer.
//!
//! A reset starts the consumer's count again. A replica that misses it, and later catches up from a
//! snapshot, refuses that for its lower count and keeps its old ack floor. If it became the leader,
//! the route would go back to there. Another reset mends it.

use std::time::Duration;

use handoff_core::timing::scaled;
use tokio::time::{Instant, sleep};

use crate::nats::{Consumer, Replica};

/// A replica that is following gets this long to store a reset.
const FOLLOWS_WITHIN: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(25);
const LOOK_FOR_RETURN_EVERY: Duration = Duration::from_secs(3);

/// A reset that some replica may have missed.
pub(super) struct MissedReset {
    next_look: Instant,
}

/// Call it after a reset, before the first pull.
pub(super) async fn reaches_every_replica(consumer: &Consumer) -> bool {
    let deadline = Instant::now() + FOLLOWS_WITHIN;
    while let Ok(Some(state)) = consumer.state().await {
        if state.replicas().all(|replica| replica.current) {
            return true;
        }
        if Instant::now() > deadline || !state.replicas().all(Replica::is_following) {
            break;
        }
        sleep(LOOK_EVERY).await;
    }
    false
}

impl MissedReset {
    pub fn new() -> Self {
        Self {
            next_look: Instant::now() + scaled(LOOK_FOR_RETURN_EVERY),
        }
    }

    /// Whether every replica is back, so that another reset would reach them.
    pub async fn can_be_mended(&mut self, consumer: &Consumer) -> bool {
        if Instant::now() < self.next_look {
            return false;
        }
        let state = consumer.state().await.ok().flatten();
        self.next_look = Instant::now() + scaled(LOOK_FOR_RETURN_EVERY);
        state.is_some_and(|state| state.replicas().all(Replica::is_following))
    }
}
