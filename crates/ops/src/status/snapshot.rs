//! What NATS says of an installation at one moment.

use std::collections::BTreeMap;

use handoff_core::config::Config;
use handoff_core::mirror::MirrorState;
use handoff_core::position::Position;
use handoff_core::shards::ShardSet;
use handoff_core::time::seconds_between;
use handoff_journal::{Journal, Member, Overview, Role};
use jiff::Timestamp;

use crate::Result;

pub struct Snapshot<'a> {
    pub config: &'a Config,
    pub overview: Overview,
    /// The active edge, the edges that stand by, and then the workers.
    pub members: Vec<Member>,
    /// By source. One that has never run has none.
    pub positions: BTreeMap<&'a str, Position>,
    /// By route, for the enabled mirrors.
    pub mirrors: BTreeMap<&'a str, MirrorState>,
    pub unowned_shards: ShardSet,
}

impl<'a> Snapshot<'a> {
    /// Reads what an overview does not have.
    pub async fn read(config: &'a Config, journal: &Journal, overview: Overview) -> Result<Self> {
        let mut members = journal.members().list(Role::Edge).await?;
        members.extend(journal.members().list(Role::Worker).await?);
        members.sort_by_key(|it| (it.role == Role::Worker, !it.active, it.host.clone(), it.pid));
        let mut positions = BTreeMap::new();
        for name in config.sources.keys() {
            if let Some((position, _)) = journal.sources().position(name).await? {
                positions.insert(&**name, position);
            }
        }
        let mut mirrors = BTreeMap::new();
        for (name, route) in config.enabled_routes() {
            if route.is_mirror() {
                mirrors.insert(&**name, journal.mirrors().get(name).await?);
            }
        }
        let unowned = (0..journal.shards()).filter(|shard| !overview.leased.contains(shard));
        let unowned_shards = ShardSet(unowned.collect());
        Ok(Self {
            config,
            overview,
            members,
            positions,
            mirrors,
            unowned_shards,
        })
    }

    pub fn has_active_edge(&self) -> bool {
        self.members
            .iter()
            .any(|member| member.role == Role::Edge && member.active)
    }

    /// Why the route's breaker is open, if it is open in any worker.
    pub fn breaker(&self, route: &str) -> Option<&String> {
        self.members
            .iter()
            .find_map(|member| member.routes.get(route)?.breaker.as_ref())
    }

    /// The seconds from `since` until the snapshot was taken.
    pub fn age(&self, since: Timestamp) -> f64 {
        seconds_between(since, self.overview.at)
    }
}
