//! Gathers the services' notifications, and sends them on at a pace that people can read.

use std::time::Duration;

use handoff_core::config::Config;
use handoff_core::notification::Digest;
use handoff_http::Notifier;
use handoff_journal::{Component, Health, Reporter};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::Result;

/// Failures come in bursts, and the first message should know of more than the first.
const GATHER: Duration = Duration::from_secs(2);
const AFTER_FAILURE: Duration = Duration::from_secs(10);

/// Sends one digest of notifications at a time, at most once in `every`.
pub struct NotificationSender {
    notifier: Notifier,
    every: Duration,
}

impl NotificationSender {
    /// `None` if the file has no `notify` section.
    pub fn new(config: &Config) -> Result<Option<Self>> {
        let Some(settings) = &config.notify else {
            return Ok(None);
        };
        Ok(Some(Self {
            notifier: Notifier::new(settings, &config.name)?,
            every: settings.every.0,
        }))
    }

    /// What is left when `stop` comes gets one last try.
    pub async fn run(self, healths: Vec<Health>, stop: CancellationToken) {
        let Some(first) = healths.first() else { return };
        let reporter = first.reporter(Component::program("notify"));
        let mut unsent = Digest::default();
        let mut pause = GATHER.min(self.every);
        loop {
            let is_last = stop.run_until_cancelled(sleep(pause)).await.is_none();
            for health in &healths {
                unsent.absorb(health.take_notifications());
            }
            pause = if unsent.is_empty() {
                GATHER.min(self.every)
            } else {
                self.send(&mut unsent, &reporter).await
            };
            if is_last {
                return;
            }
        }
    }

    /// Returns how long to wait before the next message.
    async fn send(&self, unsent: &mut Digest, reporter: &Reporter) -> Duration {
        match self.notifier.send(unsent).await {
            Ok(()) => {
                reporter.clear();
                *unsent = Digest::default();
                self.every
            }
            Err(failure) => {
                reporter.raise(&failure.error);
                failure.retry_after.unwrap_or(AFTER_FAILURE.min(self.every))
            }
        }
    }
}
