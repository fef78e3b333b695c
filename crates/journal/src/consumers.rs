//! The durable consumers that hold each route's place in each shard.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::Config;

use crate::floors::Floors;
use crate::installation::Installation;
use crate::names::{self, JOURNAL};
use crate::nats::{Consumer, Stream, durable_config};
use crate::{ConsumerState, Error, Result, RouteRecord};

/// The metadata key whose value is the id of the route that a consumer has been placed for.
const PLACED_FOR: &str = "handoff.placed";
/// Its value until then.
const NOT_PLACED: &str = "no";

/// One consumer of the journal for each route and shard, with the route's `window` of events in flight.
///
/// A consumer's ack floor is the only record of what its route has delivered, so resetting it
/// replays events.
///
/// A new consumer starts at the beginning of the journal. It is *placed* once it has been moved to
/// where its route should go on, and has been labelled with the route's id. Until then its numbers
/// mean nothing, and nobody may pull from it.
pub struct ConsumerStore {
    installation: Arc<Installation>,
    journal: Stream,
    floors: Floors,
}

/// All of the journal's consumers. The server can only list them all, however few are wanted.
pub(crate) struct Listing(Vec<ConsumerState>);

impl Listing {
    /// Takes the route's consumers, by shard. Those that are not yet placed are left out.
    pub fn take(&mut self, route: &RouteRecord) -> BTreeMap<u32, ConsumerState> {
        self.0
            .extract_if(.., |state| is_placed_for(state, route))
            .filter_map(|state| Some((names::consumer_shard(&state.name)?, state)))
            .collect()
    }
}

/// Where a consumer goes on from, after a shard's owner has claimed it.
#[derive(PartialEq)]
pub(crate) enum Claimed {
    /// With how long ago it last sent a message to anybody, if the server knows.
    AtAckFloor { last_sent: Option<Duration> },
    /// It had to be placed, at a recorded floor that may be behind what has been delivered.
    AtRecordedFloor,
}

impl ConsumerStore {
    pub(crate) fn new(installation: &Arc<Installation>) -> Self {
        Self {
            installation: installation.clone(),
            journal: installation.stream(JOURNAL),
            floors: Floors::new(installation),
        }
    }

    /// The route's consumers, by shard. Those that are missing or not yet placed are left out.
    pub(crate) async fn list(&self, route: &RouteRecord) -> Result<BTreeMap<u32, ConsumerState>> {
        Ok(self.listing().await?.take(route))
    }

    pub(crate) async fn listing(&self) -> Result<Listing> {
        Consumer::list(&self.journal).await.map(Listing)
    }

    /// `None` if there is no such consumer.
    pub async fn state(&self, route: &str, shard: u32) -> Result<Option<ConsumerState>> {
        self.consumer(route, shard).state().await
    }

    /// `None` if the route's consumer of this shard is missing, or not yet placed.
    pub(crate) async fn placed(
        &self,
        route: &RouteRecord,
        shard: u32,
    ) -> Result<Option<ConsumerState>> {
        let state = self.state(&route.name, shard).await?;

        Ok(state.filter(|state| is_placed_for(state, route)))
    }

    /// Makes a consumer deliver from a sequence, or else from its first unacknowledged event.
    pub async fn reset(&self, route: &str, shard: u32, from: Option<u64>) -> Result<()> {
        self.consumer(route, shard).reset(from).await
    }

    pub(crate) fn consumer(&self, route: &str, shard: u32) -> Consumer {
        let name = names::consumer(route, shard);
        Consumer {
            stream: self.journal.clone(),
            label: format!("consumer {name}"),
            name,
        }
    }

    /// The id of the route that the consumers of this name were placed for, if there are any.
    pub(crate) async fn placed_for(&self, route: &str) -> Result<Option<String>> {
        let state = self.consumer(route, 0).state().await?;
        let id = state.as_ref().and_then(route_id);
        Ok(id.map(str::to_owned))
    }

    /// Whether the consumer reads exactly the route's sources. If not, its backlog is wrong.
    pub(crate) fn has_current_sources(
        &self,
        state: &ConsumerState,
        route: &RouteRecord,
        shard: u32,
    ) -> bool {
        state.config.filter_subjects == self.filters(route, shard)
    }

    pub(crate) fn is_as_configured(
        &self,
        state: &ConsumerState,
        route: &RouteRecord,
        shard: u32,
        window: usize,
    ) -> bool {
        is_placed_for(state, route)
            && self.has_current_sources(state, route, shard)
            && state.config.max_ack_pending == window as i64
    }

    /// Makes the missing consumers that start at the beginning of the journal, so that a backlog
    /// shows before any worker has run. The rest need a reset, which is left to the shard's owner.
    pub(crate) async fn create_at_start(&self, route: &RouteRecord) -> Result<()> {
        let existing = self.list(route).await?;
        let floors = self.floors.get(route).await?;
        for (shard, floor) in (0..).zip(floors) {
            if floor > 0 || existing.contains_key(&shard) {
                continue;
            }
            let config = self.config(route, shard, &route.consumer_label(), 1);
            match self.consumer(&route.name, shard).create(config).await {
                // If it is refused, the shard's owner will try again, and report the reason.
                Ok(_) | Err(Error::Refused { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// For the shard's owner, before it pulls: makes, places or updates the consumer as needed. It
    /// also resets it, so that an event in flight to an earlier owner is redelivered at once.
    pub(crate) async fn claim(
        &self,
        consumer: &Consumer,
        state: Option<ConsumerState>,
        route: &RouteRecord,
        shard: u32,
        window: usize,
    ) -> Result<Claimed> {
        let Some(state) = state.filter(|state| is_placed_for(state, route)) else {
            self.place(consumer, route, shard, window).await?;
            return Ok(Claimed::AtRecordedFloor);
        };
        if !self.is_as_configured(&state, route, shard, window) {
            let config = self.config(route, shard, &route.consumer_label(), window);
            consumer.create_or_update(config).await?;
        }
        consumer.reset(None).await?;
        Ok(Claimed::AtAckFloor {
            last_sent: state.last_sent(),
        })
    }

    /// The label comes last, so that after a crash the next owner starts again.
    async fn place(
        &self,
        consumer: &Consumer,
        route: &RouteRecord,
        shard: u32,
        window: usize,
    ) -> Result<()> {
        let unplaced = self.config(route, shard, NOT_PLACED, window);
        consumer.create_or_update(unplaced).await?;
        self.installation
            .check_journal(&self.journal.settings().await?)?;
        let floors = self.floors.get(route).await?;
        consumer.reset(Some(floors[shard as usize] + 1)).await?;
        let placed = self.config(route, shard, &route.consumer_label(), window);
        consumer.create_or_update(placed).await?;
        Ok(())
    }

    /// Deletes all of a route's consumers.
    pub(crate) async fn erase(&self, route: &str) -> Result<()> {
        for shard in 0..self.installation.shards {
            let consumer = self.consumer(route, shard);
            // A needless request that arrived late would delete a later route's consumer.
            if consumer.state().await?.is_some() {
                consumer.delete().await?;
            }
        }
        Ok(())
    }

    fn config(&self, route: &RouteRecord, shard: u32, placed_for: &str, window: usize) -> Config {
        Config {
            max_ack_pending: window as i64,
            filter_subjects: self.filters(route, shard),
            metadata: HashMap::from([(PLACED_FOR.to_owned(), placed_for.to_owned())]),
            ..durable_config(&names::consumer(&route.name, shard))
        }
    }

    fn filters(&self, route: &RouteRecord, shard: u32) -> Vec<String> {
        self.installation.names.route_events(shard, &route.sources)
    }
}

/// The id of the route that a consumer has been placed for.
fn route_id(state: &ConsumerState) -> Option<&str> {
    let id = state.config.metadata.get(PLACED_FOR)?;
    (id != NOT_PLACED).then_some(id)
}

fn is_placed_for(state: &ConsumerState, route: &RouteRecord) -> bool {
    route_id(state) == Some(&route.consumer_label())
}
