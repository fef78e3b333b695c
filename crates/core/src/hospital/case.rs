//! One event that failed on one route, and every way in which its state can change.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Refusal, Replacement, Request, Verb};
use crate::backoff::Backoff;
use crate::config::Retry;
use crate::failure::{Class, Failure, Stage};
use crate::{ChangeType, Envelope, Fields, keys};

const OWNER: &str = "handoff";
const FAILURES_REMEMBERED: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum State {
    RetryableError,
    PermanentError,
    ManualReview,
    /// The target is still working on a task for this event.
    Pending,
    Skipped,
    Resolved,
    Discarded,
}

impl State {
    pub const ALL: [Self; 7] = [
        Self::RetryableError,
        Self::PermanentError,
        Self::ManualReview,
        Self::Pending,
        Self::Skipped,
        Self::Resolved,
        Self::Discarded,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::RetryableError => "RETRYABLE_ERROR",
            Self::PermanentError => "PERMANENT_ERROR",
            Self::ManualReview => "MANUAL_REVIEW",
            Self::Pending => "PENDING",
            Self::Skipped => "SKIPPED",
            Self::Resolved => "RESOLVED",
            Self::Discarded => "DISCARDED",
        }
    }

    pub fn is_closed(self) -> bool {
        matches!(self, Self::Resolved | Self::Discarded)
    }

    pub fn holds_key(self) -> bool {
        !self.is_closed() && self != Self::Skipped
    }

    /// Nothing more happens unless somebody acts.
    pub fn is_stuck(self) -> bool {
        matches!(self, Self::PermanentError | Self::ManualReview)
    }
}

/// What happens to a key when an error is permanent or the retries are spent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    /// The key stays held until an operator acts.
    Block,
    /// The event is set aside and the key goes on.
    Skip,
    /// All that waits is replaced by the record's current state.
    Collapse,
}

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub policy: Policy,
    pub retry: Retry,
}

/// How far a delivery got, where starting again would repeat something.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Progress {
    Task(Task),
    /// The target gave this answer, which may name a task.
    Unread(Value),
    /// The target accepted the event with this answer.
    Answered(Value),
    /// These values are still to be written back. It stands for an answer that may not be stored.
    Unwritten(Fields),
}

impl Progress {
    pub fn holds_answer(&self) -> bool {
        matches!(self, Self::Answered(_) | Self::Unread(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub id: Value,
    pub polls: u32,
    pub next_poll: Timestamp,
}

/// Why an event could not be finished.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Setback {
    Failed {
        stage: Stage,
        failure: Failure,
        progress: Option<Progress>,
    },
    Pending(Task),
}

impl Setback {
    /// Drops all that the target said, which can repeat any field's value.
    pub fn withhold_answer(&mut self) {
        let Self::Failed {
            failure, progress, ..
        } = self
        else {
            return;
        };
        failure.excerpt = None;
        if progress
            .take_if(|progress| progress.holds_answer())
            .is_some()
        {
            failure.error += "; the target has the event, but its answer may not be stored, so a retry sends it again";
            (failure.class, failure.needs_review) = (Class::Permanent, true);
        }
    }
}

/// An event in the hospital.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Parked {
    pub journal_id: String,
    /// It is read as 0 once that journal has been replaced, which puts it before every event of the new one.
    pub journal_sequence: u64,
    pub envelope: Envelope,
    /// Set on the event that failed, so that its case can be opened after a crash. The rest only wait.
    pub setback: Option<Setback>,
    /// It replaces collapsed events of its record.
    pub stand_in: bool,
    pub traceparent: Option<String>,
}

/// A line of the audit trail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(with = "crate::time")]
    pub at: Timestamp,
    pub who: String,
    pub what: String,
    pub why: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Case {
    /// The parked event's sequence in the hospital stream.
    pub id: u64,
    pub route: String,
    pub shard: u32,
    pub target: String,
    pub event_key: String,
    pub journal_sequence: u64,
    pub source: String,
    pub topic: String,
    pub entity: String,
    pub record_id: Option<String>,
    pub change_type: ChangeType,
    pub replay_id: Option<String>,
    pub sequence_key: String,
    pub correlation_id: String,
    pub state: State,
    pub stage: Stage,
    pub class: Option<Class>,
    pub error: String,
    pub response: Option<String>,
    pub needs_review: bool,
    pub attempts: u32,
    #[serde(with = "crate::time")]
    pub first_failure: Timestamp,
    #[serde(with = "crate::time")]
    pub last_failure: Timestamp,
    pub next_attempt: Option<Timestamp>,
    /// The sum of the waits so far. It is not the time since the first failure, so outages and downtime cost none.
    pub retry_spent_ms: u64,
    pub progress: Option<Progress>,
    pub replacement: Option<Replacement>,
    pub request: Option<Request>,
    pub history: Vec<Entry>,
}

impl Case {
    /// A case with no history yet: `set_back` gives it its first state.
    pub fn new(
        id: u64,
        route: &str,
        shard: u32,
        target: &str,
        parked: &Parked,
        now: Timestamp,
    ) -> Self {
        let event = &parked.envelope;
        Self {
            id,
            route: route.to_owned(),
            shard,
            target: target.to_owned(),
            event_key: event.event_key.clone(),
            journal_sequence: parked.journal_sequence,
            source: event.source.clone(),
            topic: event.topic.clone(),
            entity: event.entity.clone(),
            record_id: event.record_id.clone(),
            change_type: event.change_type,
            replay_id: event.replay_id.clone(),
            sequence_key: event.sequence_key.clone(),
            correlation_id: event.correlation_id.clone(),
            state: State::Pending,
            stage: Stage::Task,
            class: None,
            error: String::new(),
            response: None,
            needs_review: false,
            attempts: 0,
            first_failure: now,
            last_failure: now,
            next_attempt: None,
            retry_spent_ms: 0,
            progress: None,
            replacement: None,
            request: None,
            history: Vec::new(),
        }
    }

    pub fn is_refetchable(&self) -> bool {
        self.record_id.is_some() && self.change_type != ChangeType::Event
    }

    /// An attempt did not finish the event. `clock_runs` is false while the route's breaker is open.
    pub fn set_back(&mut self, setback: Setback, rules: Rules, clock_runs: bool, now: Timestamp) {
        let (stage, failure) = match setback {
            Setback::Pending(task) => {
                self.request.take_if(|request| request.accepted);
                (self.state, self.stage, self.next_attempt) =
                    (State::Pending, Stage::Task, Some(task.next_poll));
                self.progress = Some(Progress::Task(task));
                return;
            }
            Setback::Failed {
                stage,
                failure,
                progress,
            } => {
                self.progress = progress;
                (stage, failure)
            }
        };
        if failure.class == Class::Outage {
            self.next_attempt = Some(now);
            return;
        }
        self.request.take_if(|request| request.accepted);
        if self.attempts == 0 {
            self.first_failure = now;
        }
        (self.stage, self.class, self.last_failure) = (stage, Some(failure.class), now);
        (self.error, self.response, self.needs_review) =
            (failure.error, failure.excerpt, failure.needs_review);
        self.next_attempt = None;
        self.state = match failure.class {
            _ if self.needs_review => State::ManualReview,
            Class::Retryable => self.schedule(rules.retry, clock_runs, now),
            _ => State::PermanentError,
        };
        self.attempts += 1;
        self.note_failure(now);
        if self.state.is_stuck() && !self.needs_review && rules.policy == Policy::Skip {
            self.state = State::Skipped;
            self.note(now, "skip", "the route's policy");
        }
    }

    fn schedule(&mut self, retry: Retry, clock_runs: bool, now: Timestamp) -> State {
        let left = retry
            .budget
            .0
            .saturating_sub(Duration::from_millis(self.retry_spent_ms));
        if left.is_zero() {
            return State::ManualReview;
        }
        let wait = Backoff::nth(retry.first.0, retry.max.0, self.attempts).min(left);
        if clock_runs {
            self.retry_spent_ms += wait.as_nanos().div_ceil(1_000_000) as u64;
        }
        self.next_attempt = now.checked_add(wait).ok();
        State::RetryableError
    }

    /// The event is dealt with: delivered, filtered out, or covered by a fresh read.
    pub fn resolve(&mut self, how: &str, now: Timestamp) {
        if let Some(overtaken) = self.request.take().filter(|request| !request.accepted) {
            self.note(
                now,
                "overtaken",
                &format!(
                    "{}'s {} came too late",
                    overtaken.who,
                    overtaken.verb.name()
                ),
            );
        }
        self.close(State::Resolved);
        self.note(now, "resolved", how);
    }

    /// A closed case keeps its audit trail, but nothing that may hold field values.
    fn close(&mut self, state: State) {
        (self.state, self.next_attempt, self.progress, self.response) = (state, None, None, None);
        if let Some(replacement) = &mut self.replacement {
            replacement.edit = None;
        }
    }

    /// The operator's half of a command.
    pub fn ask(&mut self, request: Request) -> Result<(), Refusal> {
        match (&self.request, &request.verb) {
            _ if self.state.is_closed() => return Err(Refusal::Closed),
            // A send that waits for a target to come back can still be called off.
            (Some(earlier), verb) if !earlier.accepted || verb.sends() => {
                return Err(Refusal::Busy {
                    who: earlier.who.clone(),
                    verb: earlier.verb.name(),
                });
            }
            (_, Verb::Skip) if self.state == State::Skipped => return Err(Refusal::Skipped),
            (_, Verb::Refetch | Verb::Collapse) if !self.is_refetchable() => {
                return Err(Refusal::NoRecord);
            }
            _ => self.request = Some(request),
        }
        Ok(())
    }

    /// Both halves, for a case whose event is gone.
    pub fn give_up(&mut self, request: Request) -> Result<(), Refusal> {
        if request.verb != Verb::Discard && !self.state.is_closed() {
            return Err(Refusal::NoEvent);
        }
        let now = request.at;
        self.request = None;
        self.ask(request).map(|()| self.accept(now))
    }

    /// The owner's half: takes up the request that waits, if one does.
    pub fn accept(&mut self, now: Timestamp) {
        let Some(request) = self.request.take_if(|request| !request.accepted) else {
            return;
        };
        let (who, why) = (request.who.clone(), request.why.clone());
        self.history.push(Entry {
            at: request.at,
            who,
            what: request.verb.name().to_owned(),
            why,
        });
        // Newer changes have passed a skipped one, so its own values would undo them.
        let overtaken = self.state == State::Skipped && self.is_refetchable();
        match &request.verb {
            Verb::Skip => return (self.state, self.next_attempt) = (State::Skipped, None),
            Verb::Discard => return self.close(State::Discarded),
            Verb::Retry if !overtaken => {}
            Verb::Retry | Verb::Refetch | Verb::Collapse => self.replace(true, None),
            Verb::Repair(edit) => {
                let earlier = self
                    .replacement
                    .as_mut()
                    .and_then(|earlier| earlier.edit.take())
                    .filter(|_| !overtaken);
                self.replace(
                    overtaken,
                    Some(earlier.unwrap_or_default().then(edit.clone())),
                );
            }
        }
        if self.state == State::Skipped {
            self.state = State::ManualReview;
        }
        self.next_attempt = Some(now);
        self.request = Some(Request {
            accepted: true,
            ..request
        });
    }

    /// The record's current state is to be sent, in place of this event and of those behind it.
    pub fn collapse(&mut self, now: Timestamp) {
        if self.request.is_none() && self.history.iter().all(|entry| entry.what != "collapse") {
            self.note(now, "collapse", "the route's policy");
        }
        self.replace(true, None);
        self.next_attempt = Some(now);
    }

    fn replace(&mut self, refetch: bool, edit: Option<super::Edit>) {
        let earlier = self.replacement.take();
        let earlier_key = earlier
            .as_ref()
            .map_or(&self.event_key, |earlier| &earlier.event_key);
        let event_key = keys::digest([earlier_key.as_str(), &self.route, &self.id.to_string()]);
        let refetch = refetch || earlier.is_some_and(|earlier| earlier.refetch);
        self.replacement = Some(Replacement {
            event_key,
            refetch,
            edit,
        });
        self.progress = None;
    }

    fn note(&mut self, at: Timestamp, what: &str, why: &str) {
        self.history.push(Entry {
            at,
            who: OWNER.to_owned(),
            what: what.to_owned(),
            why: Some(why.to_owned()),
        });
    }

    /// Failures are endless, so only the first and the latest stay. Dispositions all stay.
    fn note_failure(&mut self, now: Timestamp) {
        let failures: Vec<usize> = (0..self.history.len())
            .filter(|&at| self.history[at].what == "failed")
            .collect();
        if failures.len() >= FAILURES_REMEMBERED {
            self.history.remove(failures[1]);
        }
        self.note(now, "failed", &self.error.clone());
    }
}
