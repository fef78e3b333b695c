//! Capture: every source into the journal, by the one edge that holds the lease. It knows nothing of targets.

mod archive;
mod capture;
mod changes;
mod gauges;
mod janitor;
mod kinds;
mod messages;
mod metrics;
mod poll;
mod queue;
mod source;

use std::sync::Arc;
use std::time::Duration;

use handoff_core::config::{Config, ConfigError, Origin};
use handoff_core::failure::Failure;
use handoff_journal::{Connection, Health, Journal, Lease, Member};
use handoff_salesforce::Org;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use janitor::Janitor;

use capture::Capture;
use gauges::Gauges;
use kinds::Kit;
use metrics::SourceMetrics;
use source::Context;

const ANNOUNCE_EVERY: Duration = Duration::from_secs(1);
const LOOK_AT_ROUTES_EVERY: Duration = Duration::from_secs(5);
const ASK_FOR_LEASE_EVERY: Duration = Duration::from_millis(500);

pub struct Edge {
    config: Arc<Config>,
    org: Org,
    janitor: Janitor,
    gauges: Gauges,
    /// One for each source, in their order.
    kits: Vec<Arc<Kit>>,
}

impl Edge {
    /// Resolves what an edge uses of the configuration. Connects to nothing.
    pub fn new(config: Arc<Config>) -> Result<Self, ConfigError> {
        let org = Org::configured(&config)?;
        org.serve_api_usage("edge");
        let kits = config
            .sources
            .iter()
            .map(|(name, source)| Kit::new(&config, name, source).map(Arc::new));
        Ok(Self {
            janitor: Janitor::new(&config)?,
            gauges: Gauges::new(&config),
            kits: kits.collect::<Result<_, _>>()?,
            config,
            org,
        })
    }

    /// Reads the first page of each polled API, for changes from now on.
    pub async fn check_apis(&self) -> Vec<(&str, Result<String, String>)> {
        let mut findings = Vec::new();
        for (name, kit) in self.config.sources.keys().zip(&self.kits) {
            if let Some(api) = &kit.api {
                findings.push((&**name, api.check().await.map_err(|failure| failure.error)));
            }
        }
        findings
    }

    /// Asks each source to check itself, and gives its name with what it found or what is wrong.
    ///
    /// A source that cannot be tried is left out: a queue without a `connection`, and Salesforce
    /// sources when the login fails or leads to another org than the journal's.
    pub async fn check_sources(
        &self,
        connection: Option<&Connection>,
    ) -> Vec<(&str, Result<String, Failure>)> {
        let org = self.usable_org(connection).await;
        let mut findings = Vec::new();
        for ((name, source), kit) in self.config.sources.iter().zip(&self.kits) {
            let found = match &source.origin {
                Origin::Changes(_) | Origin::PlatformEvents(_) | Origin::Object(_) => {
                    let Some(org) = org else { continue };
                    changes::check::check(org, source).await
                }
                Origin::Queue(settings) => {
                    let Some(connection) = connection.filter(|_| source.enabled) else {
                        continue;
                    };
                    queue::check(connection, settings).await
                }
                Origin::Http(_) => {
                    let Some(api) = &kit.api else { continue };
                    api.check().await
                }
            };
            findings.push((&**name, found));
        }
        findings
    }

    /// The org, if the login works and the journal does not belong to another.
    async fn usable_org(&self, connection: Option<&Connection>) -> Option<&Org> {
        let id = self.org.org_id().await.ok()?;
        if let Some(connection) = connection
            && let Ok(journal) = Journal::attach(connection, &self.config).await
            && let Some(pinned) = journal.sources().pinned_org().await.ok()?
            && pinned != id
        {
            return None;
        }
        Some(&self.org)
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
            while let Some(lease) = stop
                .run_until_cancelled(stand_by(journal, &member.id, health))
                .await
            {
                tracing::info!("this edge is active");
                active.send_replace(true);
                self.capture(journal, &lease, health, stop).await;
                active.send_replace(false);
                lease.release().await;
            }
        };
        tokio::select! {
            () = serve => {}
            () = announce(journal, member.clone(), health, is_active) => {}
        }
        if let Err(error) = journal.members().depart(&member).await {
            tracing::debug!("could not depart: {error}");
        }
    }

    async fn capture(
        &self,
        journal: &Journal,
        lease: &Lease,
        health: &Health,
        stop: &CancellationToken,
    ) {
        let (end, (fill, fullness)) = (stop.child_token(), watch::channel(0.0));
        let mut captures = JoinSet::new();
        for ((name, source), kit) in self
            .config
            .sources
            .iter()
            .zip(&self.kits)
            .filter(|((_, source), _)| source.enabled)
        {
            let context = Arc::new(Context {
                name: name.to_string(),
                source: source.value.clone(),
                config: self.config.clone(),
                kit: kit.clone(),
                org: self.org.clone(),
                journal: journal.clone(),
                health: health.clone(),
                metrics: SourceMetrics::new(name),
            });
            let capture = Capture {
                context,
                lease: lease.clone(),
                health: health.clone(),
                fill: fullness.clone(),
            };
            captures.spawn(capture.run(end.clone()));
        }
        tokio::select! {
            () = end.cancelled() => {}
            () = lease.lost() => tracing::warn!("this edge has lost its lease, and stands by"),
            () = self.janitor.run(journal, health, fill) => {}
            () = follow_rollouts(journal, &self.config, health) => {}
            () = self.gauges.run(journal, health) => {}
            // A capture ends unasked only by a panic, and a source must not stay stopped unseen.
            Some(Err(crash)) = captures.join_next() => std::panic::resume_unwind(crash.into_panic()),
        }
        end.cancel();
        captures.join_all().await;
    }
}

async fn follow_rollouts(journal: &Journal, config: &Config, health: &Health) {
    let notice = health.reporter(handoff_journal::Component::program("routes"));
    loop {
        sleep(LOOK_AT_ROUTES_EVERY).await;
        match journal.routes().drop_sources(config).await {
            Ok(()) => notice.clear(),
            Err(error) => notice.raise(error),
        }
    }
}

async fn stand_by(journal: &Journal, id: &str, health: &Health) -> Lease {
    let (notice, mut has_said) = (
        health.reporter(handoff_journal::Component::program("edge lease")),
        false,
    );
    loop {
        match journal.leases().acquire_edge(id).await {
            Ok(Some(lease)) => return lease,
            Ok(None) => {
                notice.clear();
                if !std::mem::replace(&mut has_said, true) {
                    tracing::info!("another edge holds the lease; standing by");
                }
            }
            Err(error) => notice.raise(error),
        }
        sleep(ASK_FOR_LEASE_EVERY).await;
    }
}

async fn announce(
    journal: &Journal,
    mut member: Member,
    health: &Health,
    mut active: watch::Receiver<bool>,
) {
    loop {
        (member.active, member.problems) = (*active.borrow_and_update(), health.problems());
        if let Err(error) = journal.members().announce(&member).await {
            tracing::debug!("could not announce this edge: {error}");
        }
        drop(timeout(ANNOUNCE_EVERY, active.changed()).await);
    }
}
