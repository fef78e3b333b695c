//! Trying a call to NATS again, and reporting why that is needed.

use handoff_core::backoff::Backoff;
use handoff_journal::{Component, Error, Full, Names, Reporter, Result};
use tokio_util::sync::CancellationToken;

use super::Lane;

/// Paces the retries of one of a lane's jobs, and shows their cause in the program's health.
pub(super) struct RetryReporter<'a> {
    lane: &'a Lane,
    /// Which of the lane's jobs it is, or `None` for the lane as a whole.
    part: Option<&'static str>,
    /// Set from the first failure until the next success.
    failing: Option<Failing>,
}

struct Failing {
    reporter: Reporter,
    backoff: Backoff,
}

impl<'a> RetryReporter<'a> {
    pub fn for_lane(lane: &'a Lane) -> Self {
        Self {
            lane,
            part: None,
            failing: None,
        }
    }

    pub fn for_part(lane: &'a Lane, part: &'static str) -> Self {
        Self {
            lane,
            part: Some(part),
            failing: None,
        }
    }

    /// Waits before another try. False if `stop` came first.
    pub async fn back_off(&mut self, error: &Error, stop: &CancellationToken) -> bool {
        let hospital = Names(self.lane.route.config.name.to_string()).stream("hospital");
        let advice = match error {
            Error::Full(Full::Store(name)) if *name == hospital => {
                "; close some cases, or raise hospital.max_bytes"
            }
            Error::Full(Full::Store(_)) => "; raise its limit, as `handoff status` says",
            _ => "",
        };
        self.back_off_for(&format!("{error}{advice}"), stop).await
    }

    pub async fn back_off_for(&mut self, cause: &str, stop: &CancellationToken) -> bool {
        // One miss is routine in an election, and the worker reports a lost connection only once
        // for all of its lanes.
        if let Some(failing) = &self.failing
            && self.lane.shard.journal.connection().is_connected()
        {
            failing.reporter.raise(cause);
        }
        let failing = self.failing.get_or_insert_with(|| Failing {
            reporter: self.lane.health.reporter(component(self.lane, self.part)),
            backoff: Backoff::default(),
        });
        let wait = tokio::time::sleep(failing.backoff.step());
        stop.run_until_cancelled(wait).await.is_some()
    }

    pub fn succeeded(&mut self) {
        if let Some(failing) = self.failing.take() {
            failing.reporter.clear();
        }
    }
}

/// Repeats a step that is safe to repeat, until it works or `end` comes. Otherwise a short NATS
/// outage would end the session, and the next would not know what this one has just delivered.
pub(super) async fn keep_trying<T, F: Future<Output = Result<T>>>(
    lane: &Lane,
    part: &'static str,
    end: &CancellationToken,
    step: impl Fn() -> F,
) -> Result<T> {
    let mut reporter = RetryReporter::for_part(lane, part);
    loop {
        // Boxed, since few attempts come here, and all of them would carry the step's state.
        match Box::pin(step()).await {
            Ok(done) => return Ok(done),
            Err(Error::Fenced) => return Err(Error::Fenced),
            Err(error) => {
                if !reporter.back_off(&error, end).await {
                    return Err(error);
                }
            }
        }
    }
}

fn component(lane: &Lane, part: Option<&str>) -> Component {
    let whole = Component::lane(&lane.route.name, lane.shard.number);
    match part {
        Some(part) => whole.part(part),
        None => whole,
    }
}
