//! Keeps an edge or a worker running, through an absent or rebuilt NATS, until it is time to stop.

use std::sync::Arc;
use std::time::Duration;

use handoff_core::backoff::Backoff;
use handoff_core::config::Config;
use handoff_core::notification::{Kind, Notification};
use handoff_core::shards::ShardSet;
use handoff_edge::Edge;
use handoff_journal::{Component, Error, Health, History, Journal, Member, Role};
use handoff_worker::Worker;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::listen::Probe;
use crate::nats_address::NatsAddress;
use crate::{Result, export, load, predecessors};

/// NATS may be starting beside us, so failures are not reported for this long.
const QUIET_START: Duration = Duration::from_secs(1);

/// What a long-running program runs. `handoff run` has one of each.
pub enum Service {
    Edge(Edge),
    Worker(Worker),
}

impl Service {
    pub fn edge(config: &Arc<Config>) -> Result<Self> {
        Ok(Self::Edge(Edge::new(config.clone())?))
    }

    pub fn worker(config: &Arc<Config>, pinned: Option<ShardSet>) -> Result<Self> {
        Ok(Self::Worker(Worker::new(config, pinned)?))
    }

    pub fn writes_to_stdout(&self) -> bool {
        matches!(self, Self::Worker(worker) if worker.writes_to_stdout())
    }

    /// Connects, opens the journal and runs. If the journal is replaced, it opens it and runs
    /// again.
    pub async fn keep_running(
        self,
        config: Arc<Config>,
        nats: NatsAddress,
        mut history: History,
        probe: Probe,
        stop: CancellationToken,
    ) -> Result<()> {
        let (role, program) = match self {
            Self::Edge(_) => (Role::Edge, "handoff-edge"),
            Self::Worker(_) => (Role::Worker, "handoff-worker"),
        };
        let health = &probe.health;
        let _gauges = export::gauges(role, health, &config.hash);
        let connect = || nats.connect(&config, program);
        let Some(connection) = retry(health, &stop, connect).await? else {
            return Ok(());
        };
        probe.set_connection(&connection);
        let (connection, config) = (&connection, &config);
        let open = |history| async move {
            Journal::refuse_gone(connection, config, history).await?;
            // A worker's own NATS user may not create streams, so it waits for an edge to do that.
            if role == Role::Worker && config.nats.names_a_user() {
                Journal::join(connection, config).await
            } else {
                Journal::open(connection, config).await
            }
        };
        while let Some(journal) = retry(health, &stop, || open(history)).await? {
            history = History::Existed;
            probe.set_journal_open(true);
            let version = env!("CARGO_PKG_VERSION");
            tracing::info!("{program} {version} is running on journal {}", config.name);
            let member = Member {
                mirrored_hash: config.mirrored_hash(),
                process_space: predecessors::process_space(),
                ..Member::new(role, &load::host_name(), &config.hash)
            };
            if let Err(error) = predecessors::take_over_from_dead(&journal, &member).await {
                tracing::debug!("old leases are left to run out: {error}");
            }
            self.run_on(&journal, member, health, stop.child_token())
                .await;
            probe.set_journal_open(false);
        }
        Ok(())
    }

    /// Runs until `stop`, or until one of the journal's stores is deleted or replaced.
    async fn run_on(
        &self,
        journal: &Journal,
        member: Member,
        health: &Health,
        stop: CancellationToken,
    ) {
        let service = async {
            match self {
                Self::Edge(edge) => edge.run(journal, member, health, &stop).await,
                Self::Worker(worker) => worker.run(journal, member, health, &stop).await,
            }
        };
        let watch = async {
            if stop.run_until_cancelled(journal.replaced()).await.is_some() {
                tracing::error!("a stream or bucket has been deleted or replaced");
                stop.cancel();
            }
        };
        tokio::join!(service, watch);
    }
}

/// Tries until it works or fails for good. Returns `None` if `stop` comes first.
async fn retry<T, F>(
    health: &Health,
    stop: &CancellationToken,
    attempt: impl Fn() -> F,
) -> Result<Option<T>>
where
    F: Future<Output = handoff_journal::Result<T>>,
{
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
    let began = Instant::now();
    let reporter = health.reporter(Component::program("nats"));
    let mut has_notified = false;
    while let Some(result) = stop.run_until_cancelled(attempt()).await {
        if let Err(gone @ Error::Gone(_)) = &result
            && !has_notified
        {
            health.notify(Notification::new(
                Kind::NotStoring,
                "NATS",
                &gone.to_string(),
            ));
            has_notified = true;
        }
        match result {
            Ok(value) => {
                reporter.clear();
                return Ok(Some(value));
            }
            Err(error) if error.is_fatal() => return Err(error.into()),
            Err(error) if began.elapsed() > QUIET_START => reporter.raise(error),
            Err(_) => {}
        }
        stop.run_until_cancelled(sleep(backoff.step())).await;
    }
    Ok(None)
}
