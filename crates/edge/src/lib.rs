//! Capture: every source into the journal, by the one edge that holds the lease. It knows nothing
//! of targets.

mod capture;
mod error;
mod exclusions;
mod gauges;
mod janitor;
mod membership;
mod messages;
mod metrics;
mod polling;
mod source;
mod sources;

use std::sync::Arc;
use std::time::Duration;

use handoff_core::config::{Config, ConfigError, Name};
use handoff_core::failure::Failure;
use handoff_journal::{Component, Connection, Health, Journal, Lease, Member};
use handoff_salesforce::Org;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub use janitor::{Janitor, SweepError};

use capture::Capture;
use gauges::Gauges;
use metrics::SourceMetrics;
use source::{Context, Reachable, Source};

pub use sources::deletions_read_through;

const LOOK_AT_ROUTES_EVERY: Duration = Duration::from_secs(5);

/// The program that captures. Several may run: one holds the lease, and the others stand by.
pub struct Edge {
    config: Arc<Config>,
    org: Org,
    janitor: Janitor,
    gauges: Gauges,
    /// Every source in the configuration, enabled or not.
    sources: Vec<(Name, Arc<dyn Source>)>,
}

impl Edge {
    /// Resolves what an edge uses of the configuration. Connects to nothing.
    pub fn new(config: Arc<Config>) -> Result<Self, ConfigError> {
        let org = Org::configured(&config)?;
        let gauges = Gauges::new(&config, &org);
        let mut sources = Vec::new();
        for (name, settings) in &config.sources {
            let source = sources::build(name, settings, &config, &org)?;
            sources.push((name.clone(), source));
        }
        let janitor = Janitor::new(&config)?.with_sources(sources.clone());
        Ok(Self {
            config,
            org,
            janitor,
            gauges,
            sources,
        })
    }

    /// Asks each source to check itself, and gives its name with what it found or what is wrong.
    ///
    /// A source that cannot be tried is left out: a queue without a `connection`, and Salesforce
    /// sources when the login fails or leads to another org than the journal's.
    pub async fn check_sources(
        &self,
        connection: Option<&Connection>,
    ) -> Vec<(&str, Result<String, Failure>)> {
        let reachable = Reachable {
            config: &self.config,
            nats: connection,
            salesforce: self.is_org_usable(connection).await,
        };
        let mut findings = Vec::new();
        for (name, source) in &self.sources {
            if let Some(found) = source.check(reachable).await {
                findings.push((&**name, found));
            }
        }
        findings
    }

    /// Whether the login works, and the journal does not belong to another org.
    async fn is_org_usable(&self, connection: Option<&Connection>) -> bool {
        let Ok(id) = self.org.org_id().await else {
            return false;
        };
        let Some(connection) = connection else {
            return true;
        };
        let Ok(journal) = Journal::attach(connection, &self.config).await else {
            return true;
        };
        match journal.sources().pinned_org().await {
            Ok(pinned) => pinned.is_none_or(|pinned| pinned == id),
            Err(_) => false,
        }
    }

    /// Stands by, and captures whenever it holds the lease, until `stop`.
    pub async fn run(
        &self,
        journal: &Journal,
        member: Member,
        health: &Health,
        stop: &CancellationToken,
    ) {
        let (active, is_active) = watch::channel(false);
        let serve = async {
            loop {
                let waiting = membership::wait_for_lease(journal, &member.id, health);
                let Some(lease) = stop.run_until_cancelled(waiting).await else {
                    break;
                };
                tracing::info!("this edge is active");
                active.send_replace(true);
                self.run_active(journal, &lease, health, stop).await;
                active.send_replace(false);
                lease.release().await;
            }
        };
        tokio::select! {
            () = serve => {}
            () = membership::announce(journal, member.clone(), health, &self.org, is_active) => {}
        }
        if let Err(error) = journal.members().depart(&member).await {
            tracing::debug!("could not depart: {error}");
        }
    }

    /// Does all that the lease's holder does, until the lease is lost or `stop`.
    async fn run_active(
        &self,
        journal: &Journal,
        lease: &Lease,
        health: &Health,
        stop: &CancellationToken,
    ) {
        let end = stop.child_token();
        let (fill_sender, fill) = watch::channel(0.0);
        let mut captures = JoinSet::new();
        for (name, source) in &self.sources {
            let settings = &self.config.sources[name];
            if !settings.enabled {
                continue;
            }
            let context = Context {
                name: name.to_string(),
                settings: settings.value.clone(),
                config: self.config.clone(),
                journal: journal.clone(),
                health: health.clone(),
                metrics: SourceMetrics::new(name),
            };
            let capture = Capture {
                source: source.clone(),
                context: Arc::new(context),
                lease: lease.clone(),
                fill: fill.clone(),
            };
            captures.spawn(capture.run(end.clone()));
        }
        let has_topics = self
            .config
            .enabled_sources()
            .any(|(_, source)| source.topic().is_some());
        tokio::select! {
            () = end.cancelled() => {}
            () = lease.lost() => tracing::warn!("this edge has lost its lease, and stands by"),
            () = self.janitor.run(journal, health, fill_sender) => {}
            () = self.follow_rollouts(journal, health) => {}
            () = self.gauges.run(journal, health) => {}
            () = sources::watch_deliveries(&self.org, health), if has_topics => {}
            // Only a panic ends a capture early. Passing it on keeps a source from stopping unseen.
            Some(Err(crash)) = captures.join_next() => std::panic::resume_unwind(crash.into_panic()),
        }
        end.cancel();
        captures.join_all().await;
    }

    /// Takes from routes the sources that the file no longer gives them, and notes their new
    /// filters, once every running program has that file.
    async fn follow_rollouts(&self, journal: &Journal, health: &Health) {
        let reporter = health.reporter(Component::program("routes"));
        let routes = journal.routes();
        let filters = handoff_journal::RouteStore::filter_hashes(&self.config);
        loop {
            sleep(LOOK_AT_ROUTES_EVERY).await;
            let noted = routes.note_filters(&self.config, &filters).await;
            match noted.and(routes.drop_sources(&self.config).await) {
                Ok(()) => reporter.clear(),
                Err(error) => reporter.raise(error),
            }
        }
    }
}
