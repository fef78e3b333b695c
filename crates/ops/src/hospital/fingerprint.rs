//! Short hashes that stand for a case's cause and for its version.

use std::fmt::{self, Display};
use std::str::FromStr;

use handoff_core::hospital::Case;
use handoff_core::keys;
use serde::{Deserialize, Serialize};

use super::outcome::actions;

const DIGITS: usize = 12;

/// Twelve hex digits. Every program works out the same for the same case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Fingerprint(u64);

/// A case's fingerprints. Each covers what the one before it does, and more.
pub(super) struct Fingerprints {
    /// Of its route, state, stage and error.
    pub cause: Fingerprint,
    /// Of the target's response, less the words with digits, as ids, amounts and times have.
    pub response_kind: Fingerprint,
    /// Of how often it has been acted on. An automatic retry that fails as before leaves it as it
    /// is, or a preview of such cases would be out of date before anybody had read it.
    pub version: Fingerprint,
}

impl Fingerprints {
    pub fn of(case: &Case) -> Self {
        let Case {
            route,
            stage,
            error,
            needs_review,
            ..
        } = case;
        let state = case.state.as_str();
        let cause = Fingerprint::of(&format!("{route} {state} {stage:?} {error}"));

        let response = case.response.as_deref().unwrap_or_default();
        let words = response.split(|c: char| !c.is_alphanumeric() && c != '-');
        let words = Vec::from_iter(words.filter(|word| !word.contains(char::is_numeric)));
        let response_kind = Fingerprint::of(&format!("{cause} {}", words.join(" ")));

        // A request joins the history when a worker takes it up.
        let is_asked = case.request.as_ref().is_some_and(|it| !it.accepted);
        let actions = actions(case).count() + usize::from(is_asked);
        Self {
            cause,
            response_kind,
            version: Fingerprint::of(&format!("{response_kind} {needs_review} {actions}")),
        }
    }
}

impl Fingerprint {
    fn of(text: &str) -> Self {
        Self(keys::number(text) >> (64 - 4 * DIGITS))
    }
}

impl Display for Fingerprint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:0DIGITS$x}", self.0)
    }
}

impl FromStr for Fingerprint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        match u64::from_str_radix(text, 16) {
            Ok(number) if text.len() == DIGITS => Ok(Self(number)),
            _ => Err(format!("it must have {DIGITS} hex digits")),
        }
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.to_string()
    }
}

#[cfg(test)]
mod tests {
    use handoff_core::config::Retry;
    use handoff_core::failure::{Failure, Stage};
    use handoff_core::hospital::{Parked, Policy, Request, Rules, Setback, Verb};
    use handoff_core::{ChangeType, Envelope};
    use jiff::Timestamp;

    use super::*;

    fn fail(case: &mut Case, response: &str) -> Fingerprint {
        let mut failure = Failure::retryable("HTTP 500");
        failure.excerpt = Some(response.to_owned());
        let setback = Setback::Failed {
            stage: Stage::Target,
            failure,
            progress: None,
        };
        let rules = Rules {
            policy: Policy::Block,
            retry: Retry::default(),
        };
        case.set_back(setback, rules, false, Timestamp::UNIX_EPOCH);
        Fingerprints::of(case).version
    }

    #[test]
    fn a_version_outlasts_automatic_retries_but_no_action_and_no_new_cause() {
        let now = Timestamp::UNIX_EPOCH;
        let envelope = Envelope::new("key".into(), "s", "t", "Account", ChangeType::Update);
        let mut case = Case::new(1, "erp", 0, "http", &Parked::new("", 1, envelope), now);
        let first = fail(&mut case, "request 1 was locked");
        for attempt in 2..30 {
            assert_eq!(
                fail(&mut case, &format!("request {attempt} was locked")),
                first
            );
        }
        assert_ne!(fail(&mut case.clone(), "request 30 was charged"), first);

        let request = Request {
            verb: Verb::Retry,
            who: "operator".into(),
            why: None,
            at: now,
            accepted: false,
        };
        case.ask(request).unwrap();
        assert_ne!(Fingerprints::of(&case).version, first);
        case.accept(now);
        assert_ne!(fail(&mut case, "request 31 was locked"), first);
        assert_eq!(first.to_string().parse(), Ok(first));
    }
}
