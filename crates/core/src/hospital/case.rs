//! One event that failed on one route, and every way in which its state can change.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::audit::{Action, Entry, HANDOFF, Resolution};
use super::parked::{Parked, Progress, Setback};
use super::request::{Edit, Refusal, Replacement, Request, Verb};
use super::state::{Policy, Rules, State};
use crate::backoff::Backoff;
use crate::breaker::PATIENCE;
use crate::config::Retry;
use crate::failure::{Class, FailedRequest, Failure, Stage};
use crate::timing::scaled;
use crate::{ChangeType, keys};

const FAILURES_REMEMBERED: usize = 20;

/// The record of one event that failed on one route, or whose task is still running.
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
    /// An excerpt of the target's answer.
    pub response: Option<String>,
    #[serde(default)]
    pub failed_request: Option<Box<FailedRequest>>,
    /// The target may have acted on the event, so only an operator can say whether to send it
    /// again.
    pub needs_review: bool,
    /// No other event has been seen to get through between its failures, so the fault may be the
    /// target's.
    #[serde(default)]
    pub may_be_outage: bool,
    pub attempts: u32,
    #[serde(with = "crate::time")]
    pub first_failure: Timestamp,
    #[serde(with = "crate::time")]
    pub last_failure: Timestamp,
    pub next_attempt: Option<Timestamp>,
    /// How much of the retry budget is used: the sum of the waits so far. Outages and downtime do
    /// not count.
    pub retry_spent_ms: u64,
    pub progress: Option<Progress>,
    pub replacement: Option<Replacement>,
    pub request: Option<Request>,
    /// The audit trail, oldest first.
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
            failed_request: None,
            needs_review: false,
            may_be_outage: false,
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

    /// Whether the event is about a record, whose current state can be read in its place.
    pub fn is_refetchable(&self) -> bool {
        self.record_id.is_some() && self.change_type.is_of_record(&self.topic)
    }

    /// How the case was resolved, if it was.
    pub fn resolution(&self) -> Option<Resolution> {
        self.history.last()?.resolution
    }

    /// Whether an operator or the route's policy has asked for this case to be collapsed.
    pub fn was_collapsed(&self) -> bool {
        self.history
            .iter()
            .any(|entry| entry.what == Action::Collapse)
    }

    /// Records an attempt that did not finish the event. `clock_runs` says whether the next wait
    /// counts against the retry budget, which it does not while the route's breaker is open.
    pub fn set_back(&mut self, setback: Setback, rules: Rules, clock_runs: bool, now: Timestamp) {
        match setback {
            Setback::Pending(task) => {
                self.finish_accepted_request();
                self.state = State::Pending;
                self.stage = Stage::Task;
                self.next_attempt = Some(task.next_poll);
                self.progress = Some(Progress::Task(task));
            }
            // An outage says nothing about this event, so it does not count as an attempt.
            Setback::Failed {
                failure, progress, ..
            } if failure.class == Class::Outage => {
                self.progress = progress;
                self.next_attempt = Some(now);
            }
            Setback::Failed {
                stage,
                failure,
                progress,
            } => {
                self.finish_accepted_request();
                self.stage = stage;
                self.progress = progress;
                self.fail(failure, rules, clock_runs, now);
            }
        }
    }

    /// An accepted request asks for one attempt, so it is over once that has been made.
    fn finish_accepted_request(&mut self) {
        self.request.take_if(|request| request.accepted);
    }

    fn fail(&mut self, failure: Failure, rules: Rules, clock_runs: bool, now: Timestamp) {
        if self.attempts == 0 {
            self.first_failure = now;
        }
        self.last_failure = now;
        self.class = Some(failure.class);
        self.error = failure.error;
        self.response = failure.excerpt;
        self.failed_request = failure.request;
        self.needs_review = failure.needs_review;
        self.may_be_outage = failure.is_ambiguous && !failure.needs_review;
        self.next_attempt = None;
        let least_wait = failure.retry_after.unwrap_or_default();
        self.state = match failure.class {
            _ if self.needs_review => State::ManualReview,
            Class::Retryable => self.schedule(rules.retry, least_wait, clock_runs, now),
            _ => State::PermanentError,
        };
        // If it was the target that was wrong, the case heals when the target does.
        if self.state == State::PermanentError && self.may_be_outage && rules.policy != Policy::Skip
        {
            let wait = scaled(PATIENCE).min(rules.retry.max.0);
            self.schedule(rules.retry, wait, clock_runs, now);
        }
        self.attempts += 1;
        self.note_failure(now);
        if self.state.is_stuck() && !self.needs_review && rules.policy == Policy::Skip {
            self.state = State::Skipped;
            self.note(now, Action::Skip, "the route's policy");
        }
    }

    /// Sets the time of the next retry, unless the budget is spent. Returns the state that follows.
    fn schedule(
        &mut self,
        retry: Retry,
        least_wait: Duration,
        clock_runs: bool,
        now: Timestamp,
    ) -> State {
        let left = retry
            .budget
            .0
            .saturating_sub(Duration::from_millis(self.retry_spent_ms));
        if left.is_zero() {
            return State::ManualReview;
        }
        let wait = Backoff::nth(retry.first.0, retry.max.0, self.attempts)
            .min(left)
            .max(least_wait);
        if clock_runs {
            self.retry_spent_ms += wait.as_nanos().div_ceil(1_000_000) as u64;
        }
        self.next_attempt = now.checked_add(wait).ok();
        State::RetryableError
    }

    /// Closes the case because its event needs nothing more.
    pub fn resolve(&mut self, how: Resolution, now: Timestamp) {
        if let Some(request) = self.request.take()
            && !request.accepted
        {
            let why = format!("{}'s {} came too late", request.who, request.verb.name());
            self.note(now, Action::Overtaken, &why);
        }
        self.close(State::Resolved);
        self.history.push(Entry::resolved(now, how));
    }

    /// A closed case keeps its audit trail, but nothing that may hold field values.
    fn close(&mut self, state: State) {
        self.state = state;
        self.next_attempt = None;
        self.drop_values();
    }

    /// For `handoff erase`. It also drops a repair that waits, and the reasons that operators gave.
    pub fn erase_values(&mut self) {
        self.drop_values();
        self.request
            .take_if(|request| matches!(request.verb, Verb::Repair(_)));
        if let Some(request) = &mut self.request {
            request.why = None;
        }
        for entry in self.history.iter_mut().filter(|entry| entry.who != HANDOFF) {
            entry.why = None;
        }
    }

    fn drop_values(&mut self) {
        self.progress = None;
        self.response = None;
        self.failed_request = None;
        if let Some(replacement) = &mut self.replacement {
            replacement.edit = None;
        }
    }

    /// Stores an operator's request in the case, where the shard's owner will find it.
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

    /// Discards a case whose event is gone. No worker looks at such a case, so the request is both
    /// stored and accepted here.
    pub fn give_up(&mut self, request: Request) -> Result<(), Refusal> {
        if request.verb != Verb::Discard && !self.state.is_closed() {
            return Err(Refusal::NoEvent);
        }
        let now = request.at;
        self.request = None;
        self.ask(request)?;
        self.accept(now);
        Ok(())
    }

    /// The shard's owner takes up the request that waits, if there is one. A skip or a discard is
    /// done at once. Any other request stays in the case until its attempt has been made.
    pub fn accept(&mut self, now: Timestamp) {
        let Some(request) = self.request.take_if(|request| !request.accepted) else {
            return;
        };
        self.history.push(Entry::requested(&request));
        // Newer changes may have been delivered since a skip, and the event's own values would undo
        // them.
        let is_stale = self.state == State::Skipped && self.is_refetchable();
        match &request.verb {
            Verb::Skip => {
                self.may_be_outage = false;
                self.state = State::Skipped;
                self.next_attempt = None;
                return;
            }
            Verb::Discard => {
                self.close(State::Discarded);
                return;
            }
            Verb::Retry if !is_stale => {}
            Verb::Retry | Verb::Refetch | Verb::Collapse => self.replace(true, None),
            Verb::Repair(edit) => {
                let earlier = self
                    .replacement
                    .as_mut()
                    .and_then(|earlier| earlier.edit.take())
                    .filter(|_| !is_stale)
                    .unwrap_or_default();
                self.replace(is_stale, Some(earlier.then(edit.clone())));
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

    /// Retries a case that the route's policy skipped, now that its failure has turned out to be the
    /// beginning of an outage.
    pub fn reopen(&mut self, now: Timestamp) {
        let request = Request {
            verb: Verb::Retry,
            who: HANDOFF.to_owned(),
            why: Some("every call was failing".to_owned()),
            at: now,
            accepted: false,
        };
        if self.state == State::Skipped && self.may_be_outage && self.ask(request).is_ok() {
            self.accept(now);
        }
    }

    /// The record's current state is to be sent, in place of this event and of those behind it.
    /// `is_wanted` says whether the route's `when` wanted any of those.
    pub fn collapse(&mut self, is_wanted: bool, now: Timestamp) {
        if self.request.is_none() && !self.was_collapsed() {
            self.note(now, Action::Collapse, "the route's policy");
        }
        self.replace(true, None);
        if let Some(replacement) = &mut self.replacement {
            replacement.is_wanted |= is_wanted;
        }
        self.next_attempt = Some(now);
    }

    /// Arranges for a new event to be sent in this one's place. It gets a new key, so that the
    /// target does not take it for a repeat.
    fn replace(&mut self, refetch: bool, edit: Option<Edit>) {
        let earlier = self.replacement.take();
        let earlier_key = earlier
            .as_ref()
            .map_or(&self.event_key, |earlier| &earlier.event_key);
        let event_key = keys::digest([earlier_key.as_str(), &self.route, &self.id.to_string()]);
        let refetch = refetch || earlier.as_ref().is_some_and(|earlier| earlier.refetch);
        let is_wanted =
            self.stage.follows_filter() || earlier.is_some_and(|earlier| earlier.is_wanted);
        self.replacement = Some(Replacement {
            event_key,
            refetch,
            is_wanted,
            edit,
        });
        self.progress = None;
    }

    fn note(&mut self, at: Timestamp, what: Action, why: &str) {
        self.history.push(Entry::automatic(at, what, why));
    }

    /// A case can fail without end, so the trail keeps only the first failure and the latest ones.
    fn note_failure(&mut self, now: Timestamp) {
        let failures: Vec<usize> = (0..self.history.len())
            .filter(|&at| self.history[at].what == Action::Failed)
            .collect();
        if failures.len() >= FAILURES_REMEMBERED {
            self.history.remove(failures[1]);
        }
        self.note(now, Action::Failed, &self.error.clone());
    }
}
