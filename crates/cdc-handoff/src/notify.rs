//! Gathers the services' news, and sends it on at a pace that people can read.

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

pub struct Messenger {
    notifier: Notifier,
    every: Duration,
}

impl Messenger {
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
        let (mut unsent, mut pause) = (Digest::default(), GATHER.min(self.every));
        loop {
            let is_last = stop.run_until_cancelled(sleep(pause)).await.is_none();
            healths
                .iter()
                .for_each(|health| unsent.absorb(health.take_notifications()));
            pause = match unsent.is_empty() {
                true => GATHER.min(self.every),
                false => self.send(&mut unsent, &reporter).await,
            };
            if is_last {
                return;
            }
        }
    }

    /// Gives the time until the next message.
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
