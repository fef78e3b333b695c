//! Stores the services' notifications in NATS, and sends them on at a pace that people can read.

use std::sync::Mutex;
use std::time::Duration;

use handoff_core::config::Config;
use handoff_core::lock;
use handoff_core::notification::Digest;
use handoff_http::Notifier;
use handoff_journal::{Component, Outbox, Reporter};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::listen::Probe;

/// Failures come in bursts, and the first message should know of more than the first.
const GATHER: Duration = Duration::from_secs(2);
const AFTER_FAILURE: Duration = Duration::from_secs(10);
/// A flood of failures must not become a flood of writes.
const BETWEEN_WRITES: Duration = Duration::from_millis(100);

/// Sends one digest of notifications at a time, at most once in `every`.
pub struct NotificationSender {
    notifier: Notifier,
    every: Duration,
    installation: String,
    probes: Vec<Probe>,
    /// What NATS could not take. It is sent from here.
    unstored: Mutex<Digest>,
}

impl NotificationSender {
    /// `None` if the file has no `notify` section.
    pub fn new(config: &Config, probes: &[Probe]) -> Result<Option<Self>> {
        let Some(settings) = &config.notify else {
            return Ok(None);
        };
        Ok(Some(Self {
            notifier: Notifier::new(settings, config)?,
            every: settings.every.0,
            installation: config.name.to_string(),
            probes: probes.to_vec(),
            unstored: Mutex::default(),
        }))
    }

    /// What is left when `stop` comes gets one last try.
    pub async fn run(self, stop: CancellationToken) {
        let Some(first) = self.probes.first() else {
            return;
        };
        let reporter = first.health.reporter(Component::program("notify"));
        let storing = self
            .probes
            .iter()
            .map(|probe| self.keep_storing(probe, &stop));
        let sending = async {
            let mut pause = GATHER.min(self.every);
            while stop.run_until_cancelled(sleep(pause)).await.is_some() {
                pause = self.send(&reporter).await;
            }
        };
        tokio::join!(futures_util::future::join_all(storing), sending);
        self.send(&reporter).await;
    }

    /// `None` while NATS cannot be reached.
    fn outbox(&self) -> Option<Outbox> {
        let mut connections = self.probes.iter().filter_map(Probe::connection);
        let connection = connections.find(|connection| connection.is_connected())?;
        Some(Outbox::new(&connection, &self.installation))
    }

    async fn keep_storing(&self, probe: &Probe, stop: &CancellationToken) {
        loop {
            let is_last = stop
                .run_until_cancelled(probe.health.notified())
                .await
                .is_none();
            self.store(probe.health.take_notifications()).await;
            if is_last {
                return;
            }
            stop.run_until_cancelled(sleep(BETWEEN_WRITES)).await;
        }
    }

    async fn store(&self, digest: Digest) {
        let is_stored = match self.outbox() {
            Some(outbox) if !digest.is_empty() => outbox.add(&digest).await.is_ok(),
            _ => false,
        };
        if !is_stored {
            lock(&self.unstored).absorb(digest);
        }
    }

    /// Returns how long to wait before the next message.
    async fn send(&self, reporter: &Reporter) -> Duration {
        let mut outbox = self.outbox();
        let mut digest = match &outbox {
            Some(outbox) => outbox.claim().await.unwrap_or_default(),
            None => Digest::default(),
        };
        outbox.take_if(|_| digest.is_empty());
        let unstored = std::mem::take(&mut *lock(&self.unstored));
        digest.absorb(unstored.clone());
        if digest.is_empty() {
            reporter.clear();
            return GATHER.min(self.every);
        }
        let sent = self.notifier.send(&digest).await;
        if let Some(outbox) = outbox
            && let Err(error) = outbox.release(sent.is_ok()).await
        {
            tracing::debug!("a notification may be sent twice: {error}");
        }
        match sent {
            Ok(()) => {
                reporter.clear();
                self.every
            }
            Err(failure) => {
                self.store(unstored).await;
                reporter.raise(&failure.error);
                failure.retry_after.unwrap_or(AFTER_FAILURE.min(self.every))
            }
        }
    }
}
