//! The routes' records, and what operators do to them.

mod configured;
mod rename;
mod standing;

use std::sync::Arc;

pub use self::standing::Standing;
use crate::floors::Floors;
use crate::installation::Installation;
use crate::missed_resets::MissedResets;
use crate::names::STATE;
use crate::nats::Bucket;
use crate::{
    ConsumerStore, EventStore, HospitalStore, MemberStore, MemoryStore, MirrorStore, Result,
    RouteRecord,
};

/// A [`RouteRecord`] for every route that has ever been configured.
///
/// Any program may change a record. Changes are checked against its revision, so none is lost, and
/// each raises its generation. A record is never deleted, only marked as removed.
pub struct RouteStore {
    installation: Arc<Installation>,
    state: Bucket,
    floors: Floors,
    events: EventStore,
    consumers: ConsumerStore,
    members: MemberStore,
}

impl RouteStore {
    pub(crate) fn new(installation: &Arc<Installation>) -> Self {
        Self {
            installation: installation.clone(),
            state: installation.bucket(STATE),
            floors: Floors::new(installation),
            events: EventStore::new(installation),
            consumers: ConsumerStore::new(installation),
            members: MemberStore::new(installation),
        }
    }

    /// Every route that has been recorded, including removed ones.
    pub async fn list(&self) -> Result<Vec<RouteRecord>> {
        self.state.list(&key("*")).await
    }

    pub async fn get(&self, name: &str) -> Result<Option<RouteRecord>> {
        self.state.get(&key(name)).await
    }

    /// While this stays the same, so do the records and the pinned org.
    pub async fn revision(&self) -> Result<u64> {
        self.state.last_revision().await
    }

    pub async fn list_not_removed(&self) -> Result<Vec<RouteRecord>> {
        let mut routes = self.list().await?;
        routes.retain(|route| !route.removed);
        Ok(routes)
    }

    /// Changes a route's record, and returns it. `None` if there is no such route. `change` is
    /// called again if another program writes first.
    pub async fn change(
        &self,
        name: &str,
        change: impl Fn(&mut RouteRecord),
    ) -> Result<Option<RouteRecord>> {
        let next_generation = |stored: Option<&RouteRecord>| {
            let mut record = stored?.clone();
            change(&mut record);
            record.generation += 1;
            Some(record)
        };
        self.state.update(&key(name), next_generation).await
    }

    /// Whether every worker knows that the route reads this source. Until then, the route's
    /// consumers may pass over the source's events.
    pub async fn is_listening(&self, route: &RouteRecord, source: &str) -> Result<bool> {
        let was_added_later = route.joined.contains_key(source);
        if !was_added_later {
            return Ok(true);
        }
        Ok(self.members.lagging_worker(route).await?.is_none())
    }

    /// Deletes all that a removed route has stored, except its record. Workers must have
    /// stopped it.
    pub async fn erase(&self, name: &str) -> Result<()> {
        self.consumers.erase(name).await?;
        HospitalStore::new(&self.installation).erase(name).await?;
        MemoryStore::new(&self.installation).erase(name).await?;
        MirrorStore::new(&self.installation).erase(name).await?;
        MissedResets::new(&self.installation).erase(name).await?;
        self.floors.erase(name).await
    }

    /// For each shard, the sequence after which its consumer would begin if it were made again.
    pub async fn floors(&self, route: &RouteRecord) -> Result<Vec<u64>> {
        self.floors.get(route).await
    }

    /// Sets what [`RouteStore::floors`] returns.
    pub async fn record_floors(&self, route: &RouteRecord, floors: Vec<u64>) -> Result<()> {
        self.floors.put(route, floors).await
    }
}

fn key(route: &str) -> String {
    format!("route.{route}")
}
