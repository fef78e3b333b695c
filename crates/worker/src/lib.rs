//! Handoff's delivery: from the journal to targets, and the hospital's retries.
//!
//! Calls go one way: `ownership` → `lane` → `pipeline` → `stages` and `targets`.

mod attempt;
mod batch;
mod breaker;
mod field_check;
mod hindsight;
mod holds;
mod lane;
mod metrics;
mod ownership;
mod pipeline;
mod preview;
mod route;
mod scope;
mod shard;
mod stages;
mod targets;

use std::sync::Arc;

use futures_util::future::join_all;
use handoff_core::config::{Config, ConfigError};
use handoff_core::failure::Failure;
use handoff_core::shards::ShardSet;
use handoff_core::telemetry::GaugeSet;
use handoff_journal::{Health, Journal, Member};
use handoff_salesforce::Org;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use hindsight::Hindsight;
pub use preview::{Preview, ShownRequest};
pub use scope::Scope;
pub use targets::{Description, Payload, Verifier, VerifyOptions, describe};

use ownership::Owner;
use route::Route;
use stages::lookup::Lookups;
use stages::refetch::Refetcher;

/// Delivers every enabled route's events, on its share of the shards.
pub struct Worker {
    org: Org,
    routes: Vec<Arc<Route>>,
    lookups: Arc<Lookups>,
    /// The only shards that it may own, if it was started with `--shards`.
    pinned: Option<ShardSet>,
    /// What it last announced of itself, which its gauges show.
    announced: watch::Sender<Option<Member>>,
    _gauges: GaugeSet,
}

impl Worker {
    /// Resolves and checks all that a worker uses. Connects to nothing.
    pub fn new(config: &Arc<Config>, pinned: Option<ShardSet>) -> Result<Self, ConfigError> {
        let shards = config.journal.shards;
        if let Some(shard) = pinned.as_ref().and_then(|pinned| pinned.beyond(shards)) {
            let last = shards - 1;
            return Err(config.journal.error(format!(
                "--shards names {shard}, but the shards are 0-{last}"
            )));
        }
        let org = Org::configured(config)?;
        let gauges = GaugeSet::default();
        org.serve_usage("worker", &gauges);
        // A disabled route's jq is checked too, but its variables need not be set.
        for route in config.routes.values().filter(|route| !route.enabled) {
            Preview::new(route)?;
        }
        let lookups = Arc::new(Lookups::new(config, &org)?);
        let refetcher = Arc::new(Refetcher::new(config, &org));
        let mut routes = Vec::new();
        for (name, route) in config.enabled_routes() {
            let context = targets::Context {
                config,
                name,
                route,
                org: &org,
            };
            routes.push(Arc::new(Route::new(&context, &lookups, &refetcher)?));
        }
        Ok(Self {
            routes,
            lookups,
            org,
            pinned,
            announced: metrics::serve_announcements(config, &gauges),
            _gauges: gauges,
        })
    }

    /// What each route's target found when it tried itself. `None` is for a target that cannot be
    /// tried without sending something.
    pub async fn check_targets(&self) -> Vec<(&str, Option<Result<String, Failure>>)> {
        let checks = self
            .routes
            .iter()
            .map(async |route| (route.name.as_str(), route.pipeline.check_target().await));
        join_all(checks).await
    }

    pub async fn check_lookups(&self) -> Vec<(&str, Result<String, Failure>)> {
        self.lookups.check().await
    }

    /// For each route that names fields, whether its events have them.
    pub async fn check_fields(&self) -> Vec<(&str, Result<String, Failure>)> {
        let checks = self.routes.iter().map(async |route| {
            let found = field_check::check(&route.config, &self.org, &route.settings).await;
            Some((route.name.as_str(), found.transpose()?))
        });
        join_all(checks).await.into_iter().flatten().collect()
    }

    /// Whether some route prints its events.
    pub fn writes_to_stdout(&self) -> bool {
        self.routes
            .iter()
            .any(|route| describe(&route.settings).writes_to_stdout)
    }

    /// Takes its share of the shards and delivers. On `stop` it finishes what is in flight, and
    /// gives the shards up.
    pub async fn run(
        &self,
        journal: &Journal,
        member: Member,
        health: &Health,
        stop: &CancellationToken,
    ) {
        let member = Member {
            pinned: self.pinned.clone(),
            ..member
        };
        Owner::new(self, journal, member, health).run(stop).await;
    }
}
