//! `handoff status`: the whole installation, from NATS alone.
//!
//! A [`Watcher`] reads a `Snapshot`. The modules `sources`, `routes`, `storage` and `programs` each
//! turn their part of it into figures and problems.

mod finding;
mod losses;
mod mirrors;
mod programs;
mod rates;
mod routes;
mod server;
mod snapshot;
mod sources;
mod storage;
mod usage;

use handoff_core::config::Config;
use handoff_core::shards::ShardSet;
use handoff_core::usage::OrgUsage;
use handoff_journal::{Census, Journal, Member};
use jiff::Timestamp;
use serde::Serialize;

pub use finding::{Finding, FindingKind};
pub use mirrors::MirrorStatus;
pub use routes::{RouteState, RouteStatus};
pub use sources::{SourceState, SourceStatus};
pub use storage::Store;

use crate::Result;
use rates::Rates;
use snapshot::Snapshot;

/// Whether the installation is keeping up, and what is wrong with it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub name: String,
    #[serde(with = "handoff_core::time")]
    pub at: Timestamp,
    /// The hash of the file that this program read.
    pub config_hash: String,
    /// The id of the org that the journal belongs to.
    pub org: Option<String>,
    /// The org's API calls and event deliveries of the last 24 hours.
    pub usage: OrgUsage,
    /// The gravest first.
    pub problems: Vec<Finding>,
    /// What is not wrong, but could be better.
    pub suggestions: Vec<Finding>,
    pub sources: Vec<SourceStatus>,
    pub routes: Vec<RouteStatus>,
    pub mirrors: Vec<MirrorStatus>,
    /// How long the rates were measured over.
    pub rate_seconds: f64,
    /// The running edges, and then the running workers.
    pub members: Vec<Member>,
    pub unowned_shards: ShardSet,
    /// The journal first.
    pub stores: Vec<Store>,
}

/// Reads the status again and again. It remembers earlier readings, to measure rates from them and
/// to read only the cases that have changed.
pub struct Watcher<'a> {
    config: &'a Config,
    journal: &'a Journal,
    census: Census,
    rates: Rates,
}

impl<'a> Watcher<'a> {
    pub fn new(config: &'a Config, journal: &'a Journal) -> Self {
        Self {
            config,
            journal,
            census: Census::default(),
            rates: Rates::default(),
        }
    }

    /// The first call takes a second, because a rate needs two readings.
    pub async fn read(&mut self) -> Result<Status> {
        let config = self.config;
        let journal = self.journal;
        if self.rates.is_empty() {
            self.rates.add(&journal.overview(&mut self.census).await?);
            tokio::time::sleep(rates::SHORTEST_SPAN).await;
        }
        let overview = journal.overview(&mut self.census).await?;
        self.rates.add(&overview);
        let snapshot = Snapshot::read(config, journal, overview).await?;
        let mut sources = Vec::new();
        for (name, source) in &config.sources {
            let rate = self.rates.of_source(journal, name).await?;
            sources.push(sources::status(&snapshot, name, source, rate));
        }
        let routes = routes::statuses(&snapshot, &self.rates);
        let mut status = Status {
            name: config.name.to_string(),
            at: snapshot.overview.at,
            config_hash: config.hash.clone(),
            org: journal.sources().pinned_org().await?,
            usage: usage::latest(&snapshot.members),
            problems: problems(&snapshot),
            suggestions: routes::limited_by_round_trips(config, &routes),
            sources,
            routes,
            mirrors: mirrors::statuses(&snapshot),
            rate_seconds: self.rates.span(),
            stores: storage::stores(&snapshot.overview),
            members: snapshot.members,
            unowned_shards: snapshot.unowned_shards,
        };
        if let Some(finding) = server::diagnose(&status, journal).await {
            status.blame_storage(finding);
        }
        Ok(status)
    }
}

/// What threatens data comes first, then what stops delivery, then the rest.
fn problems(snapshot: &Snapshot) -> Vec<Finding> {
    let mut all = losses::undismissed(snapshot);
    all.extend(sources::old_checkpoints(snapshot));
    all.extend(programs::no_edge(snapshot));
    all.extend(programs::unowned_shards(snapshot));
    all.extend(storage::journal_filling(&snapshot.overview));
    all.extend(storage::stores_filling(snapshot));
    all.extend(programs::stuck(&snapshot.members, snapshot.overview.at));
    all.extend(sources::silent(snapshot));
    all.extend(usage::running_out(snapshot));
    all.extend(routes::held_up(snapshot));
    all.extend(routes::not_started(snapshot));
    all.extend(snapshot.overview.routes.iter().flat_map(routes::open_cases));
    all.extend(mirrors::findings(snapshot));
    all.extend(programs::config_differs(snapshot));
    all.extend(programs::versions_differ(&snapshot.members));
    all.extend(sources::unreported_deletes(snapshot));
    all
}
