//! Making a consumer go on from its first unacknowledged event, for this feed alone.

use super::ack_watermark::Circumstances;
use super::arrival::Received;
use super::replicas::{ReturnWatch, nodes_without_reset};
use super::resume::{MOST_TRIES, Redeliveries};
use super::{Claim, Feed, PULL_EVENTS};
use crate::consumers::Claimed;
use crate::{ConsumerState, Result};

impl Feed {
    /// `None` if it must be tried again.
    pub(super) async fn claim_consumer(&mut self) -> Result<Option<Claim>> {
        let connection = self.connection().clone();
        let epoch = connection.epoch();
        let server_id = connection.client.server_info().server_id;
        self.lease.confirm().await?;
        self.watermark.use_lease(&self.lease);
        let state = self.state_for_claim().await?;
        self.watermark.before_claim(state.as_ref(), &server_id);
        // One that is yet to be made may turn out to have replicas.
        let is_replicated = state.as_ref().map_or(
            !connection.is_to_lone_server(),
            ConsumerState::is_replicated,
        );
        let mut stale_nodes = Vec::new();
        if is_replicated {
            stale_nodes = self.stale_nodes().await?;
        }
        let stale_leader = state
            .as_ref()
            .and_then(|it| it.leader_among(&stale_nodes).cloned());
        let resumed = state.clone().filter(|state| self.may_resume(state));
        let claimed = match &resumed {
            Some(state) => Claimed::AtAckFloor {
                last_sent: state.last_sent(),
            },
            None => {
                let (consumers, window) = (self.journal.consumers(), self.limits.events);
                consumers
                    .claim(&self.consumer, state, &self.route, self.shard, window)
                    .await?
            }
        };
        self.watermark.claimed(match claimed {
            Claimed::AtAckFloor { last_sent } => Circumstances {
                server_id,
                is_remade: false,
                last_sent,
            },
            Claimed::AtRecordedFloor => Circumstances {
                server_id,
                is_remade: true,
                last_sent: None,
            },
        });
        if let Some(node) = stale_leader {
            self.warn_of_stale_leader(&node);
        }
        let mut resumes_left = MOST_TRIES;
        if is_replicated && resumed.is_none() {
            let nodes = nodes_without_reset(&self.consumer).await?;
            // If that cannot be stored, the next claim finds it out again.
            if nodes != stale_nodes && !self.record_stale_nodes(&nodes).await {
                resumes_left = 0;
            }
            stale_nodes = nodes;
        }
        let inbox = connection.client.new_inbox();
        let mut claim = Claim {
            messages: connection.subscribe(inbox.clone()).await?,
            inbox,
            epoch,
            pull: None,
            received: Received::default(),
            too_little: 0,
            most_events: PULL_EVENTS,
            has_repeated_acks: false,
            is_quiet: false,
            is_replicated,
            return_watch: (!stale_nodes.is_empty()).then(ReturnWatch::new),
            redeliveries: Redeliveries::new(),
        };
        if let Some(state) = resumed {
            let Some(redeliveries) = self.gather(&state).await? else {
                self.resumes_left -= 1;
                return Ok(None);
            };
            claim.redeliveries = redeliveries;
            claim.received.messages = state.sent();
            if self.is_stuck(&state) {
                resumes_left = self.resumes_left - 1;
            }
        }
        self.resumes_left = resumes_left;
        Ok(Some(claim))
    }
}
