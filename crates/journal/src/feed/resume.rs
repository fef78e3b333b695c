//! Taking over a replicated consumer without a reset, which a replica [could miss](super::replicas).
//!
//! The server redelivers what the last claim left unacknowledged, but only after the ack wait, and
//! in any order. So all of that is gathered and sorted before anything is delivered.

use std::collections::{BTreeMap, VecDeque};
use std::future::ready;
use std::time::Duration;

use async_nats::{Message, StatusCode};
use futures_util::StreamExt;
use handoff_core::timing::scaled;
use tokio::time::{sleep, timeout_at};

use super::{Feed, PULL_GRACE, PULL_LASTS};
use crate::nats::{ACK_WAIT, DeliveryInfo};
use crate::{ConsumerState, Result};

/// After so many tries in a row at which the server kept events back, the consumer is reset after all.
pub(super) const MOST_TRIES: u32 = 4;
/// The server's timer for redeliveries can be this late.
const TIMER_SLACK: Duration = Duration::from_millis(250);

/// How the server ends a pull that has bytes to spare.
const COMPLETED: &str = "Batch Completed";

pub(super) type Redeliveries = VecDeque<(Message, DeliveryInfo)>;

impl Feed {
    pub(super) fn may_resume(&self, state: &ConsumerState) -> bool {
        let consumers = self.journal.consumers();
        // A fresh one has been reset by somebody, and a replica may have missed that.
        self.resumes_left > 0
            && state.is_replicated()
            && !self.connection().is_to_lone_server()
            && !state.is_fresh()
            && state.unacknowledged() <= self.limits.events as u64
            && consumers.is_as_configured(state, &self.route, self.shard, self.limits.events)
    }

    /// The consumer's state. If it can be resumed, this waits until the server will redeliver.
    pub(super) async fn state_for_claim(&self) -> Result<Option<ConsumerState>> {
        match self.consumer.state().await? {
            Some(state) if self.may_resume(&state) && state.unacknowledged() > 0 => {
                let wait = scaled(ACK_WAIT) + TIMER_SLACK;
                sleep(wait.saturating_sub(state.last_sent().unwrap_or_default())).await;
                self.consumer.state().await
            }
            state => Ok(state),
        }
    }

    /// Whether the floor is where the last claim found it, though later events are finished. Only a
    /// reset mends that.
    pub(super) fn is_stuck(&mut self, state: &ConsumerState) -> bool {
        let floor = state.floor();
        let finished = self.watermark.finished();
        self.claimed_floor.replace(floor) == Some(floor)
            && finished.is_some_and(|finished| finished.last.sequence > floor)
    }

    /// Every unacknowledged event, in journal order. `None` if the server sends anything else.
    pub(super) async fn gather(&self, state: &ConsumerState) -> Result<Option<Redeliveries>> {
        let count = state.unacknowledged();
        if count == 0 {
            // The leader counts an ack before the replicas have it. Only then does the floor move.
            if state.finished() == state.sent() {
                return Ok(Some(Redeliveries::new()));
            }
            sleep(TIMER_SLACK).await;
            return Ok(None);
        }
        // One event may have any size. Several have fitted in a window before.
        let bytes = (count > 1).then_some(2 * self.limits.bytes);
        let inbox = self.connection().client.new_inbox();
        let replies = self.connection().subscribe(inbox.clone()).await?;
        // The server can say so before it has sent the batch.
        let mut replies =
            replies.filter(|reply| ready(reply.description.as_deref() != Some(COMPLETED)));
        let expires = self
            .pull(inbox, count as usize, bytes, scaled(PULL_LASTS))
            .await?;
        let mut gathered = BTreeMap::new();
        for number in state.sent() + 1..=state.sent() + count {
            let Ok(Some(reply)) = timeout_at(expires + PULL_GRACE, replies.next()).await else {
                return Err(self.consumer.pull_unanswered());
            };
            if reply.status.is_some_and(|status| status != StatusCode::OK) {
                return Ok(None);
            }
            let (message, info) = self.consumer.read(reply)?;
            if !info.is_redelivery || info.consumer_sequence != number {
                return Ok(None);
            }
            gathered.insert(info.stream_sequence, (message, info));
        }
        Ok((gathered.len() as u64 == count).then(|| gathered.into_values().collect()))
    }
}
