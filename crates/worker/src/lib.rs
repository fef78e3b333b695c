//! Handoff's delivery: the journal to targets, and the hospital's work. It never knows Pub/Sub.

mod batch;
mod gate;
mod lane;
mod metrics;
mod ownership;
mod pipeline;
mod preview;
mod route;
mod stages;
mod targets;

use std::sync::Arc;

use handoff_core::config::{Config, ConfigError};
use handoff_core::shards::ShardSet;
use handoff_journal::{Health, Journal, Member};
use handoff_salesforce::Org;
use tokio_util::sync::CancellationToken;

pub use preview::Preview;
pub use stages::Scope;

use ownership::Owner;
use route::Route;
use stages::lookup::Lookups;

pub struct Worker {
    org: Org,
    routes: Vec<Arc<Route>>,
    pinned: Option<ShardSet>,
    announced: tokio::sync::watch::Sender<Option<Member>>,
}

impl Worker {
    /// Resolves and checks all that a worker uses. Connects to nothing.
    pub fn new(config: &Arc<Config>, pinned: Option<ShardSet>) -> Result<Self, ConfigError> {
        let shards = config.journal.shards;
        if let Some(shard) = pinned.as_ref().and_then(|pinned| pinned.beyond(shards)) {
            return Err(config.journal.error(format!(
                "--shards names {shard}, but the shards are 0-{}",
                shards - 1
            )));
        }
        let org = Org::configured(config)?;
        org.serve_api_usage("worker");
        for route in config.routes.values().filter(|route| !route.enabled) {
            Preview::new(route)?;
        }
        let lookups = Arc::new(Lookups::new(config, &org)?);
        let routes = config
            .enabled_routes()
            .map(|(name, route)| Route::new(config, name, route, &org, &lookups).map(Arc::new));
        Ok(Self {
            routes: routes.collect::<Result<_, _>>()?,
            org,
            pinned,
            announced: metrics::gauges(config),
        })
    }

    /// Tries each route's target that can be tried without changing anything.
    pub async fn check_targets(&self) -> Vec<(&str, Result<String, String>)> {
        let checks = self.routes.iter().map(async |route| {
            Some((
                route.name.as_str(),
                route.target.check().await?.map_err(|failure| failure.error),
            ))
        });
        futures_util::future::join_all(checks)
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    /// Takes its share of the shards and delivers. On `stop` it finishes what is in flight and lets them go.
    pub async fn run(
        &self,
        journal: &Journal,
        member: Member,
        health: &Health,
        stop: &CancellationToken,
    ) {
        Owner::new(
            self,
            journal,
            Member {
                pinned: self.pinned.clone(),
                ..member
            },
            health,
        )
        .run(stop)
        .await;
    }
}
