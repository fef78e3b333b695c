//! What came of a command, case by case.

use std::fmt::{self, Display};
use std::sync::Arc;

use handoff_core::hospital::{Action, Case, Refusal, State};
use handoff_core::text::count;
use serde::{Serialize, Serializer};

use super::summary::SharedTexts;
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
    /// Unknown if the case had gone.
    pub state: Option<State>,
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
    FailedAgain(Arc<str>),
    /// An automatic retry delivered the event first.
    Overtaken,
    DiscardedByAnother,
    /// The case could not take the request.
    Refused(Refusal),
    /// The case is not as the operator saw it, so it was left alone.
    Changed,
    /// The case had gone before the request could be written.
    AlreadyGone,
    /// The case went while the request was waiting.
    Gone,
    /// The request was still waiting when the command gave up.
    Unfinished,
}

/// What is needed to tell how a request ended, once it has been written into a case.
pub(super) struct Asked {
    /// The write that stored the request.
    pub revision: u64,
    pub state: State,
    pub action: Action,
    /// How often the case had been acted on before.
    pub earlier_actions: usize,
    pub is_accepted: bool,
}

impl Asked {
    /// Whether the request sends something to the target.
    pub fn sends(&self) -> bool {
        !matches!(self.action, Action::Skip | Action::Discard)
    }

    /// How the request ended, given a case that no longer holds it.
    pub fn ending(&self, now: &Case, texts: &mut SharedTexts) -> Ending {
        let mut new_actions = actions(now).skip(self.earlier_actions);
        let was_overtaken = new_actions.any(|action| action == Action::Overtaken);
        match (self.action, now.state) {
            (Action::Skip, State::Skipped) => Ending::Skipped,
            (Action::Discard, State::Discarded) => Ending::Discarded,
            (_, State::Resolved) if self.sends() && !was_overtaken => Ending::Resolved,
            (_, State::Pending) if self.sends() => Ending::TaskRunning,
            (_, State::Resolved) => Ending::Overtaken,
            (_, State::Discarded) => Ending::DiscardedByAnother,
            _ => Ending::FailedAgain(texts.share(&now.error)),
        }
    }
}

/// A case's history without its failures, of which it keeps only some.
pub(super) fn actions(case: &Case) -> impl Iterator<Item = Action> {
    let entries = case.history.iter().map(|entry| entry.what);
    entries.filter(|action| *action != Action::Failed)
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
    pub(super) fn new(id: u64, state: Option<State>, ending: Ending) -> Self {
        let ok = matches!(
            ending,
            Ending::Resolved | Ending::Skipped | Ending::Discarded | Ending::TaskRunning
        );
        Self {
            id,
            ok,
            state,
            ending,
        }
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
            Self::Changed => "left alone: it has changed since it was shown",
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
