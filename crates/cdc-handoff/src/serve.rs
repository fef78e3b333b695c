//! Keeps edges and workers running, through an absent or rebuilt NATS, until it is time to stop.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use handoff_core::backoff::Backoff;
use handoff_core::config::Config;
use handoff_core::notification::{Kind, Notification};
use handoff_core::shards::ShardSet;
use handoff_edge::Edge;
use handoff_journal::{Component, Error, Health, History, Journal, Member, Role};
use handoff_worker::Worker;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::cli::Serving;
use crate::listen::{self, Probe};
use crate::nats_address::NatsAddress;
use crate::notify::NotificationSender;
use crate::own_server::OwnServer;
use crate::signals::{StopSignals, stop_when_stdout_closes};
use crate::{Exit, Result, export, load, predecessors, storage_watch};

/// NATS may be starting beside us, so failures are not reported for this long.
const QUIET_START: Duration = Duration::from_secs(1);

/// What a long-running program runs. `handoff run` has one of each.
pub enum Service {
    Edge(Edge),
    Worker(Worker),
}

/// Runs the services until a signal comes or one of them ends, and then waits for them all.
pub async fn serve(
    config: &Arc<Config>,
    services: Vec<Service>,
    nats: &NatsAddress,
    serving: &Serving,
    own_server: Option<&OwnServer>,
) -> Result<()> {
    let stop = CancellationToken::new();
    tokio::spawn(StopSignals::listen()?.forward_to(stop.clone()));
    if services.iter().any(Service::writes_to_stdout) {
        tokio::spawn(stop_when_stdout_closes(stop.clone()));
    }
    let probes: Vec<Probe> = services.iter().map(|_| Probe::default()).collect();
    if let Some(address) = serving.listen {
        listen::listen(address, probes.clone()).await?;
    }

    let all_ended = CancellationToken::new();
    let sender = NotificationSender::new(config, &probes)?;
    let notifying = sender.map(|sender| tokio::spawn(sender.run(all_ended.clone())));

    // Before any service can begin to make the stores.
    let history = nats.history();
    let mut running = JoinSet::new();
    for (service, probe) in services.into_iter().zip(probes.clone()) {
        let (config, nats) = (config.clone(), nats.clone());
        running.spawn(service.keep_running(config, nats, history, probe, stop.clone()));
    }
    let mut outcome = Ok(());
    let join_all = async {
        while let Some(ended) = running.join_next().await {
            stop.cancel();
            let ended = ended.unwrap_or_else(|panic| Err(Exit::Failed(panic.to_string())));
            outcome = outcome.and(ended);
        }
        outcome
    };
    let outcome = tokio::select! {
        outcome = join_all => outcome,
        never = storage_watch::watch(&probes, own_server) => match never {},
    };
    all_ended.cancel();
    if let Some(notifying) = notifying {
        drop(notifying.await);
    }
    outcome
}

impl Service {
    pub fn edge(config: &Arc<Config>) -> Result<Self> {
        Ok(Self::Edge(Edge::new(config.clone())?))
    }

    pub fn worker(config: &Arc<Config>, pinned: Option<ShardSet>) -> Result<Self> {
        Ok(Self::Worker(Worker::new(config, pinned)?))
    }

    fn writes_to_stdout(&self) -> bool {
        matches!(self, Self::Worker(worker) if worker.writes_to_stdout())
    }

    /// Connects, opens the journal and runs. If the journal is replaced, it opens it and runs
    /// again.
    async fn keep_running(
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
        export::register_gauges(role, health, &config.hash);
        let connect = || nats.connect(&config, program);
        let Some(connection) = retry(health, &stop, connect).await? else {
            return Ok(());
        };
        probe.connection.get_or_init(|| connection.clone());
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
            probe.is_journal_open.store(true, Ordering::Relaxed);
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
            probe.is_journal_open.store(false, Ordering::Relaxed);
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
