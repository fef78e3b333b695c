//! What to do with an event that has failed, judged by how other events fare.
//!
//! A status alone does not say whose fault a failure is. An event is *proven* bad when it fails
//! again although the target has since answered another call.

use std::time::{Duration, Instant};

use super::circuit::{Breaker, Probing, Sender};
use crate::backoff::Backoff;
use crate::failure::{Blame, Class, Effect, Failure};
use crate::timing::scaled;

const QUICK_RETRIES: u32 = 3;
const FIRST_QUICK_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_QUICK_RETRY: Duration = Duration::from_secs(2);
/// A target that is overloaded refuses some calls and takes others. So an event that gets such a
/// refusal is proven bad only after it has gone on failing for this long.
const OVERLOAD_LASTS: Duration = Duration::from_secs(10);
/// How long an event may fail, with nothing to compare it with, before it gets a case.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// What is known of one event's failures.
#[derive(Clone, Default)]
pub struct Evidence {
    first_failure: Option<Instant>,
    is_proven: bool,
    /// The error of the event's case, if it has one.
    case_error: Option<String>,
    quick_retries: u32,
    /// When it first got an answer that says that the target is down.
    down_since: Option<Instant>,
    /// When it first got that answer again, although another call had succeeded meanwhile.
    singled_out: Option<Instant>,
}

impl Evidence {
    /// For an event that was parked without a case, when it failed.
    pub fn of_suspect(failed: Instant) -> Self {
        Self {
            first_failure: Some(failed),
            ..Self::default()
        }
    }

    pub fn of_case(last_failure: Instant, error: &str, is_proven: bool) -> Self {
        Self {
            is_proven,
            case_error: Some(error.to_owned()),
            ..Self::of_suspect(last_failure)
        }
    }

    /// Whether it has been told that the target is down while other calls succeeded.
    pub fn is_singled_out(&self) -> bool {
        self.singled_out.is_some()
    }

    /// When it first got an answer that says that the target is down.
    pub fn down_since(&self) -> Option<Instant> {
        self.down_since
    }
}

/// The circumstances of one failure.
pub struct FailedAttempt<'a> {
    pub sender: Sender,
    pub was_probe: bool,
    /// The event's sequence key.
    pub key: &'a str,
    /// False while quick retries have not been helping other events.
    pub may_retry_quickly: bool,
    pub now: Instant,
}

/// What becomes of an event that has failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ruling {
    /// It keeps its place, and is tried again after this long, once the breaker lets it.
    Retry(Duration),
    /// It is parked without a case, so that the events behind it can show whether the target works.
    Suspend,
    Case,
    /// It was to delete something that is gone already.
    Done,
}

/// Rules on a failure, and tells the breaker of it.
///
/// For a case, it corrects the failure's class, and leaves `is_ambiguous` set only if the fault may
/// still be the target's.
pub fn triage(
    breaker: &mut Breaker,
    attempt: &FailedAttempt<'_>,
    evidence: &mut Evidence,
    failure: &mut Failure,
) -> Ruling {
    if attempt.was_probe {
        breaker.probe_failed(attempt.sender, attempt.now);
    }
    let ruling = match failure.blame() {
        Blame::Event => Ruling::Case,
        Blame::Target => {
            breaker.open(failure, Probing::BackOff, attempt.now);
            evidence.down_since = None;
            Ruling::Retry(Duration::ZERO)
        }
        Blame::ProbablyTarget => when_target_says_down(breaker, attempt, evidence, failure),
        Blame::Either => when_either_may_be_bad(breaker, attempt, evidence, failure),
    };
    evidence.first_failure.get_or_insert(attempt.now);
    ruling
}

fn when_target_says_down(
    breaker: &mut Breaker,
    attempt: &FailedAttempt<'_>,
    evidence: &mut Evidence,
    failure: &mut Failure,
) -> Ruling {
    let now = attempt.now;
    let down_since = *evidence.down_since.get_or_insert(now);
    if breaker.has_succeeded_since(down_since) {
        evidence.singled_out.get_or_insert(now);
    }
    let is_known_bad = evidence.is_proven && evidence.case_error.as_ref() == Some(&failure.error);
    let has_gone_on = evidence
        .singled_out
        .is_some_and(|since| now >= since + scaled(OVERLOAD_LASTS));
    if is_known_bad || has_gone_on {
        failure.class = Class::Retryable;
        failure.is_ambiguous = false;
        return Ruling::Case;
    }
    failure.class = Class::Outage;
    failure.is_ambiguous = true;
    let is_suspicious = breaker.count(attempt.key, failure, attempt.was_probe, now);
    let has_retried = evidence.quick_retries >= QUICK_RETRIES && evidence.singled_out.is_none();
    if is_suspicious
        || has_retried
        || failure.retry_after.is_some()
        || attempt.sender == Sender::Hospital
    {
        breaker.open(failure, Probing::BackOff, now);
        return Ruling::Retry(Duration::ZERO);
    }
    Ruling::Retry(evidence.next_quick_retry())
}

fn when_either_may_be_bad(
    breaker: &mut Breaker,
    attempt: &FailedAttempt<'_>,
    evidence: &mut Evidence,
    failure: &mut Failure,
) -> Ruling {
    let now = attempt.now;
    let is_delete = failure.call.effect == Effect::AlreadyGone;
    evidence.down_since = None;
    evidence.is_proven |= evidence
        .first_failure
        .is_some_and(|first| breaker.has_succeeded_since(first));
    failure.is_ambiguous = !evidence.is_proven;
    if !evidence.is_proven && breaker.count(attempt.key, failure, attempt.was_probe, now) {
        // A search would leave an operator with one more case to review for each probe.
        let probing = if failure.needs_review {
            Probing::BackOff
        } else {
            Probing::Search
        };
        breaker.open(failure, probing, now);
    }
    if failure.needs_review {
        return Ruling::Case;
    }
    let is_open = breaker.cause().is_some();
    let has_failed_before = evidence.first_failure.is_some();
    if is_delete
        && !is_open
        && has_failed_before
        && (evidence.is_proven || breaker.only_deletes_fail())
    {
        return Ruling::Done;
    }
    let is_lost = failure.call.effect == Effect::Lost;
    if is_delete || is_lost || is_open && !evidence.is_proven {
        let is_recent = evidence
            .first_failure
            .is_none_or(|first| now < first + scaled(PATIENCE));
        if is_recent && evidence.case_error.is_none() {
            return Ruling::Suspend;
        }
        failure.class = Class::Retryable;
        return Ruling::Case;
    }
    let is_worth_retrying = failure.class == Class::Retryable && !failure.call.was_slow && !is_open;
    if is_worth_retrying && evidence.may_retry_quickly(attempt) {
        return Ruling::Retry(evidence.next_quick_retry());
    }
    Ruling::Case
}

impl Evidence {
    fn may_retry_quickly(&self, attempt: &FailedAttempt<'_>) -> bool {
        let may_begin = attempt.may_retry_quickly || self.quick_retries > 0;
        attempt.sender == Sender::Journal && may_begin && self.quick_retries < QUICK_RETRIES
    }

    fn next_quick_retry(&mut self) -> Duration {
        let wait = Backoff::nth(FIRST_QUICK_RETRY, SLOWEST_QUICK_RETRY, self.quick_retries);
        self.quick_retries += 1;
        scaled(wait)
    }

    /// Rules on a failure that says nothing about the target, such as a child's wait for its parent.
    pub fn without_breaker(&mut self, attempt: &FailedAttempt<'_>, failure: &Failure) -> Ruling {
        if failure.class == Class::Retryable && self.may_retry_quickly(attempt) {
            return Ruling::Retry(self.next_quick_retry());
        }
        Ruling::Case
    }
}
