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
    /// It asks only leaders, so replays and renames can rely on it.
    pub async fn standings(&self, route: &RouteRecord, last: u64) -> Result<Vec<Standing>> {
        let floors = self.floors(route).await?;
        let standings = (0..).zip(floors).map(|(shard, floor)| async move {
            let consumer = self.consumers.placed(route, shard).await?;
            self.standing(route, shard, consumer, floor, last).await
        });
        try_join_all(standings).await
    }

    /// The same for a report on every route that is not removed. It is cheaper, and works while a
    /// consumer has no leader.
    pub async fn reported_standings(&self, last: u64) -> Result<Vec<(RouteRecord, Vec<Standing>)>> {
        let records = self.list_not_removed().await?;
        let mut listing = self.consumers.listing().await?;
        let mut routes = Vec::new();
        for route in records {
            let standings = self.standings_in(&mut listing, &route, last).await?;
            routes.push((route, standings));
        }
        Ok(routes)
    }

    async fn standings_in(
        &self,
        listing: &mut Listing,
        route: &RouteRecord,
        last: u64,
    ) -> Result<Vec<Standing>> {
        let floors = self.floors(route).await?;
        let mut consumers = listing.take(route);
        let standings = (0..).zip(floors).map(|(shard, floor)| {
            let consumer = consumers.remove(&shard);
            async move {
                match self.counted(consumer.as_ref(), route, shard) {
                    Some(0) => Ok(Standing {
                        backlog: 0,
                        done_through: last,
                        oldest: None,
                        consumer,
                    }),
                    _ => self.standing(route, shard, consumer, floor, last).await,
                }
            }
        });
        try_join_all(standings).await
    }

    /// The consumer's own count of its backlog. It counts in a replica, which may be behind.
    fn counted(
        &self,
        consumer: Option<&ConsumerState>,
        route: &RouteRecord,
        shard: u32,
    ) -> Option<u64> {
        let current =
            consumer.filter(|state| self.consumers.has_current_sources(state, route, shard));
        current.map(ConsumerState::backlog)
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
        let next = self.events.next_for_route(route, shard, floor).await?;
        let backlog = match (self.counted(consumer.as_ref(), route, shard), next) {
            (Some(backlog), _) => backlog,
            (None, None) => 0,
            (None, Some(_)) => self.events.count_for_route(route, shard, floor).await?,
        };
        Ok(Standing {
            backlog: backlog.max(next.is_some().into()),
            done_through: done_through(next, last),
            oldest: next.map(|next| next.stored_at),
            consumer,
        })
    }
}
