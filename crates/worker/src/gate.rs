//! A route's breaker, as its lanes wait at it.

use std::sync::Mutex;
use std::time::Instant;

use handoff_core::Envelope;
use handoff_core::breaker::{Admission, Breaker, Sender};
use handoff_core::failure::{Class, Stage};
use handoff_core::hospital::Setback;
use handoff_core::notification::{Kind, Notification};
use handoff_journal::Health;
use tokio::sync::Notify;

use crate::pipeline::Outcome;
use handoff_core::lock;

pub(crate) struct Gate {
    route: String,
    breaker: Mutex<Breaker>,
    changed: Notify,
}

/// Leave to make one attempt.
pub(crate) struct Pass<'a> {
    gate: &'a Gate,
    sender: Sender,
    pub is_probe: bool,
}

impl Gate {
    pub fn new(route: &str) -> Self {
        Self {
            route: route.to_owned(),
            breaker: Mutex::default(),
            changed: Notify::new(),
        }
    }

    /// Why the breaker is open, if it is.
    pub fn cause(&self) -> Option<String> {
        lock(&self.breaker).cause().map(str::to_owned)
    }

    pub fn try_pass(&self, sender: Sender) -> Result<Pass<'_>, Option<Instant>> {
        match lock(&self.breaker).admit(sender, Instant::now()) {
            Admission::Wait(until) => Err(until),
            admission => Ok(Pass {
                gate: self,
                sender,
                is_probe: admission == Admission::Probe,
            }),
        }
    }

    pub async fn pass(&self, sender: Sender) -> Pass<'_> {
        loop {
            let changed = self.changed.notified();
            match self.try_pass(sender) {
                Ok(pass) => return pass,
                Err(Some(until)) => drop(tokio::time::timeout_at(until.into(), changed).await),
                Err(None) => changed.await,
            }
        }
    }
}

impl Pass<'_> {
    /// Tells the breaker how the attempt went. A failure that a quick retry may yet cure is not reported.
    pub fn report(self, event: &Envelope, outcome: &Outcome, health: &Health) {
        let mut breaker = lock(&self.gate.breaker);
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
            // It never reached the target, so it says nothing of it.
            Outcome::Dropped => {}
            Outcome::Setback(Setback::Failed {
                stage,
                progress: None,
                ..
            }) if !matches!(stage, Stage::Target | Stage::Task) => {}
            Outcome::Delivered | Outcome::Setback(_) => breaker.answered(self.is_probe),
        }
        let route = &self.gate.route;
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

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if self.is_probe {
            lock(&self.gate.breaker).end_probe(self.sender);
            self.gate.changed.notify_waiters();
        }
    }
}
