//! Keeps a replay in order across a change of a source's `key`.
//!
//! Such a change moves a record's later events to another shard. When it is made, the edge waits
//! for the earlier events to be delivered. On a replay, each lane must wait for the same.

use std::time::Duration;

use handoff_core::timing::scaled;
use handoff_journal::{Component, Result, Unfinished};
use tokio::time::Instant;

use super::Lane;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// The changes that one run of a lane has yet to get past.
pub(super) struct KeyChanges<'a> {
    lane: &'a Lane,
    /// The journal's last sequence at each change, in order. It is read with the first event.
    ahead: Option<Vec<u64>>,
}

impl<'a> KeyChanges<'a> {
    pub fn new(lane: &'a Lane) -> Self {
        Self { lane, ahead: None }
    }

    /// Waits until the route has finished, in every shard, what was journaled under an earlier
    /// `key` than this event.
    pub async fn wait_before(&mut self, sequence: u64) -> Result<()> {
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
            return Ok(());
        };
        let component = Component::lane(&lane.route.name, lane.shard.number).part("replay");
        let reporter = lane.health.reporter(component);
        loop {
            match self.unfinished(change).await? {
                None => return Ok(()),
                Some(Unfinished::Backlog) => reporter.clear(),
                Some(Unfinished::Parked) => reporter.raise(
                    "events from before a change of key are in the hospital, and later ones wait until those cases are closed",
                ),
            }
            tokio::time::sleep(scaled(LOOK_EVERY)).await;
        }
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
