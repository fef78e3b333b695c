//! Keeps a replay in order across a change of a source's `key`.
//!
//! Such a change moves a record's later events to another shard. When it is made, the edge waits
//! for the earlier events to be delivered. On a replay, each lane must wait for the same.

use std::time::Duration;

use handoff_core::timing::scaled;
use handoff_journal::{Component, Reporter, Result, Unfinished};
use tokio::time::Instant;

use super::Lane;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A lane that waits pulls nothing, so it would never notice a reset or a lost ack of its own.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// The changes that a lane has yet to get past.
pub(super) struct KeyChanges<'a> {
    lane: &'a Lane,
    /// The journal's last sequence at each change, in order. It is read with the first event.
    ahead: Option<Vec<u64>>,
    /// Set while it waits.
    reporter: Option<Reporter>,
}

impl<'a> KeyChanges<'a> {
    pub fn new(lane: &'a Lane) -> Self {
        Self {
            lane,
            ahead: None,
            reporter: None,
        }
    }

    /// Call it when the consumer is claimed again, since that may go back to any event.
    pub fn start_again(&mut self) {
        self.ahead = None;
    }

    /// Waits until the route has finished, in every shard, what was journaled under an earlier
    /// `key` than this event. False if that takes long: claim the consumer again, and ask anew.
    pub async fn wait_before(&mut self, sequence: u64) -> Result<bool> {
        let lane = self.lane;
        let ahead = match &mut self.ahead {
            Some(ahead) => ahead,
            None => self.ahead.insert(
                lane.shard
                    .journal
                    .sources()
                    .key_changes(&lane.record.sources)
                    .await?,
            ),
        };
        let passed = ahead.partition_point(|change| *change < sequence);
        let Some(change) = ahead.drain(..passed).next_back() else {
            return Ok(true);
        };
        let deadline = Instant::now() + scaled(LONGEST_WAIT);
        while let Some(unfinished) = self.unfinished(change).await? {
            let has_waited_long = Instant::now() >= deadline;
            let component = Component::lane(&lane.route.name, lane.shard.number).part("replay");
            let reporter = self
                .reporter
                .get_or_insert_with(|| lane.health.reporter(component));
            match unfinished {
                Unfinished::Parked => reporter.raise(
                    "events from before a change of key are in the hospital, and later ones wait until those cases are closed",
                ),
                Unfinished::Backlog if has_waited_long => reporter.raise(
                    "events from after a change of key wait until every shard has delivered those from before it",
                ),
                Unfinished::Backlog => {}
            }
            if has_waited_long {
                return Ok(false);
            }
            tokio::time::sleep(scaled(LOOK_EVERY)).await;
        }
        self.reporter = None;
        Ok(true)
    }

    /// All of a route's lanes ask the same, so one answer serves those that were waiting for it.
    async fn unfinished(&self, change: u64) -> Result<Option<Unfinished>> {
        let asked = Instant::now();
        let mut last = self.lane.route.last_key_change_look.lock().await;
        if let Some((began, looked_at, answer)) = *last
            && began >= asked
            && looked_at == change
        {
            return Ok(answer);
        }
        let began = Instant::now();
        let retention = self.lane.shard.journal.retention();
        let answer = retention
            .unfinished_through(&self.lane.record, change)
            .await?;
        *last = Some((began, change, answer));
        Ok(answer)
    }
}
