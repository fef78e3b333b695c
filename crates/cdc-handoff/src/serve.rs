//! Keeps edges and workers running, through an absent or rebuilt NATS, until a signal says to stop.

use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use handoff_core::backoff::Backoff;
use handoff_core::config::{Config, Target};
use handoff_core::shards::ShardSet;
use handoff_edge::Edge;
use handoff_journal::{Connection, Health, Journal, Member, Role};
use handoff_worker::Worker;
use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::cli::Serving;
use crate::load::{self, NatsUrl};
use crate::notify::Messenger;
use crate::{Exit, Result, listen};

/// A server that starts beside us is not worth a warning yet.
const QUIET_START: Duration = Duration::from_secs(1);

pub enum Service {
    Edge(Edge),
    Worker(Worker),
}

/// What health checks can see of a service.
#[derive(Clone, Default)]
pub struct Vitals {
    pub health: Health,
    /// Set once the journal has been opened.
    pub connection: Arc<OnceLock<Connection>>,
}

impl Service {
    pub fn edge(config: &Arc<Config>) -> Result<Self> {
        Ok(Self::Edge(Edge::new(config.clone())?))
    }

    pub fn worker(config: &Arc<Config>, pinned: Option<ShardSet>) -> Result<Self> {
        Ok(Self::Worker(Worker::new(config, pinned)?))
    }

    async fn keep_running(
        self,
        config: Arc<Config>,
        nats: NatsUrl,
        vitals: Vitals,
        stop: CancellationToken,
    ) -> Result<()> {
        let (role, program) = match self {
            Self::Edge(_) => (Role::Edge, "handoff-edge"),
            Self::Worker(_) => (Role::Worker, "handoff-worker"),
        };
        let health = &vitals.health;
        crate::export::serve_vitals(role, health, &config.hash);
        let Some(connection) = persist(health, &stop, || nats.connect(&config, program)).await?
        else {
            return Ok(());
        };
        let open = || async {
            match role == Role::Worker && config.nats.names_a_user() {
                true => Journal::join(&connection, &config).await,
                false => Journal::open(&connection, &config).await,
            }
        };
        while let Some(journal) = persist(health, &stop, open).await? {
            vitals.connection.get_or_init(|| connection.clone());
            tracing::info!(
                "{program} {} is running on journal {}",
                env!("CARGO_PKG_VERSION"),
                config.name
            );
            let (member, run) = (
                Member::new(role, &load::host_name(), &config.hash),
                stop.child_token(),
            );
            let service = async {
                match &self {
                    Self::Edge(edge) => edge.run(&journal, member, health, &run).await,
                    Self::Worker(worker) => worker.run(&journal, member, health, &run).await,
                }
            };
            let watch = async {
                if run.run_until_cancelled(journal.replaced()).await.is_some() {
                    tracing::error!(
                        "a stream or bucket has been deleted or replaced; making the stores again"
                    );
                    run.cancel();
                }
            };
            tokio::join!(service, watch);
        }
        Ok(())
    }
}

/// Tries until it works, cannot work, or it is time to stop.
async fn persist<T, F>(
    health: &Health,
    stop: &CancellationToken,
    step: impl Fn() -> F,
) -> Result<Option<T>>
where
    F: Future<Output = handoff_journal::Result<T>>,
{
    let (mut pace, began) = (
        Backoff::new(Duration::from_millis(50), Duration::from_secs(2)),
        Instant::now(),
    );
    let reporter = health.reporter(handoff_journal::Component::program("nats"));
    while !stop.is_cancelled() {
        match stop.run_until_cancelled(step()).await.transpose() {
            Ok(done) => {
                done.iter().for_each(|_| reporter.clear());
                return Ok(done);
            }
            Err(error) if error.is_fatal() => return Err(error.into()),
            Err(error) if began.elapsed() > QUIET_START => reporter.raise(error),
            Err(_) => {}
        }
        stop.run_until_cancelled(tokio::time::sleep(pace.step()))
            .await;
    }
    Ok(None)
}

pub async fn serve(
    config: &Arc<Config>,
    services: Vec<Service>,
    nats: &NatsUrl,
    serving: &Serving,
) -> Result<()> {
    let stop = stop_on_signal()
        .map_err(|error| Exit::Failed(format!("cannot handle signals: {error}")))?;
    let prints = config
        .enabled_routes()
        .any(|(_, route)| matches!(route.to, Target::Stdout(_)));
    if prints
        && services
            .iter()
            .any(|service| matches!(service, Service::Worker(_)))
    {
        tokio::spawn(stop_with_reader(stop.clone()));
    }
    let vitals: Vec<Vitals> = services.iter().map(|_| Vitals::default()).collect();
    if let Some(address) = serving.listen {
        listen::listen(address, vitals.clone()).await?;
    }
    let (healths, all_ended) = (
        vitals
            .iter()
            .map(|service| service.health.clone())
            .collect(),
        CancellationToken::new(),
    );
    let messenger = Messenger::new(config)?
        .map(|messenger| tokio::spawn(messenger.run(healths, all_ended.clone())));
    let mut running = JoinSet::new();
    for (service, vitals) in services.into_iter().zip(vitals) {
        running.spawn(service.keep_running(config.clone(), nats.clone(), vitals, stop.clone()));
    }
    let mut outcome = Ok(());
    while let Some(ended) = running.join_next().await {
        stop.cancel();
        outcome = outcome.and(ended.unwrap_or_else(|crash| Err(Exit::Failed(crash.to_string()))));
    }
    all_ended.cancel();
    if let Some(messenger) = messenger {
        drop(messenger.await);
    }
    outcome
}

/// A pipe whose reader has gone, as `head` does, will never take another line. A file cannot be waited on.
async fn stop_with_reader(stop: CancellationToken) {
    if let Ok(stdout) = std::io::stdout()
        .as_fd()
        .try_clone_to_owned()
        .and_then(pipe::Sender::from_owned_fd_unchecked)
        && stdout.ready(Interest::ERROR).await.is_ok()
    {
        tracing::warn!("stdout has been closed; stopping");
        stop.cancel();
    }
}

fn stop_on_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let stop = CancellationToken::new();
    let stopping = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => if stopping.is_cancelled() {
                    std::process::exit(1);
                },
            }
            tracing::info!("finishing what is in flight; Ctrl-C stops at once");
            stopping.cancel();
        }
    });
    Ok(stop)
}
