//! A route's circuit breaker, shared by the route's lanes in one worker.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use handoff_core::breaker::{Admission, Breaker, Evidence, FailedAttempt, Ruling, Sender, triage};
use handoff_core::failure::{Class, Failure, Stage};
use handoff_core::hospital::TargetHistory;
use handoff_core::notification::{Kind, Notification};
use handoff_core::timing::scaled;
use handoff_core::{Envelope, lock};
use handoff_journal::Health;
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// After quick retries have failed to help one event, others go without them for this long. Many
/// bad events would otherwise each hold their shard up for most of a second.
const QUICK_RETRIES_PAUSE: Duration = Duration::from_secs(5);

/// A [`Breaker`] that lanes can wait at.
pub(crate) struct SharedBreaker {
    route: String,
    state: Mutex<State>,
    /// Events from the journal wait here in turn, so that each probe is another event.
    queue: tokio::sync::Mutex<()>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    breaker: Breaker,
    /// Cancelled when the breaker opens, and replaced when it closes.
    opened: CancellationToken,
    is_announced: bool,
    failing_since: Option<Instant>,
    recovered_at: Option<Timestamp>,
    no_quick_retries_until: Option<Instant>,
    /// Whether the last failure came after the target had taken its event.
    failed_after_target: bool,
}

/// Permission to make one attempt.
pub(crate) struct Permit<'a> {
    shared: &'a SharedBreaker,
    sender: Sender,
    granted: Instant,
    /// Cancelled if the breaker opens before the call is made. A probe has none.
    pub withdrawn: Option<CancellationToken>,
}

impl SharedBreaker {
    pub fn new(route: &str) -> Self {
        Self {
            route: route.to_owned(),
            state: Mutex::default(),
            queue: Default::default(),
            changed: Notify::new(),
        }
    }

    /// Why the breaker is open, if it is.
    pub fn cause(&self) -> Option<String> {
        lock(&self.state).breaker.cause().map(str::to_owned)
    }

    pub fn history(&self) -> TargetHistory {
        let state = lock(&self.state);
        let wall_time = |time: Instant| Timestamp::now().checked_sub(time.elapsed()).ok();
        TargetHistory {
            failing_since: state.failing_since.and_then(wall_time),
            recovered_at: state.recovered_at,
        }
    }

    pub fn set_share(&self, owned_shards: usize, shards: u32) {
        lock(&self.state).breaker.set_share(owned_shards, shards);
    }

    /// A permit, or when to ask again. Without a time, that is when the probe in flight ends.
    pub fn try_admit(&self, sender: Sender) -> Result<Permit<'_>, Option<Instant>> {
        let now = Instant::now();
        let mut state = lock(&self.state);
        let withdrawn = match state.breaker.admit(sender, now) {
            Admission::Wait(until) => return Err(until),
            Admission::Probe => None,
            Admission::Go => Some(state.opened.clone()),
        };
        Ok(Permit {
            shared: self,
            sender,
            granted: now,
            withdrawn,
        })
    }

    /// Waits for a permit for an event from the journal.
    pub async fn admit(&self) -> Permit<'_> {
        let is_open = lock(&self.state).opened.is_cancelled();
        let _first_in_line = if is_open {
            Some(self.queue.lock().await)
        } else {
            None
        };
        loop {
            let changed = self.changed.notified();
            match self.try_admit(Sender::Journal) {
                Ok(permit) => return permit,
                Err(Some(until)) => {
                    let _ = tokio::time::timeout_at(until.into(), changed).await;
                }
                Err(None) => changed.await,
            }
        }
    }

    /// Acts on the breaker's having opened or closed.
    fn follow(&self, state: &mut State, event: &Envelope, health: &Health) {
        let route = &self.route;
        let Some(cause) = state.breaker.cause() else {
            if state.opened.is_cancelled() {
                state.opened = CancellationToken::new();
                state.recovered_at = Some(Timestamp::now());
                self.changed.notify_waiters();
            }
            if std::mem::take(&mut state.is_announced) {
                tracing::info!("route {route}: breaker closed");
                health.notify(Notification::new(Kind::BreakerClosed, route, ""));
            }
            return;
        };
        state.opened.cancel();
        state.failing_since = state.breaker.failing_since();
        if !state.is_announced && state.breaker.is_outage(Instant::now()) {
            state.is_announced = true;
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
    }
}

impl Permit<'_> {
    fn is_probe(&self) -> bool {
        self.withdrawn.is_none()
    }

    /// The target has answered for itself, be it with yes or no.
    pub fn answered(&self, event: &Envelope, health: &Health) {
        let mut state = lock(&self.shared.state);
        state.breaker.succeeded(self.granted);
        self.shared.follow(&mut state, event, health);
    }

    /// An event that the target had taken earlier has got further. That made no new call to the
    /// target, so it can only end an outage of what follows, such as a writeback.
    pub fn resumed(&self, event: &Envelope, health: &Health) {
        let failed_after_target = lock(&self.shared.state).failed_after_target;
        if failed_after_target {
            self.answered(event, health);
        }
    }

    /// Rules on a failure. See [`triage`].
    pub fn failed(
        &self,
        event: &Envelope,
        stage: Stage,
        failure: &mut Failure,
        evidence: &mut Evidence,
        health: &Health,
    ) -> Ruling {
        let now = Instant::now();
        let mut state = lock(&self.shared.state);
        let attempt = FailedAttempt {
            sender: self.sender,
            was_probe: self.is_probe(),
            key: &event.sequence_key,
            may_retry_quickly: state
                .no_quick_retries_until
                .is_none_or(|until| now >= until),
            now,
        };
        // Children that wait for their parents are no sign of an outage.
        if stage == Stage::Parent && failure.class != Class::Outage {
            return evidence.without_breaker(&attempt, failure);
        }
        state.failed_after_target =
            matches!(stage, Stage::Task | Stage::Remember | Stage::Writeback);
        let ruling = triage(&mut state.breaker, &attempt, evidence, failure);
        if self.sender == Sender::Journal
            && failure.class == Class::Retryable
            && !matches!(ruling, Ruling::Retry(_))
        {
            state.no_quick_retries_until = Some(now + scaled(QUICK_RETRIES_PAUSE));
        }
        self.shared.follow(&mut state, event, health);
        ruling
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if self.is_probe() {
            lock(&self.shared.state).breaker.end_probe(self.sender);
            self.shared.changed.notify_waiters();
        }
    }
}
