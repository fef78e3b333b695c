//! A route's circuit breaker, shared by the route's lanes in one worker.

use std::sync::Mutex;
use std::time::Instant;

use handoff_core::breaker::{Admission, Breaker, Sender};
use handoff_core::failure::{Class, Stage};
use handoff_core::hospital::Setback;
use handoff_core::notification::{Kind, Notification};
use handoff_core::{Envelope, lock};
use handoff_journal::Health;
use tokio::sync::Notify;

use crate::attempt::Outcome;

/// A [`Breaker`] that lanes can wait at.
pub(crate) struct SharedBreaker {
    route: String,
    breaker: Mutex<Breaker>,
    probe_ended: Notify,
}

/// Permission to make one attempt.
pub(crate) struct Permit<'a> {
    shared: &'a SharedBreaker,
    sender: Sender,
    /// The breaker is open, and this attempt tests whether the target is back.
    pub is_probe: bool,
}

impl SharedBreaker {
    pub fn new(route: &str) -> Self {
        Self {
            route: route.to_owned(),
            breaker: Mutex::default(),
            probe_ended: Notify::new(),
        }
    }

    /// Why the breaker is open, if it is.
    pub fn cause(&self) -> Option<String> {
        lock(&self.breaker).cause().map(str::to_owned)
    }

    /// A permit, or when to ask again. Without a time, that is when the probe in flight ends.
    pub fn try_admit(&self, sender: Sender) -> Result<Permit<'_>, Option<Instant>> {
        match lock(&self.breaker).admit(sender, Instant::now()) {
            Admission::Wait(until) => Err(until),
            admission => Ok(Permit {
                shared: self,
                sender,
                is_probe: admission == Admission::Probe,
            }),
        }
    }

    /// Waits for a permit.
    pub async fn admit(&self, sender: Sender) -> Permit<'_> {
        loop {
            let probe_ended = self.probe_ended.notified();
            match self.try_admit(sender) {
                Ok(permit) => return permit,
                Err(Some(until)) => {
                    let _ = tokio::time::timeout_at(until.into(), probe_ended).await;
                }
                Err(None) => probe_ended.await,
            }
        }
    }
}

impl Permit<'_> {
    /// Gives the breaker the attempt's outcome, and announces it if that opens or closes it.
    pub fn report(self, event: &Envelope, outcome: &Outcome, health: &Health) {
        let mut breaker = lock(&self.shared.breaker);
        let was_open = breaker.cause().is_some();
        match outcome {
            // Children that wait for their parents are no sign of an outage.
            Outcome::Setback(Setback::Failed {
                stage: Stage::Parent,
                failure,
                ..
            }) if failure.class != Class::Outage => {}
            Outcome::Setback(Setback::Failed { failure, .. })
                if failure.class != Class::Permanent =>
            {
                breaker.failed(
                    self.sender,
                    self.is_probe,
                    &event.sequence_key,
                    failure,
                    Instant::now(),
                );
            }
            // These never reached the target, so they say nothing about it.
            Outcome::Filtered => {}
            Outcome::Setback(Setback::Failed {
                stage,
                progress: None,
                ..
            }) if !matches!(stage, Stage::Target | Stage::Task) => {}
            Outcome::Delivered | Outcome::Setback(_) => breaker.answered(self.is_probe),
        }
        let route = &self.shared.route;
        match (was_open, breaker.cause()) {
            (false, Some(cause)) => {
                let correlation_id = event.correlation_id.clone();
                tracing::warn!(
                    correlationId = correlation_id,
                    "route {route}: breaker open, and events wait in order: {cause}"
                );
                health.notify(Notification {
                    correlation_id: Some(correlation_id),
                    ..Notification::new(Kind::BreakerOpened, route, cause)
                });
            }
            (true, None) => {
                tracing::info!("route {route}: breaker closed");
                health.notify(Notification::new(Kind::BreakerClosed, route, ""));
            }
            _ => {}
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if self.is_probe {
            lock(&self.shared.breaker).end_probe(self.sender);
            self.shared.probe_ended.notify_waiters();
        }
    }
}
