//! One attempt at one event, for both of a lane's loops: the call, the ruling on it, and what must
//! be stored before anything else is sent.

use std::sync::Arc;

use handoff_core::Envelope;
use handoff_core::breaker::{Evidence, Ruling};
use handoff_core::failure::{Blame, Class, Effect, Failure, Stage};
use handoff_core::hospital::{Edit, Gone, Note, Progress, Replacement, Resolution, Setback};
use handoff_core::position::Reason;
use handoff_journal::Result;
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use super::session::Session;
use crate::attempt::{Attempt, Outcome};
use crate::breaker::Permit;
use crate::stages::record_reads::{Journaled, Need};

/// An event that is being sent, with what its earlier attempts have shown.
pub(super) struct Outgoing {
    /// The event as it was journaled or parked. Its note is stored under this one's key.
    pub original: Arc<Envelope>,
    /// What is sent: the original, or what replaces it.
    pub envelope: Arc<Envelope>,
    pub sequence: u64,
    pub traceparent: Option<String>,
    pub edit: Option<Edit>,
    pub is_wanted: bool,
    /// It is a read that also stands for changes which were journaled after it.
    pub stands_in: bool,
    pub progress: Option<Progress>,
    pub is_retry: bool,
    pub was_stuck: bool,
    pub note: Note,
    pub evidence: Evidence,
}

/// What follows from an attempt.
#[expect(
    clippy::large_enum_variant,
    reason = "it is matched at once, and never stored"
)]
pub(super) enum Dispatched {
    Finished(Resolution),
    /// The breaker opened while the call waited for its turn.
    NotSent,
    Setback(Setback, Ruling),
}

impl Outgoing {
    pub fn new(
        envelope: Arc<Envelope>,
        sequence: u64,
        traceparent: Option<String>,
        note: Note,
    ) -> Self {
        Self {
            original: envelope.clone(),
            envelope,
            sequence,
            traceparent,
            edit: None,
            is_wanted: false,
            stands_in: false,
            progress: None,
            is_retry: false,
            was_stuck: false,
            note,
            evidence: Evidence::default(),
        }
    }

    /// Sends a new event in the original's place.
    pub fn replace(&mut self, replacement: &Replacement) {
        let envelope = Arc::make_mut(&mut self.envelope);
        if replacement.refetch {
            envelope.become_refetch(replacement.event_key.clone());
        } else {
            envelope.event_key.clone_from(&replacement.event_key);
        }
        self.edit.clone_from(&replacement.edit);
        self.is_wanted |= replacement.is_wanted;
        self.stands_in |= replacement.refetch;
    }

    pub async fn dispatch(
        &mut self,
        session: &Session<'_>,
        permit: Permit<'_>,
    ) -> Result<Dispatched> {
        if let Some(since) = session.notes.before_call(&self.envelope).await? {
            self.note
                .calls
                .record_unknown(since, session.notes.settle());
            self.store_note(session).await?;
        }
        // A mirror would keep the row aside, if Salesforce has not confirmed the deletion.
        if session.erasures.of_record(&self.envelope).is_some()
            && session.lane.route.settings.is_mirror()
            && self.envelope.reason == Some(Reason::Unconfirmed.name())
        {
            Arc::make_mut(&mut self.envelope).reason = None;
        }
        let is_resumed = self.progress.is_some();
        let (mut outcome, found_gone) = self.attempt(session, &permit).await;
        let mut ruling = self.rule(session, &permit, &mut outcome, is_resumed);
        if ruling == Some(Ruling::Done) {
            // The stages after the target still run, with no answer.
            self.progress = Some(Progress::Answered(Value::Null));
            (outcome, _) = Box::pin(self.attempt(session, &permit)).await;
            // That made no call, so the breaker does not hear of it.
            ruling = None;
        }
        drop(permit);
        let gone = found_gone.then_some(match outcome {
            Outcome::Filtered => Gone::Dropped,
            _ => Gone::SentAsDelete,
        });
        if !is_resumed && gone != self.note.gone {
            self.note.gone = gone;
            let event_key = &self.original.event_key;
            let notes = &session.notes;
            Box::pin(notes.put_if_room(self.sequence, event_key, &self.note)).await?;
        }
        match outcome {
            Outcome::NotSent => Ok(Dispatched::NotSent),
            Outcome::Filtered => Ok(Dispatched::Finished(Resolution::Filtered)),
            Outcome::Delivered => Ok(Dispatched::Finished(Resolution::Delivered)),
            Outcome::Setback(setback) => {
                if let Setback::Failed { failure, .. } = &setback {
                    self.store_call(session, failure).await?;
                }
                Ok(Dispatched::Setback(setback, ruling.unwrap_or(Ruling::Case)))
            }
        }
    }

    fn need(&self, session: &Session<'_>) -> Need {
        // Before a retry, someone may have mended the record in a way that raises no event.
        let is_fresh = self.stands_in || self.is_retry;
        Need {
            // A read from before the session may have values that are erased now.
            begun_after: if is_fresh {
                Instant::now()
            } else {
                session.opened
            },
            newer_than: Some(Journaled {
                sequence: self.sequence,
                received_at: self.envelope.received_at,
            }),
        }
    }

    /// Also gives [`Attempt::found_gone`].
    async fn attempt(&mut self, session: &Session<'_>, permit: &Permit<'_>) -> (Outcome, bool) {
        let mut attempt = Attempt {
            envelope: self.envelope.clone(),
            sequence: self.sequence,
            need: self.need(session),
            edit: self.edit.as_ref(),
            is_wanted: self.is_wanted,
            progress: self.progress.take(),
            is_retry: self.is_retry,
            was_stuck: self.was_stuck,
            calls: self.note.calls,
            is_singled_out: self.evidence.is_singled_out(),
            withdrawn: permit.withdrawn.clone(),
            holder: session.holder.clone(),
            traceparent: self.traceparent.clone(),
            found_gone: false,
        };
        let lane = session.lane;
        let outcome = lane.route.pipeline.attempt(&lane.shard, &mut attempt).await;
        (outcome, attempt.found_gone)
    }

    /// Tells the breaker what the outcome shows of the target, and rules on a failure.
    fn rule(
        &mut self,
        session: &Session<'_>,
        permit: &Permit<'_>,
        outcome: &mut Outcome,
        is_resumed: bool,
    ) -> Option<Ruling> {
        let health = &session.lane.health;
        let got_through = || match is_resumed {
            true => permit.resumed(&self.envelope, health),
            false => permit.answered(&self.envelope, health),
        };
        let (stage, failure, has_progress) = match outcome {
            Outcome::NotSent | Outcome::Filtered => return None,
            Outcome::Delivered | Outcome::Setback(Setback::Pending(_)) => {
                got_through();
                return None;
            }
            Outcome::Setback(Setback::Failed {
                stage,
                failure,
                progress,
            }) => (*stage, failure, progress.is_some()),
        };
        if failure.blame() == Blame::Event {
            // A request that could not be built says nothing of the target.
            if has_progress || stage == Stage::Task || failure.call.began.is_some() {
                got_through();
            }
            return Some(Ruling::Case);
        }
        match permit.failed(&self.envelope, stage, failure, &mut self.evidence, health) {
            // Only a case can record that the target has the event already.
            Ruling::Suspend if has_progress => {
                failure.class = Class::Retryable;
                Some(Ruling::Case)
            }
            ruling => Some(ruling),
        }
    }

    /// Stores what a failed call means for the key's later events, and for this event's next call.
    async fn store_call(&mut self, session: &Session<'_>, failure: &Failure) -> Result<()> {
        let notes = &session.notes;
        if !notes.tracks_calls() {
            return Ok(());
        }
        let now = Timestamp::now();
        if failure.call.effect == Effect::Unknown {
            session
                .hold(&self.envelope, failure.call.began.unwrap_or(now))
                .await?;
        }
        let earlier = self.note.calls;
        self.note.calls.record(failure, notes.settle(), now);
        if self.note.calls != earlier {
            self.store_note(session).await?;
        }
        Ok(())
    }

    async fn store_note(&self, session: &Session<'_>) -> Result<()> {
        let event_key = &self.original.event_key;
        session
            .notes
            .put(self.sequence, event_key, &self.note)
            .await
    }
}
