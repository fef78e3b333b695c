//! What the journal remembers of each route, whether or not the file still has it.

use std::collections::BTreeMap;

use handoff_core::config::{Config, Route, Start};
use handoff_core::keys;
use handoff_core::timing::scaled;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{LEASE, Result};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteRecord {
    pub name: String,
    /// New each time that the name is taken into use.
    pub id: String,
    pub since: Timestamp,
    /// The route begins after this journal sequence.
    pub start: u64,
    /// The journal that `start` counts in. The state bucket can outlive it.
    pub journal_id: String,
    pub sources: Vec<String>,
    /// For each source that was added to the route later, the journal's last sequence at the time.
    #[serde(default)]
    pub joined: BTreeMap<String, u64>,
    /// When it last gained one.
    pub widened: Option<Timestamp>,
    /// The edge owes it every existing record of each source, once.
    pub backfill: bool,
    pub paused: bool,
    /// It is paused only for a replay, which is to resume it.
    #[serde(default)]
    pub replaying: bool,
    pub removed: bool,
    /// Counts its changes. Workers restart the route on each, and report the one that they run.
    pub generation: u64,
}

/// For each shard, the sequence through which a route was last known to be done.
#[derive(Serialize, Deserialize)]
struct Floors {
    route_id: String,
    journal_id: String,
    floors: Vec<u64>,
}

impl crate::RouteStore {
    pub(crate) async fn record_all(&self, config: &Config) -> Result<()> {
        for route in self
            .list()
            .await?
            .iter()
            .filter(|route| route.journal_id != self.id())
        {
            let from_the_start = |route: &mut RouteRecord| {
                (route.start, route.joined, route.journal_id) =
                    (0, BTreeMap::new(), self.id().to_owned());
            };
            self.change(&route.name, from_the_start).await?;
        }
        for (name, route) in config.enabled_routes() {
            if let Some(record) = self.record(name, route).await? {
                self.consumers().make_first(&record).await?;
            }
        }
        self.drop_sources(config).await
    }

    /// Takes from each route the sources that the file no longer gives it, once every running program has this file.
    /// During a rollout nothing says which file is the newer, and events that a route passes over do not come again.
    pub async fn drop_sources(&self, config: &Config) -> Result<()> {
        // A program adds its sources before it is listed as running.
        let is_settled = |record: &RouteRecord| {
            record
                .widened
                .is_none_or(|at| at + scaled(LEASE) < Timestamp::now())
        };
        let records: Vec<RouteRecord> = self.list().await?.into_iter().filter(is_settled).collect();
        for (name, route) in config.enabled_routes() {
            let is_listed = |source: &String| route.sources().any(|listed| listed == source);
            let has_others = |record: &RouteRecord| {
                record.name == **name && !record.sources.iter().all(is_listed)
            };
            if records.iter().any(has_others)
                && self.members().all_have_config(&config.hash).await?
            {
                self.change(name, |record| record.sources.retain(is_listed))
                    .await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn record(&self, name: &str, route: &Route) -> Result<Option<RouteRecord>> {
        let tip = self.events().usage().await?.last_sequence;
        // If the state bucket has been lost, the consumers still know the route's place.
        let survivor = self.consumers().placed_for(name).await?;
        let sources: Vec<String> = route.sources().map(str::to_owned).collect();
        let record = |known: Option<&RouteRecord>| match known {
            Some(known) if !known.removed => {
                let mut record = RouteRecord {
                    generation: known.generation + 1,
                    ..known.clone()
                };
                for added in sources
                    .iter()
                    .filter(|source| !known.sources.contains(source))
                {
                    record.sources.push(added.clone());
                    record.joined.insert(added.clone(), tip);
                    record.widened = Some(Timestamp::now());
                }
                (record.sources != known.sources).then_some(record)
            }
            _ => {
                let survivor = survivor.as_ref().filter(|_| known.is_none());
                let is_original =
                    known.is_none() && self.0.first_routes.iter().any(|first| first == name);
                let reads_all =
                    is_original || survivor.is_some() || route.start() == Start::Earliest;
                Some(RouteRecord {
                    name: name.to_owned(),
                    id: survivor.cloned().unwrap_or_else(keys::random_id),
                    since: Timestamp::now(),
                    start: if reads_all { 0 } else { tip },
                    journal_id: self.id().to_owned(),
                    sources: sources.clone(),
                    backfill: route.start() == Start::Backfill,
                    joined: BTreeMap::new(),
                    widened: None,
                    paused: false,
                    replaying: false,
                    removed: false,
                    generation: known.map_or(0, |removed| removed.generation + 1),
                })
            }
        };
        self.0
            .state
            .update(&format!("route.{name}"), |_| None, record)
            .await
    }

    /// Every route that has been recorded, the removed ones too.
    pub async fn list(&self) -> Result<Vec<RouteRecord>> {
        self.0.state.list("route.*").await
    }

    /// Whether the workers know that a route reads this source. Until then its consumers pass over the source's events.
    pub async fn is_listening(&self, route: &RouteRecord, source: &str) -> Result<bool> {
        Ok(!route.joined.contains_key(source)
            || self.members().lagging_worker(route).await?.is_none())
    }

    /// An operator's change. `None` if there is no such route.
    pub async fn change(
        &self,
        name: &str,
        change: impl Fn(&mut RouteRecord),
    ) -> Result<Option<RouteRecord>> {
        let changed = |known: Option<&RouteRecord>| {
            let mut record = known?.clone();
            change(&mut record);
            record.generation += 1;
            Some(record)
        };
        self.0
            .state
            .update(&format!("route.{name}"), |_| None, changed)
            .await
    }

    /// Deletes all that a removed route has stored. Workers must have stopped it.
    pub async fn erase(&self, name: &str) -> Result<()> {
        for shard in 0..self.shards() {
            self.consumers().delete(name, shard).await?;
        }
        self.0
            .hospital
            .purge(&self.0.names.subjects(&format!("hospital.{name}")), None)
            .await?;
        self.0.cases.remove(&format!("{name}.>")).await?;
        self.memory().erase(name).await?;
        self.0.state.remove(&format!("floors.{name}")).await
    }

    /// Where each shard's consumer would begin if it had to be made again.
    pub async fn floors(&self, route: &RouteRecord) -> Result<Vec<u64>> {
        let recorded = self
            .0
            .state
            .get::<Floors>(&format!("floors.{}", route.name))
            .await?;
        let current =
            recorded.filter(|floors| floors.route_id == route.id && floors.journal_id == self.id());
        Ok(current.map_or_else(
            || vec![route.start; self.shards() as usize],
            |recorded| recorded.floors,
        ))
    }

    pub async fn record_floors(&self, route: &RouteRecord, floors: Vec<u64>) -> Result<()> {
        let floors = Floors {
            route_id: route.id.clone(),
            journal_id: self.id().to_owned(),
            floors,
        };
        self.0
            .state
            .put(&format!("floors.{}", route.name), &floors)
            .await
            .map(drop)
    }
}
