//! A long-running program: its services, under one set of settings after another.

use std::sync::Arc;

use handoff_core::config::Config;
use handoff_journal::History;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::cli::{Common, Serving};
use crate::listen::{self, Probe};
use crate::nats_address::NatsAddress;
use crate::notify::NotificationSender;
use crate::own_server::OwnServer;
use crate::reload::{MakeServices, Reloader, Setup};
use crate::service::Service;
use crate::signals::{StopSignals, stop_when_stdout_closes};
use crate::{Exit, Result, storage_watch};

/// An edge, a worker or both, whose configuration has been checked.
pub struct Program<'a> {
    common: &'a Common,
    make_services: MakeServices<'a>,
    config: Arc<Config>,
    services: Vec<Service>,
}

impl<'a> Program<'a> {
    pub fn new(
        common: &'a Common,
        config: &Arc<Config>,
        make_services: MakeServices<'a>,
    ) -> Result<Self> {
        Ok(Self {
            common,
            make_services,
            config: config.clone(),
            services: make_services(config)?,
        })
    }

    /// Runs the services until a signal comes or one of them ends, and then waits for them all.
    pub async fn serve(
        self,
        nats: NatsAddress,
        serving: &Serving,
        own_server: Option<&OwnServer>,
    ) -> Result<()> {
        let stop = CancellationToken::new();
        tokio::spawn(StopSignals::listen()?.forward_to(stop.clone()));
        let probes: Vec<Probe> = self.services.iter().map(|_| Probe::default()).collect();
        let first = Setup {
            notifier: NotificationSender::new(&self.config, &probes)?,
            config: self.config,
            nats,
            services: self.services,
        };
        let health = &probes[0].health;
        let reloader = Reloader::new(self.common, self.make_services, &probes, health, &first)?;
        if let Some(address) = serving.listen {
            listen::listen(address, probes.clone()).await?;
        }
        tokio::select! {
            outcome = run_with_reloads(first, reloader, &probes, &stop) => outcome,
            never = storage_watch::watch(&probes, own_server) => match never {},
        }
    }
}

async fn run_with_reloads(
    mut setup: Setup,
    mut reloader: Reloader<'_>,
    probes: &[Probe],
    stop: &CancellationToken,
) -> Result<()> {
    loop {
        let end = stop.child_token();
        let next = async {
            let next = end.run_until_cancelled(reloader.next()).await?;
            tracing::info!("reloading: finishing what is in flight");
            end.cancel();
            Some(next)
        };
        setup = match tokio::join!(run(setup, probes, &end), next) {
            (outcome, _) if stop.is_cancelled() => return outcome,
            (_, Some(next)) => next,
            (Err(failure), None) => reloader.fall_back(failure)?,
            (Ok(()), None) => return Ok(()),
        };
    }
}

/// Runs one setup's services. When one ends, it cancels `end`.
async fn run(setup: Setup, probes: &[Probe], end: &CancellationToken) -> Result<()> {
    let Setup {
        config,
        nats,
        services,
        notifier,
    } = setup;
    if services.iter().any(Service::writes_to_stdout) {
        let watch = stop_when_stdout_closes(end.clone());
        tokio::spawn(end.clone().run_until_cancelled_owned(watch));
    }
    let all_ended = CancellationToken::new();
    let notifying = notifier.map(|notifier| tokio::spawn(notifier.run(all_ended.clone())));

    // Before any service can begin to make the stores.
    let history = match probes.iter().any(Probe::has_opened_journal) {
        true => History::Existed,
        false => nats.history(),
    };
    let mut running = JoinSet::new();
    for (service, probe) in services.into_iter().zip(probes) {
        let (config, nats) = (config.clone(), nats.clone());
        running.spawn(service.keep_running(config, nats, history, probe.clone(), end.clone()));
    }
    let mut outcome = Ok(());
    while let Some(ended) = running.join_next().await {
        end.cancel();
        let ended = ended.unwrap_or_else(|panic| Err(Exit::Failed(panic.to_string())));
        outcome = outcome.and(ended);
    }
    all_ended.cancel();
    if let Some(notifying) = notifying {
        drop(notifying.await);
    }
    outcome
}
