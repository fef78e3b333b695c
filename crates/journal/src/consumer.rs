//! The durable consumer that holds one route's place in one shard.

use std::collections::BTreeMap;
use std::time::Duration;

use handoff_core::timing::scaled;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use crate::{Error, Result, RouteRecord, names};

/// An event that went to a pull which nobody reads any more comes again after this long. It outlasts a pull, so an
/// owner that is still busy with the event is not sent it twice.
const ACK_WAIT: Duration = Duration::from_secs(5);
/// Names the route record that the consumer has been given its starting place for.
const PLACED: &str = "handoff.placed";
const UNPLACED: &str = "no";

#[derive(Clone, Debug, Deserialize)]
pub struct ConsumerState {
    name: String,
    config: Value,
    delivered: Place,
    ack_floor: Place,
    num_ack_pending: u64,
    num_pending: u64,
}

#[derive(Clone, Debug, Deserialize)]
struct Place {
    stream_seq: u64,
    consumer_seq: u64,
}

impl ConsumerState {
    /// Events not yet finished, the one in flight included.
    pub fn backlog(&self) -> u64 {
        self.num_pending + self.num_ack_pending
    }

    /// Everything through this sequence is finished. It is old on an idle consumer.
    pub fn floor(&self) -> u64 {
        self.ack_floor.stream_seq
    }

    /// Rises with every event that is finished, and starts again at a reset.
    pub fn finished(&self) -> u64 {
        self.ack_floor.consumer_seq
    }

    pub fn in_flight(&self) -> Option<u64> {
        (self.num_ack_pending > 0).then_some(self.delivered.stream_seq)
    }
}

impl crate::ConsumerStore {
    /// The route's consumers by shard. One that is missing, or has no starting place yet, is left out.
    pub async fn list(&self, route: &RouteRecord) -> Result<BTreeMap<u32, ConsumerState>> {
        #[derive(Deserialize)]
        struct Page {
            total: usize,
            consumers: Option<Vec<ConsumerState>>,
        }

        let (mut found, mut offset) = (BTreeMap::new(), 0);
        loop {
            let page: Page = self
                .0
                .journal
                .api("CONSUMER.LIST", json!({"offset": offset}))
                .await?;
            let consumers = page.consumers.unwrap_or_default();
            offset += consumers.len();
            let is_last = consumers.is_empty() || offset >= page.total;
            let placed = consumers
                .into_iter()
                .filter(|consumer| consumer.config["metadata"][PLACED] == *route.id);
            found.extend(placed.filter_map(|consumer| {
                Some((consumer.name.rsplit_once('-')?.1.parse().ok()?, consumer))
            }));
            if is_last {
                return Ok(found);
            }
        }
    }

    /// The id of the record that the route's consumers were placed for, if they outlived it.
    pub(crate) async fn placed_for(&self, route: &str) -> Result<Option<String>> {
        let config = self.config(route, 0).await?;
        Ok(config["metadata"][PLACED]
            .as_str()
            .filter(|id| *id != UNPLACED)
            .map(str::to_owned))
    }

    /// Whether the consumer has been told of all of the route's sources.
    pub(crate) fn is_current(
        &self,
        consumer: &ConsumerState,
        route: &RouteRecord,
        shard: u32,
    ) -> bool {
        consumer.config["filter_subjects"] == self.filters(route, shard)
    }

    /// Makes the consumer deliver from a sequence, or else from the first event that is not acknowledged.
    pub async fn reset(&self, route: &str, shard: u32, from: Option<u64>) -> Result<()> {
        let body = from.map_or(Value::Null, |sequence| json!({"seq": sequence.max(1)}));
        self.api::<IgnoredAny>("RESET", route, shard, body)
            .await
            .map(drop)
    }

    /// So that a backlog shows before any worker has run. Consumers that need a reset are left to their shard's owner.
    pub(crate) async fn make_first(&self, route: &RouteRecord) -> Result<()> {
        let existing = self.list(route).await?;
        for (shard, floor) in (0..).zip(self.routes().floors(route).await?) {
            if floor == 0 && !existing.contains_key(&shard) {
                match self.put(route, shard, "create", true).await {
                    Ok(()) | Err(Error::Refused { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    /// For the shard's owner: makes, places or updates the consumer, and takes back what an earlier owner held.
    /// Says whether it had to be placed, at a floor that may be old.
    pub(crate) async fn claim(&self, route: &RouteRecord, shard: u32) -> Result<bool> {
        let found = self.config(&route.name, shard).await?;
        if found["metadata"][PLACED] != *route.id {
            // It always delivers "all": a consumer made with a start sequence refuses to be reset before it.
            self.put(route, shard, "", false).await?;
            let floor = self.routes().floors(route).await?[shard as usize];
            self.reset(&route.name, shard, Some(floor + 1)).await?;
            return self.put(route, shard, "", true).await.map(|()| true);
        }
        if found["filter_subjects"] != self.filters(route, shard) {
            self.put(route, shard, "", true).await?;
        }
        self.reset(&route.name, shard, None).await.map(|()| false)
    }

    pub(crate) async fn delete(&self, route: &str, shard: u32) -> Result<()> {
        match self
            .api::<IgnoredAny>("DELETE", route, shard, Value::Null)
            .await
        {
            Err(Error::Missing(_)) => Ok(()),
            deleted => deleted.map(drop),
        }
    }

    /// Null if there is no such consumer.
    pub(crate) async fn config(&self, route: &str, shard: u32) -> Result<Value> {
        match self
            .api::<ConsumerState>("INFO", route, shard, Value::Null)
            .await
        {
            Err(Error::Missing(_)) => Ok(Value::Null),
            found => Ok(found?.config),
        }
    }

    pub(crate) async fn put(
        &self,
        route: &RouteRecord,
        shard: u32,
        action: &str,
        is_placed: bool,
    ) -> Result<()> {
        let config = json!({
            "durable_name": names::consumer(&route.name, shard),
            "deliver_policy": "all",
            "ack_policy": "explicit",
            "ack_wait": scaled(ACK_WAIT).as_nanos() as u64,
            "max_ack_pending": 1,
            "max_deliver": -1,
            "filter_subjects": self.filters(route, shard),
            "metadata": {PLACED: if is_placed { route.id.as_str() } else { UNPLACED }},
        });
        let body = json!({"stream_name": self.0.journal.name, "config": config, "action": action});
        self.api::<IgnoredAny>("CREATE", &route.name, shard, body)
            .await
            .map(drop)
    }

    pub(crate) fn filters(&self, route: &RouteRecord, shard: u32) -> Value {
        route
            .sources
            .iter()
            .map(|source| self.0.names.events(shard, source))
            .collect()
    }

    pub(crate) async fn api<T: DeserializeOwned>(
        &self,
        verb: &str,
        route: &str,
        shard: u32,
        body: Value,
    ) -> Result<T> {
        let name = names::consumer(route, shard);
        let verb = format!("CONSUMER.{verb}.{}.{name}", self.0.journal.name);
        self.0
            .connection
            .api(&verb, &format!("consumer {name}"), body)
            .await
    }
}
