//! Decides when a running program changes to new settings: at SIGHUP, or when a secret's file changes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use handoff_core::config::{Config, SecretFiles};
use handoff_core::timing::scaled;
use handoff_journal::{Component, Health, Journal, Reporter};
use tokio::signal::unix::{Signal, SignalKind};
use tokio::time::{Instant, timeout};

use crate::cli::Common;
use crate::data_dir::DataDir;
use crate::listen::Probe;
use crate::nats_address::NatsAddress;
use crate::notify::NotificationSender;
use crate::service::Service;
use crate::{Exit, Result, load, signals};

const LOOK_AT_FILES_EVERY: Duration = Duration::from_secs(1);
/// NATS may learn a new password later than we do.
const TRY_NATS_EVERY: Duration = Duration::from_secs(5);

/// Makes a program's services from a configuration.
pub type MakeServices<'a> = &'a dyn Fn(&Arc<Config>) -> Result<Vec<Service>>;

/// All that is made from one reading of the settings.
pub struct Setup {
    pub config: Arc<Config>,
    pub nats: NatsAddress,
    pub services: Vec<Service>,
    pub notifier: Option<NotificationSender>,
}

/// A configuration, and where NATS is under it.
#[derive(Clone)]
struct Settings {
    config: Arc<Config>,
    nats: NatsAddress,
}

impl Setup {
    fn settings(&self) -> Settings {
        Settings {
            config: self.config.clone(),
            nats: self.nats.clone(),
        }
    }
}

pub struct Reloader<'a> {
    common: &'a Common,
    make_services: MakeServices<'a>,
    probes: &'a [Probe],
    hangups: Signal,
    files: SecretFiles,
    current: Settings,
    /// What was in effect before, until the present settings have opened the journal.
    previous: Option<Settings>,
    /// Why the present settings were taken up.
    cause: Cause,
    /// Settings that are tried again, in turn, because NATS could not be used with them.
    waiting: VecDeque<(Cause, Arc<Config>)>,
    refused_file: Reporter,
    refused_secrets: Reporter,
}

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Hangup,
    Secrets,
}

/// Why new settings are not used.
enum Refusal {
    Invalid(Exit),
    /// It may pass by itself.
    NatsUnusable(Exit),
}

impl<'a> Reloader<'a> {
    /// From now on SIGHUP does not end the process.
    pub fn new(
        common: &'a Common,
        make_services: MakeServices<'a>,
        probes: &'a [Probe],
        health: &Health,
        first: &Setup,
    ) -> Result<Self> {
        let reporter = |part| health.reporter(Component::reload().part(part));
        Ok(Self {
            common,
            make_services,
            probes,
            hangups: signals::catch(SignalKind::hangup())?,
            files: SecretFiles::default(),
            current: first.settings(),
            previous: None,
            cause: Cause::Hangup,
            waiting: VecDeque::new(),
            refused_file: reporter("the file"),
            refused_secrets: reporter("secrets"),
        })
    }

    /// Waits until there are new settings that can be used.
    pub async fn next(&mut self) -> Setup {
        loop {
            let (cause, config) = self.wanted().await;
            self.waiting.retain(|(waiting, _)| *waiting != cause);
            let prepared = match &config {
                Ok(config) => self.prepare(config).await,
                Err(invalid) => Err(Refusal::Invalid(invalid.clone())),
            };
            match prepared {
                Ok(setup) => return self.accept(cause, setup),
                Err(Refusal::Invalid(why)) => self.reporter(cause).raise(why),
                Err(Refusal::NatsUnusable(why)) => {
                    self.reporter(cause).raise(why);
                    self.waiting.extend(config.map(|config| (cause, config)));
                }
            }
        }
    }

    /// After new settings have failed to open the journal, gives the earlier ones again.
    pub fn fall_back(&mut self, failure: Exit) -> Result<Setup> {
        let Some(previous) = self.previous.take() else {
            return Err(failure);
        };
        self.reporter(self.cause).raise(failure);
        self.current = previous.clone();
        self.setup(&previous.config, previous.nats)
    }

    /// Waits for a reason to reload, and gives the configuration to try.
    async fn wanted(&mut self) -> (Cause, Result<Arc<Config>>) {
        let next_try = Instant::now() + scaled(TRY_NATS_EVERY);
        loop {
            if timeout(scaled(LOOK_AT_FILES_EVERY), self.hangups.recv())
                .await
                .is_ok()
            {
                tracing::info!("reading {} again", self.common.config.display());
                return (Cause::Hangup, load::config(self.common));
            }
            if self.is_journal_open() {
                self.previous = None;
            }
            if let Some(path) = self.files.look() {
                tracing::info!("{} has changed", path.display());
                // An edit to the configuration waits for its SIGHUP.
                return (Cause::Secrets, Ok(self.current.config.clone()));
            }
            if Instant::now() >= next_try
                && let Some((cause, config)) = self.waiting.pop_front()
            {
                return (cause, Ok(config));
            }
        }
    }

    async fn prepare(&self, config: &Arc<Config>) -> Result<Setup, Refusal> {
        let nats = self.address(config).map_err(Refusal::Invalid)?;
        let setup = self.setup(config, nats).map_err(Refusal::Invalid)?;
        // A program that cannot reach its journal has nothing to lose, and new settings may be the cure.
        if self.is_journal_open() {
            let tried = async {
                let connection = setup.nats.connect(config, "handoff").await?;
                Journal::attach(&connection, config)
                    .await?
                    .check_shards(config)
            };
            tried.await.map_err(|error| match error.is_fatal() {
                true => Refusal::Invalid(error.into()),
                false => Refusal::NatsUnusable(error.into()),
            })?;
        }
        Ok(setup)
    }

    /// Where NATS is under `config`. Which stores are meant cannot change.
    fn address(&self, config: &Config) -> Result<NatsAddress> {
        let Settings {
            config: current,
            nats,
        } = &self.current;
        let needs_restart = |key| Exit::Usage(format!("a change of {key} needs a restart"));
        if config.name != current.name {
            return Err(needs_restart("name"));
        }
        match (&nats.data_dir, &config.nats.url) {
            (None, Some(_)) => load::nats_address(self.common, config),
            (Some(own), None) if own.path == DataDir::of(&self.common.config, config)?.path => {
                Ok(nats.clone())
            }
            (Some(_), None) => Err(needs_restart("nats.data_dir")),
            _ => Err(needs_restart("who runs the NATS server")),
        }
    }

    fn setup(&self, config: &Arc<Config>, nats: NatsAddress) -> Result<Setup> {
        Ok(Setup {
            config: config.clone(),
            nats,
            services: (self.make_services)(config)?,
            notifier: NotificationSender::new(config, self.probes)?,
        })
    }

    fn accept(&mut self, cause: Cause, setup: Setup) -> Setup {
        let replaced = std::mem::replace(&mut self.current, setup.settings());
        if self.is_journal_open() || self.previous.is_none() {
            self.previous = Some(replaced);
        }
        self.cause = cause;
        self.files = SecretFiles::default();
        self.waiting.retain(|(cause, _)| *cause == Cause::Hangup);
        self.refused_secrets.clear();
        self.reporter(cause).clear();
        setup
    }

    fn reporter(&self, cause: Cause) -> &Reporter {
        match cause {
            Cause::Hangup => &self.refused_file,
            Cause::Secrets => &self.refused_secrets,
        }
    }

    fn is_journal_open(&self) -> bool {
        self.probes.iter().all(Probe::is_journal_open)
    }
}
