//! Which programs are running, and what each says is wrong.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use handoff_core::latency::Latency;
use handoff_core::shards::ShardSet;
use handoff_core::timing::scaled;
use handoff_core::usage::OrgUsage;
use serde::{Deserialize, Serialize};

use crate::installation::Installation;
use crate::names::LEASES;
use crate::nats::{Bucket, Entry};
use crate::{LEASE, LeaseStore, Problem, Result, RouteRecord};

/// How often a program announces itself when it has no news. Each time costs the server a sync.
pub const ANNOUNCE_EVERY: Duration = Duration::from_secs(3);

/// What a running edge or worker says of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    /// Random, and new at each start.
    pub id: String,
    pub role: Role,
    pub host: String,
    pub pid: u32,
    /// Equal for programs that can see each other's process ids.
    #[serde(default)]
    pub process_space: Option<String>,
    pub version: String,
    /// Equal for programs that run the same configuration.
    pub config_hash: String,
    /// Equal for programs whose mirrors hold the same objects and fields.
    #[serde(default)]
    pub mirrored_hash: String,
    /// Whether an edge holds the lease.
    pub active: bool,
    /// The only shards that a worker may take, if it was started with such a list.
    pub pinned: Option<ShardSet>,
    /// The shards that a worker owns now.
    pub shards: ShardSet,
    /// The routes that a worker runs, by name.
    pub routes: BTreeMap<String, RouteView>,
    pub problems: Vec<Problem>,
    /// What Salesforce last told this program.
    #[serde(default)]
    pub usage: OrgUsage,
    /// By route, for those on which a worker has made a call.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub latencies: BTreeMap<String, Latency>,
}

/// An edge captures events into the journal. A worker delivers them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Edge,
    Worker,
}

/// A route as one worker runs it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RouteView {
    /// The generation of the route's record that is in effect on all of this worker's shards.
    pub generation: u64,
    /// Why the route's breaker is open. `None` while it is closed.
    pub breaker: Option<String>,
    /// A call to the route's target that is taking unusually long.
    #[serde(default, rename = "slowCall", skip_serializing_if = "Option::is_none")]
    pub slow_call: Option<RunningCall>,
    /// Names in the route's jq that have turned out to be no fields.
    #[serde(
        default,
        rename = "unknownFields",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub unknown_fields: Vec<String>,
}

/// A call that has not been answered yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunningCall {
    pub began: jiff::Timestamp,
    /// The key of its event, or of the first of its batch.
    pub event_key: String,
}

impl Member {
    /// This process, before it has taken on any work.
    pub fn new(role: Role, host: &str, config_hash: &str) -> Self {
        Self {
            id: handoff_core::keys::random_id(),
            role,
            host: host.to_owned(),
            pid: std::process::id(),
            process_space: None,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            config_hash: config_hash.to_owned(),
            mirrored_hash: String::new(),
            active: false,
            pinned: None,
            shards: ShardSet::default(),
            routes: BTreeMap::new(),
            problems: Vec::new(),
            usage: OrgUsage::default(),
            latencies: BTreeMap::new(),
        }
    }
}

/// The running programs, as far as one of them knows. See [`MemberStore::update_roster`].
#[derive(Default)]
pub struct Roster(HashMap<String, Listed>);

struct Listed {
    member: Member,
    revision: u64,
    /// When that revision was first read.
    since: Instant,
}

impl Roster {
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.0.values().map(|listed| &listed.member)
    }
}

/// The edges and workers that are running.
///
/// A program is listed for [`LEASE`](crate::LEASE) after it last announced itself, so one that has
/// died stays in the list for that long. Being listed gives no right to anything: leases do that.
pub struct MemberStore {
    bucket: Bucket,
    leases: LeaseStore,
}

impl MemberStore {
    pub(crate) fn new(installation: &Installation) -> Self {
        Self {
            bucket: installation.bucket(LEASES),
            leases: LeaseStore::new(installation),
        }
    }

    /// Lists a program, or updates what it says of itself.
    pub async fn announce(&self, member: &Member) -> Result<()> {
        self.bucket.put(&key(&member.id), member).await
    }

    /// Takes a program off the list at once.
    pub async fn depart(&self, member: &Member) -> Result<()> {
        self.bucket.remove(&key(&member.id)).await
    }

    /// Adds to `roster` the programs that have started, and removes those that have gone.
    ///
    /// One that has lately announced itself is not read again. That makes this cheap enough for
    /// every worker to call several times a second.
    pub async fn update_roster(&self, Roster(roster): &mut Roster) -> Result<()> {
        let keys = self.bucket.keys(&key("*")).await?;
        roster.retain(|key, _| keys.contains(key));
        for key in keys {
            let known = roster.get(&key);
            if known.is_some_and(|known| known.since.elapsed() < scaled(LEASE) / 4) {
                continue;
            }
            let Entry { value, revision } = self.bucket.entry(&key).await?;
            match value {
                Some(_) if known.is_some_and(|known| known.revision == revision) => None,
                Some(member) => roster.insert(
                    key,
                    Listed {
                        member,
                        revision,
                        since: Instant::now(),
                    },
                ),
                None => roster.remove(&key),
            };
        }
        Ok(())
    }

    pub async fn list(&self, role: Role) -> Result<Vec<Member>> {
        let mut members = self.all().await?;
        members.retain(|member| member.role == role);
        Ok(members)
    }

    /// Names a worker that may still run an earlier generation of the route, if there is one.
    pub async fn lagging_worker(&self, route: &RouteRecord) -> Result<Option<String>> {
        let lags = |worker: &Member| {
            let running = worker.routes.get(&route.name);
            running.is_some_and(|running| running.generation < route.generation)
        };
        let workers = self.list(Role::Worker).await?;
        if let Some(Member { pid, host, .. }) = workers.iter().find(|worker| lags(worker)) {
            return Ok(Some(format!("worker {pid} on {host}")));
        }
        // A worker leaves the list before it has finished its deliveries.
        let is_unlisted = |id: &String| workers.iter().all(|worker| worker.id != *id);
        let has_unlisted = self.leases.session_owners().await?.iter().any(is_unlisted);
        Ok(has_unlisted.then(|| "a worker that is stopping".to_owned()))
    }

    /// Whether every running program has this [`Member::mirrored_hash`].
    pub async fn all_mirror(&self, hash: &str) -> Result<bool> {
        let members = self.all().await?;
        Ok(members.iter().all(|member| member.mirrored_hash == hash))
    }

    /// Whether every running program has the configuration with this hash.
    pub(crate) async fn all_have_config(&self, hash: &str) -> Result<bool> {
        let members = self.all().await?;
        Ok(members.iter().all(|member| member.config_hash == hash))
    }

    async fn all(&self) -> Result<Vec<Member>> {
        self.bucket.list(&key("*")).await
    }
}

fn key(id: &str) -> String {
    format!("member.{id}")
}
