//! Waiting for deletions that may not have reached the journal, where they need what is erased.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use handoff_core::config::Source;
use handoff_core::erasure::Erasures;
use handoff_core::position::Position;
use handoff_journal::{Memory, RouteRecord};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{Erase, POLL_EVERY};
use crate::Result;

const CAPTURE_WITHIN: Duration = Duration::from_secs(10);

/// Routes, each with the id of a record whose deletion may not have reached the journal.
pub(super) type Uncaptured = HashSet<(String, String)>;

/// Whether a route remembers values of a record, and has not seen it deleted.
pub(super) fn is_live_link(memory: &Memory) -> bool {
    !memory.values.is_empty() && memory.expires.is_none()
}

impl Erase<'_> {
    /// The routes that would need more than an id to send a deletion that has not been seen: a link,
    /// or the fields with which a channel enriches it.
    pub(super) fn awaiting_deletions(&self) -> Uncaptured {
        let links = self
            .holdings
            .memories
            .iter()
            .filter(|found| is_live_link(&found.memory));
        let mut awaiting = Uncaptured::from_iter(links.map(|it| (it.route.clone(), it.id.clone())));
        let is_channel = |source: &Source| source.topic().is_some_and(|topic| topic.is_channel());
        for route in &self.routes {
            if self
                .sources_of(route)
                .any(|(_, source)| source.has_records() && is_channel(source))
            {
                let unseen = self
                    .sought
                    .ids
                    .iter()
                    .filter(|(_, place)| !self.receipt.records[**place].deletion_seen);
                awaiting.extend(unseen.map(|(id, _)| (route.name.clone(), id.clone())));
            }
        }
        awaiting
    }

    /// Gives the sources a moment to reach the time of the erasure. Returns what still waits for that.
    pub(super) async fn await_capture(
        &mut self,
        erasures: &Erasures,
        at: Timestamp,
    ) -> Result<Uncaptured> {
        let deadline = Instant::now() + CAPTURE_WITHIN;
        loop {
            let mut reached = HashMap::new();
            for route in &self.routes {
                reached.insert(route.name.clone(), self.captured_through(route).await?);
            }
            self.search().await?;
            let mut awaiting = self.awaiting_deletions();
            awaiting.retain(|(route, id)| {
                reached.get(route).copied() < erasures.awaited_since(id).or(Some(at))
            });
            if awaiting.is_empty() || Instant::now() > deadline {
                return Ok(awaiting);
            }
            sleep(POLL_EVERY).await;
        }
    }

    /// The time through which the route's sources have been read, of those that report deletions.
    async fn captured_through(&self, route: &RouteRecord) -> Result<Timestamp> {
        let mut through = Timestamp::MAX;
        for (name, source) in self.sources_of(route) {
            let position = self.journal.sources().position::<Position>(name).await?;
            let position = position.map(|(position, _)| position);
            through = through.min(handoff_edge::deletions_read_through(
                source,
                position.as_ref(),
            ));
        }
        Ok(through)
    }

    fn sources_of(&self, route: &RouteRecord) -> impl Iterator<Item = (&str, &Source)> {
        let sources = self
            .config
            .enabled_sources()
            .map(|(name, source)| (&**name, &source.value));
        sources.filter(|(name, _)| route.sources.iter().any(|it| it == name))
    }
}
