//! How far a route has got in each shard.

use futures_util::future::try_join_all;
use jiff::Timestamp;

use super::RouteStore;
use crate::consumers::Listing;
use crate::events::done_through;
use crate::{ConsumerState, Result, RouteRecord};

/// How far one route has got in one shard.
#[derive(Clone, Debug)]
pub struct Standing {
    /// How many events the route has yet to finish.
    pub backlog: u64,
    /// The route has finished all of its events through this sequence.
    pub done_through: u64,
    /// When the oldest event of the backlog was journaled.
    pub oldest: Option<Timestamp>,
    /// `None` until the consumer has been made and placed.
    pub consumer: Option<ConsumerState>,
}

impl RouteStore {
    /// One standing for each shard. `last` is the journal's last sequence, read before this call.
    /// It asks each consumer's leader, so a route may be moved by the answer.
    pub async fn standings(&self, route: &RouteRecord, last: u64) -> Result<Vec<Standing>> {
        let floors = self.floors(route).await?;
        let standings = (0..).zip(floors).map(|(shard, floor)| async move {
            let consumer = self.consumers.placed(route, shard).await?;
            self.standing(route, shard, consumer, floor, last).await
        });
        try_join_all(standings).await
    }

    /// The same, for reports only. A listing leaves out a consumer that has no leader.
    pub(crate) async fn standings_in(
        &self,
        listing: &mut Listing,
        route: &RouteRecord,
        last: u64,
    ) -> Result<Vec<Standing>> {
        let floors = self.floors(route).await?;
        let mut consumers = listing.take(route);
        let standings = (0..).zip(floors).map(|(shard, floor)| {
            let consumer = consumers.remove(&shard);
            self.standing(route, shard, consumer, floor, last)
        });
        try_join_all(standings).await
    }

    async fn standing(
        &self,
        route: &RouteRecord,
        shard: u32,
        consumer: Option<ConsumerState>,
        recorded_floor: u64,
        last: u64,
    ) -> Result<Standing> {
        let floor = consumer
            .as_ref()
            .map_or(recorded_floor, ConsumerState::floor);
        let counted = consumer
            .as_ref()
            .filter(|state| self.consumers.has_current_sources(state, route, shard))
            .map(ConsumerState::backlog);
        let next = match counted {
            Some(0) => None,
            _ => self.events.next_for_route(route, shard, floor).await?,
        };
        let backlog = match (counted, next) {
            (Some(backlog), _) => backlog,
            (None, None) => 0,
            // A replica counts, and may lack even the next event.
            (None, Some(_)) => self
                .events
                .count_for_route(route, shard, floor)
                .await?
                .max(1),
        };
        Ok(Standing {
            backlog,
            done_through: done_through(next, last),
            oldest: next.map(|next| next.stored_at),
            consumer,
        })
    }
}
