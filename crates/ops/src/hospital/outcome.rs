//! What came of a command, case by case.

use std::fmt::{self, Display};

use handoff_core::hospital::{Action, Case, Refusal, State, Verb};
use handoff_core::text::count;
use serde::{Serialize, Serializer};

use crate::{Error, Result};

/// What came of a command.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// One for each case, by id.
    pub outcomes: Vec<Outcome>,
    /// Cases that were opened because a released event failed in its turn.
    pub new_cases: Vec<u64>,
    /// Why the command stopped waiting. Its requests stay, and are carried out when they can be.
    pub gave_up: Option<String>,
}

/// What came of a command for one case.
#[derive(Debug, Serialize)]
pub struct Outcome {
    pub id: u64,
    /// Whether the command did what it is for.
    pub ok: bool,
    pub state: State,
    #[serde(rename = "detail")]
    pub ending: Ending,
}

/// How a request ended. In JSON it is the sentence that `Display` gives.
#[derive(Debug)]
pub enum Ending {
    Resolved,
    Skipped,
    Discarded,
    /// The target accepted the event as a task, which has not finished.
    TaskRunning,
    /// The event was sent, and failed with this error.
    FailedAgain(String),
    /// An automatic retry delivered the event first.
    Overtaken,
    DiscardedByAnother,
    /// The case could not take the request.
    Refused(Refusal),
    /// The case had gone before the request could be written.
    AlreadyGone,
    /// The case went while the request was waiting.
    Gone,
    /// The request was still waiting when the command gave up.
    Unfinished,
}

impl Report {
    /// Fails unless the command did what it is for in every case.
    pub fn require_success(&self, action: Action) -> Result<()> {
        if let Some(why) = &self.gave_up {
            return Err(Error::unavailable(format!(
                "{why}. The request is stored, and will be carried out."
            )));
        }
        let failed = self.outcomes.iter().filter(|outcome| !outcome.ok).count();
        if failed > 0 {
            let cases = count(failed, "case");
            return Err(Error::conflict(format!(
                "could not {} {cases}",
                action.as_str()
            )));
        }
        Ok(())
    }
}

impl Outcome {
    pub(super) fn new(case: &Case, ending: Ending) -> Self {
        let ok = matches!(
            ending,
            Ending::Resolved | Ending::Skipped | Ending::Discarded | Ending::TaskRunning
        );
        Self {
            id: case.id,
            ok,
            state: case.state,
            ending,
        }
    }

    /// Compares a case as it was when the request was written with the case as it is `now`.
    /// Returns `None` while that request is still waiting in it.
    pub(super) fn of_request(asked: &Case, now: Option<&Case>) -> Option<Self> {
        let request = asked.request.as_ref()?;
        let Some(now) = now else {
            return Some(Self::new(asked, Ending::Gone));
        };
        if let Some(current) = &now.request
            && current.at == request.at
            && current.who == request.who
        {
            return None;
        }
        let mut new_entries = now.history.iter().skip(asked.history.len());
        let was_overtaken = new_entries.any(|entry| entry.what == Action::Overtaken);
        let ending = match (&request.verb, now.state) {
            (Verb::Skip, State::Skipped) => Ending::Skipped,
            (Verb::Discard, State::Discarded) => Ending::Discarded,
            (verb, State::Resolved) if verb.sends() && !was_overtaken => Ending::Resolved,
            (verb, State::Pending) if verb.sends() => Ending::TaskRunning,
            (_, State::Resolved) => Ending::Overtaken,
            (_, State::Discarded) => Ending::DiscardedByAnother,
            _ => Ending::FailedAgain(now.error.clone()),
        };
        Some(Self::new(now, ending))
    }
}

impl Display for Ending {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let text = match self {
            Self::Resolved => "resolved",
            Self::Skipped => "skipped",
            Self::Discarded => "discarded",
            Self::TaskRunning => "accepted by the target, whose task is still running",
            Self::FailedAgain(error) => &format!("failed again: {error}"),
            Self::Overtaken => "delivered before the command was taken up",
            Self::DiscardedByAnother => "discarded by somebody else",
            Self::Refused(refusal) => &format!("refused: {refusal}"),
            Self::AlreadyGone => "refused: the case is gone",
            Self::Gone => "the case is gone",
            Self::Unfinished => "asked, and not done yet",
        };
        formatter.write_str(text)
    }
}

impl Serialize for Ending {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
