//! A route's circuit breaker, as a function of what happened and when.

use std::time::{Duration, Instant};

use crate::backoff::Backoff;
use crate::failure::{Class, Failure};
use crate::timing::scaled;

const SUSPICIOUS_KEYS: usize = 5;
const FIRST_PROBE: Duration = Duration::from_secs(1);
const SLOWEST_PROBE: Duration = Duration::from_secs(30);
/// A target cannot silence its route for longer than this with one `Retry-After`.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// Cases probe on a clock of their own, so that events known to be bad never keep new ones waiting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sender {
    Journal = 0,
    Case = 1,
}

#[derive(Debug, PartialEq)]
pub enum Admission {
    Go,
    Probe,
    /// Not before this time or, without one, not until the probe in flight reports.
    Wait(Option<Instant>),
}

#[derive(Default)]
pub struct Breaker {
    failing_keys: Vec<String>,
    open: Option<Open>,
}

struct Open {
    cause: String,
    probes: [Probes; 2],
}

struct Probes {
    next: Instant,
    pace: Backoff,
    in_flight: bool,
}

impl Breaker {
    /// Why it is open, if it is.
    pub fn cause(&self) -> Option<&str> {
        self.open.as_ref().map(|open| open.cause.as_str())
    }

    pub fn admit(&mut self, sender: Sender, now: Instant) -> Admission {
        let Some(open) = &mut self.open else {
            return Admission::Go;
        };
        let probes = &mut open.probes[sender as usize];
        if probes.in_flight {
            Admission::Wait(None)
        } else if now < probes.next {
            Admission::Wait(Some(probes.next))
        } else {
            probes.in_flight = true;
            Admission::Probe
        }
    }

    /// Every probe ends here, whether or not it learnt anything.
    pub fn end_probe(&mut self, sender: Sender) {
        if let Some(open) = &mut self.open {
            open.probes[sender as usize].in_flight = false;
        }
    }

    /// The target answered for itself, be it yes or no. Only a probe closes the breaker: a call that was already
    /// under way when it opened says nothing about now.
    pub fn answered(&mut self, was_probe: bool) {
        self.failing_keys.clear();
        if was_probe {
            self.open = None;
        }
    }

    /// Records an outage, or a retryable failure that quick retries did not cure.
    pub fn failed(
        &mut self,
        sender: Sender,
        was_probe: bool,
        key: &str,
        failure: &Failure,
        now: Instant,
    ) {
        if self.open.is_none()
            && (failure.class == Class::Outage || self.is_suspicious(sender, key))
        {
            let probes = std::array::from_fn(|_| {
                let mut pace = Backoff::new(scaled(FIRST_PROBE), scaled(SLOWEST_PROBE));
                Probes {
                    next: now + pace.step(),
                    pace,
                    in_flight: false,
                }
            });
            self.open = Some(Open {
                cause: failure.error.clone(),
                probes,
            });
        }
        let Some(open) = &mut self.open else { return };
        if was_probe {
            open.cause.clone_from(&failure.error);
            let probes = &mut open.probes[sender as usize];
            probes.next = now + probes.pace.step();
        }
        if let Some(wait) = failure.retry_after {
            for probes in &mut open.probes {
                probes.next = probes.next.max(now + wait.min(LONGEST_RETRY_AFTER));
            }
        }
    }

    fn is_suspicious(&mut self, sender: Sender, key: &str) -> bool {
        if sender == Sender::Journal && !self.failing_keys.iter().any(|failing| failing == key) {
            self.failing_keys.push(key.to_owned());
        }
        self.failing_keys.len() >= SUSPICIOUS_KEYS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(breaker: &mut Breaker, sender: Sender, now: Instant) -> Duration {
        match breaker.admit(sender, now) {
            Admission::Wait(Some(until)) => until - now,
            other => panic!("expected a wait, got {other:?}"),
        }
    }

    #[test]
    fn probes_go_one_at_a_time_and_slow_to_thirty_seconds() {
        let (mut breaker, mut now) = (Breaker::default(), Instant::now());
        breaker.failed(Sender::Journal, false, "a", &Failure::outage("503"), now);
        let mut waits = Vec::new();
        for _ in 0..8 {
            waits.push(wait(&mut breaker, Sender::Journal, now));
            now += waits[waits.len() - 1];
            assert_eq!(breaker.admit(Sender::Journal, now), Admission::Probe);
            assert_eq!(breaker.admit(Sender::Journal, now), Admission::Wait(None));
            breaker.failed(Sender::Journal, true, "a", &Failure::outage("503"), now);
            breaker.end_probe(Sender::Journal);
        }
        assert!(
            waits[0] < Duration::from_millis(1300) && waits[7] > Duration::from_secs(23),
            "{waits:?}"
        );
        assert!(waits.iter().all(|wait| *wait <= SLOWEST_PROBE));
        breaker.answered(false);
        assert!(breaker.cause().is_some());
        breaker.answered(true);
        assert_eq!(breaker.admit(Sender::Journal, now), Admission::Go);
    }

    #[test]
    fn retry_after_holds_back_cases_too() {
        let (mut breaker, now) = (Breaker::default(), Instant::now());
        let limited = Failure {
            retry_after: Some(Duration::from_secs(90)),
            ..Failure::outage("429")
        };
        breaker.failed(Sender::Journal, false, "a", &limited, now);
        assert_eq!(
            wait(&mut breaker, Sender::Case, now),
            Duration::from_secs(90)
        );
    }

    #[test]
    fn only_five_new_keys_in_a_row_open_it() {
        let (mut breaker, now, error) = (
            Breaker::default(),
            Instant::now(),
            Failure::retryable("500"),
        );
        for key in ["a", "b", "c", "d", "d"] {
            breaker.failed(Sender::Journal, false, key, &error, now);
        }
        breaker.failed(Sender::Case, false, "known", &error, now);
        assert_eq!(breaker.cause(), None);
        breaker.failed(Sender::Journal, false, "e", &error, now);
        assert_eq!(breaker.cause(), Some("500"));
    }
}
