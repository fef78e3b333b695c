//! Decides which of a subscription's events are new, and which call for a reconcile.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use handoff_core::failure::Failure;
use handoff_core::position::{
    Arrival, EVENTS_KEPT, OVERLAP, Position, Reason, Run, Scope, SubscriptionState, before,
};

use handoff_salesforce::{ChangeEvent, Decoded, RawEvent, Resync};
use jiff::{SignedDuration, Timestamp};

use super::accepted::Accepted;
use super::decode::{DecodedEvent, Undecodable, decode};
use crate::error::SourceError;
use crate::messages::Mapper;
use crate::source::Events;
use crate::sources::salesforce::context::OrgContext;
use crate::sources::salesforce::envelopes::Envelopes;
use crate::sources::salesforce::sequence_keys::SequenceKeys;
use crate::sources::salesforce::{follow_ups, platform};

/// A busy subscription gets no keepalives. It has caught up when its events are this fresh.
const FRESH: SignedDuration = SignedDuration::from_mins(1);

/// What a subscription brings.
pub enum Received {
    Event(RawEvent),
    /// The topic has nothing more up to this replay id, in base64.
    Keepalive(String),
}

/// Turns what a subscription brings into the events of a turn.
pub struct Intake {
    context: Arc<OrgContext>,
    envelopes: Arc<Envelopes>,
    mapper: Arc<Mapper>,
    keys: SequenceKeys,
}

/// A turn's events, and where they leave the subscription.
pub struct Batch {
    pub events: Events,
    pub state: SubscriptionState,
    pub is_caught_up: bool,
}

impl Received {
    pub fn is_keepalive(&self) -> bool {
        matches!(self, Self::Keepalive(_))
    }

    pub fn schema_id(&self) -> Option<&str> {
        match self {
            Self::Event(event) => Some(&event.schema_id),
            Self::Keepalive(_) => None,
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Event(event) => event.payload.len(),
            Self::Keepalive(_) => 0,
        }
    }
}

impl Intake {
    pub fn new(context: &Arc<OrgContext>, mapper: &Arc<Mapper>, keys: &SequenceKeys) -> Self {
        Self {
            context: context.clone(),
            envelopes: Arc::new(Envelopes::new(&context.shared)),
            mapper: mapper.clone(),
            keys: keys.clone(),
        }
    }

    /// Moves the position past `received`, and gives what of it belongs in the journal.
    pub async fn batch(
        &self,
        received: &[Received],
        position: &mut Position,
        mut state: SubscriptionState,
    ) -> Result<Batch, SourceError> {
        let now = self.context.org.now();
        // A source that has never heard from the topic has no replay id for Salesforce to refuse, so
        // only the time since its first start shows that events may have expired.
        let may_have_expired = position.silent_since() < before(now, EVENTS_KEPT - OVERLAP);
        if position.heard.is_none() && may_have_expired {
            reconcile_expired(position);
        }
        let mut accepted = Vec::new();
        let mut is_caught_up = false;
        for item in received {
            match item {
                Received::Keepalive(replay_id) => {
                    if position.replay.keep_alive(&mut state, replay_id) {
                        self.note_expiry(position);
                    }
                    is_caught_up = true;
                }
                Received::Event(raw) => {
                    accepted.extend(self.accept(raw, position, &mut state).await?);
                    is_caught_up = position.newest > Some(before(now, FRESH));
                }
            }
        }
        position.heard = Some(Timestamp::now());
        if position.replay.is_anchored()
            && let Some(unwatched) = position.reconciles.unwatched.take()
        {
            let catch_up = Run::since(Reason::Catchup, unwatched);
            position.reconciles.add(catch_up);
        }
        let events = self.events_of(accepted).await?;
        Ok(Batch {
            events,
            state,
            is_caught_up,
        })
    }

    async fn events_of(&self, accepted: Vec<Accepted>) -> Result<Events, SourceError> {
        let records = accepted.iter().flat_map(Accepted::records).collect();
        let keys = self.keys.for_records(records).await?;
        let envelopes = self.envelopes.clone();
        let expand = move |event: Accepted| event.into_envelopes(envelopes.clone());
        let events = accepted.into_iter().flat_map(expand);
        Ok(self
            .context
            .journaling(events.map(move |envelope| keys.apply(envelope)), true))
    }

    /// Moves the position past one event. `None` if it is too old, or already journaled.
    async fn accept(
        &self,
        raw: &RawEvent,
        position: &mut Position,
        state: &mut SubscriptionState,
    ) -> Result<Option<Accepted>, SourceError> {
        let replay_id = BASE64_STANDARD.encode(&raw.replay_id);
        let now = self.context.org.now();
        let decoded = decode(&self.context, raw).await?;
        let committed = decoded.commit_time();
        match position.replay.arrive(state, &replay_id, committed, now) {
            Arrival::Drop => return Ok(None),
            Arrival::KeepAfterLoss => self.note_expiry(position),
            Arrival::Keep => {}
        }
        if let Some(committed) = committed {
            // A time in the future must not make the position claim more than it has.
            position.newest = position.newest.max(Some(committed.min(now)));
        }
        let DecodedEvent { entity, content } = decoded;
        let platform_fields = match content {
            Ok(Decoded::Change(event)) => {
                return Ok(Some(self.accept_change(event, replay_id, position).await));
            }
            Err(problem) if self.context.settings.has_records() => {
                return Ok(self.accept_undecodable(raw, &replay_id, entity, &problem, position));
            }
            Ok(Decoded::Platform { fields, .. }) => Ok(fields),
            Err(problem) => Err(Failure::permanent(problem.to_string())),
        };
        let envelope =
            platform::envelope(&self.context, &self.mapper, raw, entity, platform_fields).await?;
        let is_new = position.replay.admit(&envelope.event_key);
        Ok(is_new.then(|| Accepted::Single(envelope.into())))
    }

    /// Leaves out the records that are already journaled, and adds the reconcile that the event asks
    /// for, if any.
    async fn accept_change(
        &self,
        mut event: ChangeEvent,
        replay_id: String,
        position: &mut Position,
    ) -> Accepted {
        position.entities.insert(event.entity.clone());
        let mut record_ids = std::mem::take(&mut event.record_ids);
        let mut is_new = |id: &str| {
            let key = self.envelopes.change_key(&event, &replay_id, id);
            position.replay.admit(&key)
        };
        // The request for a reconcile has a key of its own, so that a repeat does not start another.
        let resync = event
            .resync
            .filter(|_| is_new(&format!("{}*", event.entity)));
        record_ids.retain(|id| is_new(id));
        event.record_ids = record_ids;
        if let Some(resync) = resync {
            let run = self.run_for(resync, &event).await;
            position.reconciles.add(run);
        }
        follow_ups::note(&self.context, &event, position);
        Accepted::Change { event, replay_id }
    }

    /// The reconcile for an event that does not name the records that changed.
    async fn run_for(&self, resync: Resync, event: &ChangeEvent) -> Run {
        let mut run = match resync {
            Resync::Overflow => Run::since(Reason::Overflow, event.commit_time),
            // Converting a field changes its type and its values, but no record's stamp.
            Resync::Wildcard => {
                self.context.org.forget_describe(&event.entity).await;
                Run {
                    scope: Scope::Changed(None),
                    ..Run::since(Reason::Wildcard, event.commit_time)
                }
            }
        };
        run.object = Some(event.entity.clone());
        run
    }

    /// A change event that cannot be decoded becomes a case, and a reconcile finds what it changed.
    fn accept_undecodable(
        &self,
        raw: &RawEvent,
        replay_id: &str,
        object: Option<String>,
        problem: &Undecodable,
        position: &mut Position,
    ) -> Option<Accepted> {
        let entity = object.as_deref().unwrap_or("Unknown");
        let envelope = self
            .envelopes
            .undecodable(raw, replay_id, entity, problem.to_string());
        if !position.replay.admit(&envelope.event_key) {
            return None;
        }
        tracing::warn!(
            correlationId = envelope.correlation_id,
            "source {}: undecodable event: {problem}",
            self.context.name
        );
        let mut run = Run::since(Reason::Undecodable, position.reached());
        run.object = object;
        position.reconciles.add(run);
        Some(Accepted::Single(envelope.into()))
    }

    fn note_expiry(&self, position: &mut Position) {
        let name = &self.context.name;
        tracing::warn!("source {name}: the last event that was journaled has expired");
        reconcile_expired(position);
    }
}

fn reconcile_expired(position: &mut Position) {
    let run = Run::since(Reason::Expired, position.reached());
    position.reconciles.add(run);
}
