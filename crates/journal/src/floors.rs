//! A copy of each route's progress, from which a consumer that has been deleted is made again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::installation::Installation;
use crate::names::STATE;
use crate::nats::Bucket;
use crate::{Result, RouteRecord};

/// A route's floor in a shard is the sequence through which it was last seen to be done there. The
/// copy is written only now and then, so it may be behind the consumer.
pub(crate) struct Floors {
    installation: Arc<Installation>,
    state: Bucket,
}

#[derive(Clone, Serialize, Deserialize)]
struct Recorded {
    route_id: String,
    journal_id: String,
    /// How often the route had been renamed. It may come back to a name.
    #[serde(default)]
    renames: usize,
    floors: Vec<u64>,
}

impl Floors {
    pub fn new(installation: &Arc<Installation>) -> Self {
        Self {
            installation: installation.clone(),
            state: installation.bucket(STATE),
        }
    }

    /// One floor for each shard. They are the route's start, unless some have been recorded for
    /// this very route and journal.
    pub async fn get(&self, route: &RouteRecord) -> Result<Vec<u64>> {
        let applies = |recorded: &Recorded| {
            recorded.route_id == route.id && recorded.journal_id == self.installation.journal_id
        };
        match self.state.get(&key(&route.name)).await? {
            Some(recorded) if applies(&recorded) => Ok(recorded.floors),
            _ => Ok(vec![route.start; self.installation.shards as usize]),
        }
    }

    /// It does nothing for a `route` that was read before its last rename.
    pub async fn put(&self, route: &RouteRecord, floors: Vec<u64>) -> Result<()> {
        let recorded = Recorded {
            route_id: route.id.clone(),
            journal_id: self.installation.journal_id.clone(),
            renames: route.former_names.len(),
            floors,
        };
        let is_newer =
            |stored: &Recorded| stored.route_id == route.id && stored.renames > recorded.renames;
        let replace =
            |stored: Option<&Recorded>| (!stored.is_some_and(is_newer)).then(|| recorded.clone());
        self.state.update(&key(&route.name), replace).await?;
        Ok(())
    }

    pub async fn erase(&self, route: &str) -> Result<()> {
        self.state.remove(&key(route)).await
    }
}

fn key(route: &str) -> String {
    format!("floors.{route}")
}
