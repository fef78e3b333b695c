//! Which programs are running, and what each says is wrong.

use std::collections::{BTreeMap, HashMap};

use handoff_core::shards::ShardSet;
use serde::{Deserialize, Serialize};

use crate::{Problem, Result, RouteRecord};

/// What a running edge or worker says of itself. It is forgotten ten seconds after it last said it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub id: String,
    pub role: Role,
    pub host: String,
    pub pid: u32,
    pub version: String,
    pub config_hash: String,
    /// Whether an edge holds the lease.
    pub active: bool,
    pub pinned: Option<ShardSet>,
    pub shards: ShardSet,
    pub routes: BTreeMap<String, RouteView>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Edge,
    Worker,
}

/// A route as one worker runs it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RouteView {
    /// The last change to the route's record that is in effect on all of this worker's shards.
    pub generation: u64,
    /// Why its breaker is open.
    pub breaker: Option<String>,
}

impl Member {
    pub fn new(role: Role, host: &str, config_hash: &str) -> Self {
        Self {
            id: handoff_core::keys::random_id(),
            role,
            host: host.to_owned(),
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            config_hash: config_hash.to_owned(),
            active: false,
            pinned: None,
            shards: ShardSet::default(),
            routes: BTreeMap::new(),
            problems: Vec::new(),
        }
    }
}

impl crate::MemberStore {
    pub async fn announce(&self, member: &Member) -> Result<()> {
        self.0
            .leases
            .put(&format!("member.{}", member.id), member)
            .await
            .map(drop)
    }

    pub async fn depart(&self, member: &Member) -> Result<()> {
        self.0.leases.remove(&format!("member.{}", member.id)).await
    }

    /// Keeps the running programs by key, each as it was first seen. Only newcomers are read, since every worker
    /// does this several times a second.
    pub async fn update_roster(&self, roster: &mut HashMap<String, Member>) -> Result<()> {
        let keys = self.0.leases.keys("member.*").await?;
        roster.retain(|key, _| keys.contains(key));
        for key in keys {
            if !roster.contains_key(&key)
                && let Some(member) = self.0.leases.get(&key).await?
            {
                roster.insert(key, member);
            }
        }
        Ok(())
    }

    pub async fn list(&self, role: Role) -> Result<Vec<Member>> {
        let mut members: Vec<Member> = self.0.leases.list("member.*").await?;
        members.retain(|member| member.role == role);
        Ok(members)
    }

    pub(crate) async fn all_have_config(&self, hash: &str) -> Result<bool> {
        Ok(self
            .0
            .leases
            .list::<Member>("member.*")
            .await?
            .iter()
            .all(|member| member.config_hash == hash))
    }

    /// A running worker that has not yet acted on this state of a route.
    pub async fn lagging_worker(&self, route: &RouteRecord) -> Result<Option<Member>> {
        let lags = |worker: &Member| {
            worker
                .routes
                .get(&route.name)
                .is_some_and(|it| it.generation < route.generation)
        };
        Ok(self.list(Role::Worker).await?.into_iter().find(lags))
    }
}
