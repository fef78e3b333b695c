use std::time::{Duration, Instant};

use super::*;
use crate::failure::{Class, Effect, Failure};

const MOMENT: Duration = Duration::from_millis(1);

/// A breaker with a clock that the test moves.
struct Route {
    breaker: Breaker,
    began: Instant,
    now: Instant,
}

impl Route {
    fn new() -> Self {
        let now = Instant::now();
        Self {
            breaker: Breaker::default(),
            began: now,
            now,
        }
    }

    /// Waits until the breaker admits a call, and says whether that is a probe.
    fn admit(&mut self, sender: Sender) -> bool {
        loop {
            match self.breaker.admit(sender, self.now) {
                Admission::Wait(until) => self.now = until.expect("no probe is in flight"),
                admission => return admission == Admission::Probe,
            }
        }
    }

    fn succeed(&mut self) {
        self.admit(Sender::Journal);
        self.now += MOMENT;
        self.breaker.succeeded(self.now);
    }

    fn fail_from(
        &mut self,
        sender: Sender,
        key: &str,
        evidence: &mut Evidence,
        failure: &mut Failure,
    ) -> Ruling {
        let was_probe = self.admit(sender);
        self.now += MOMENT;
        let attempt = FailedAttempt {
            sender,
            was_probe,
            key,
            may_retry_quickly: true,
            now: self.now,
        };
        let ruling = triage(&mut self.breaker, &attempt, evidence, failure);
        self.breaker.end_probe(sender);
        if let Ruling::Retry(wait) = ruling {
            self.now += wait;
        }
        ruling
    }

    fn fail(&mut self, key: &str, evidence: &mut Evidence, status: u16) -> Ruling {
        self.fail_from(Sender::Journal, key, evidence, &mut failure(status))
    }

    /// A new event fails once.
    fn fail_new(&mut self, number: u32, status: u16) -> Ruling {
        self.fail(&number.to_string(), &mut Evidence::default(), status)
    }

    fn elapsed(&self) -> Duration {
        self.now - self.began
    }

    fn is_open(&self) -> bool {
        self.breaker.cause().is_some()
    }
}

fn failure(status: u16) -> Failure {
    Failure::of_status(status, status.to_string())
}

#[test]
fn a_target_that_is_down_is_probed_ever_more_slowly_and_gets_no_case() {
    for mut down in [failure(503), Failure::outage("cannot connect")] {
        let mut route = Route::new();
        let mut evidence = Evidence::default();
        let mut calls = 0;
        while route.elapsed() < Duration::from_secs(600) {
            let ruling = route.fail_from(Sender::Journal, "a", &mut evidence, &mut down);
            assert!(matches!(ruling, Ruling::Retry(_)));
            calls += 1;
        }
        assert!((20..40).contains(&calls), "{calls}");
        route.succeed();
        assert!(!route.is_open());
    }
}

#[test]
fn only_one_probe_is_in_flight_while_the_target_is_down() {
    let mut route = Route::new();
    route.fail_from(
        Sender::Journal,
        "a",
        &mut Evidence::default(),
        &mut Failure::outage("down"),
    );
    assert!(route.admit(Sender::Journal));
    assert_eq!(
        route.breaker.admit(Sender::Journal, route.now),
        Admission::Wait(None)
    );
}

#[test]
fn a_call_from_before_the_breaker_opened_does_not_close_it() {
    let mut route = Route::new();
    route.fail_from(
        Sender::Journal,
        "a",
        &mut Evidence::default(),
        &mut Failure::outage("down"),
    );
    route.breaker.succeeded(route.began);
    assert!(route.is_open());
}

#[test]
fn an_event_that_fails_while_others_succeed_is_a_case_whatever_its_status() {
    for status in [401, 403, 404, 408, 422, 429, 500, 502, 503, 504] {
        let mut route = Route::new();
        let mut evidence = Evidence::default();
        while route.fail("bad", &mut evidence, status) != Ruling::Case {
            assert!(route.elapsed() < Duration::from_secs(20), "{status}");
            route.succeed();
        }
        assert!(!route.is_open(), "{status}");
    }
}

#[test]
fn a_search_gets_past_a_thousand_bad_events_within_a_minute() {
    let mut route = Route::new();
    for number in 0..1000 {
        let ruling = route.fail_new(number, 500);
        assert_eq!(ruling == Ruling::Suspend, number >= 4, "{number}");
    }
    assert!(route.elapsed() < Duration::from_secs(55));
}

#[test]
fn a_search_through_a_true_outage_stays_gentle() {
    for workers in [1, 4] {
        let mut route = Route::new();
        route.breaker.set_share(32 / workers, 32);
        let mut calls = [0; 2];
        for number in 0.. {
            route.fail_new(number, 404);
            match route.elapsed().as_secs() {
                0..60 => calls[0] += workers,
                60..660 => calls[1] += workers,
                _ => break,
            }
        }
        assert!(calls[0] <= 20 * 60, "{calls:?}");
        // The hospital may probe as often again.
        assert!(calls[1] <= 600, "{calls:?}");
    }
}

#[test]
fn a_retry_after_holds_back_the_journal_and_the_hospital() {
    for status in [429, 500] {
        let mut route = Route::new();
        let mut limited = Failure {
            retry_after: Some(Duration::from_secs(90)),
            ..failure(status)
        };
        route.fail_from(Sender::Journal, "a", &mut Evidence::default(), &mut limited);
        let until = Admission::Wait(Some(route.now + Duration::from_secs(90)));
        assert_eq!(route.breaker.admit(Sender::Journal, route.now), until);
        assert_eq!(route.breaker.admit(Sender::Hospital, route.now), until);
    }
}

#[test]
fn cases_that_are_proven_bad_never_open_the_breaker() {
    let mut route = Route::new();
    for (number, status) in (0..30).zip([404, 500, 503].into_iter().cycle()) {
        let mut evidence = Evidence::of_case(route.now, &status.to_string(), true);
        let ruling = route.fail_from(
            Sender::Hospital,
            &number.to_string(),
            &mut evidence,
            &mut failure(status),
        );
        assert_eq!(ruling, Ruling::Case);
    }
    assert!(!route.is_open());
}

#[test]
fn a_404_is_permanent_for_good_only_once_another_event_has_got_through() {
    let mut route = Route::new();
    let mut first = failure(404);
    assert_eq!(
        route.fail_from(Sender::Journal, "a", &mut Evidence::default(), &mut first),
        Ruling::Case
    );
    assert!(first.is_ambiguous);

    let mut evidence = Evidence::of_case(route.now, "404", false);
    route.succeed();
    let mut second = failure(404);
    assert_eq!(
        route.fail_from(Sender::Hospital, "a", &mut evidence, &mut second),
        Ruling::Case
    );
    assert_eq!(
        (second.class, second.is_ambiguous),
        (Class::Permanent, false)
    );
}

#[test]
fn a_slow_failure_gets_no_quick_retry() {
    let mut timeout = Failure::retryable("no answer");
    timeout.call.was_slow = true;
    let ruling =
        Route::new().fail_from(Sender::Journal, "a", &mut Evidence::default(), &mut timeout);
    assert_eq!(ruling, Ruling::Case);
}

#[test]
fn a_delete_of_what_is_gone_is_done_unless_other_calls_get_the_same_answer() {
    for (other_failures, expected) in [
        (0, Ruling::Done),
        (1, Ruling::Suspend),
        (9, Ruling::Suspend),
    ] {
        let mut route = Route::new();
        let mut evidence = Evidence::default();
        let gone = || failure(404).with_effect(Effect::AlreadyGone);
        assert_eq!(
            route.fail_from(Sender::Journal, "a", &mut evidence, &mut gone()),
            Ruling::Suspend
        );
        for number in 0..other_failures {
            route.fail_new(number, 404);
        }
        assert_eq!(
            route.fail_from(Sender::Hospital, "a", &mut evidence, &mut gone()),
            expected
        );
        route.succeed();
        assert_eq!(
            route.fail_from(Sender::Hospital, "a", &mut evidence, &mut gone()),
            Ruling::Done
        );
    }
}
