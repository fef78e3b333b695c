//! What a route must remember of an event that did not simply go through.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::request::Replacement;
use crate::failure::{Blame, Effect, Failure};
use crate::timing::scaled;

/// A call with an unknown outcome is taken to be running for at least this long, whatever `settle` is.
pub const SHORTEST_DOUBT: Duration = Duration::from_secs(60);

/// Kept for as long as the event can come again, so that a replay sends it as it was last sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Note {
    pub calls: CallHistory,
    pub decision: Option<Decision>,
    /// The key of the event that was sent for this one in a collapse. If that is withheld, so is this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collapsed_into: Option<String>,
    /// Set if its record was found to be deleted when it was last tried. The journal cannot show that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gone: Option<Gone>,
}

/// What a route did with an event whose record had been deleted since.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Gone {
    Dropped,
    SentAsDelete,
}

/// What an operator, or the route's policy, has decided about an event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Decision {
    /// It was discarded, or a later read of its record covers it.
    Withhold,
    Replace(Replacement),
}

/// As much of an event's earlier calls as decides its idempotency key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallHistory {
    /// Each refusal changes the key. A target that remembers keys would only repeat its answer.
    pub refusals: u32,
    /// Set while a call under the present key has no known outcome: until when it may be running.
    pub unknown_until: Option<Timestamp>,
}

impl CallHistory {
    /// Records that a call which began at this time may have been carried out.
    pub fn record_unknown(&mut self, began: Timestamp, settle: Duration) {
        let until = began.checked_add(settle.max(scaled(SHORTEST_DOUBT)));
        self.unknown_until = Some(until.unwrap_or(Timestamp::MAX));
    }

    /// Whether a call under the present key may be running still.
    pub fn may_be_running(&self, now: Timestamp) -> bool {
        self.unknown_until.is_some_and(|until| now < until)
    }

    pub fn record(&mut self, failure: &Failure, settle: Duration, now: Timestamp) {
        match failure.call.effect {
            Effect::Unknown => self.record_unknown(failure.call.began.unwrap_or(now), settle),
            // The call in doubt may be the create that followed an earlier such answer.
            Effect::Lost if self.unknown_until.is_some() => {}
            Effect::Refused | Effect::AlreadyGone | Effect::Lost => {
                // A target that is down refuses a repeat too, though it has carried the call out.
                let is_about_this_key = self.unknown_until.is_none()
                    || failure.blame() == Blame::Event
                    || !failure.is_ambiguous && !self.may_be_running(now);
                if is_about_this_key {
                    self.refusals += 1;
                    self.unknown_until = None;
                }
            }
            Effect::None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_changes_after_a_refusal_but_not_while_an_outcome_is_unknown() {
        let refused = |status| Failure::of_status(status, "").with_effect(Effect::Refused);
        let timeout = || Failure::retryable("").with_effect(Effect::Unknown);
        let unreachable = || Failure::outage("");
        let proven = |failure| Failure {
            is_ambiguous: false,
            ..failure
        };
        // Each failure comes with its second.
        #[rustfmt::skip]
        let cases = [
            ("a refusal", vec![(0, refused(422))], 1),
            ("two server errors", vec![(0, refused(500)), (1, refused(500))], 2),
            ("no connection", vec![(0, unreachable())], 0),
            ("timeouts", vec![(0, timeout()), (100, timeout())], 0),
            ("a server error while the first call may run", vec![(0, timeout()), (5, refused(500))], 0),
            ("a gateway's 404 meanwhile", vec![(0, timeout()), (5, refused(404))], 0),
            ("an outage long after", vec![(0, timeout()), (100, refused(500))], 0),
            ("the event's own error long after", vec![(0, timeout()), (100, proven(refused(500)))], 1),
            ("the first call's own refusal", vec![(0, timeout()), (5, refused(422))], 1),
        ];
        for (name, failures, refusals) in cases {
            let mut history = CallHistory::default();
            for (second, failure) in failures {
                history.record(
                    &failure,
                    Duration::from_secs(60),
                    Timestamp::from_second(second).unwrap(),
                );
            }
            assert_eq!(history.refusals, refusals, "{name}");
        }
    }
}
