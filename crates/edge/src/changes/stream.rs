//! The Pub/Sub subscription of one topic.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use handoff_core::config::Topic;
use handoff_core::position::{
    Arrival, EVENTS_KEPT, OVERLAP, Position, Reading, Reason, Run, Scope, before,
};
use handoff_core::{Envelope, Fields};
use handoff_journal::Outgoing;
use handoff_salesforce::{
    ChangeEvent, Decoded, Error, ErrorKind, RawEvent, Resync, Start, Subscription,
};
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, timeout_at};

use super::envelopes::Envelopes;
use super::lanes::{Lanes, Sighting};
use super::platform;
use crate::source::{Context, Events, Setback, Source, no_events};

const NOTE_KEEPALIVE_EVERY: Duration = Duration::from_secs(5);
/// A quiet topic may not answer for minutes, but a refusal comes sooner than this.
const ACCEPTED_AFTER: Duration = Duration::from_secs(10);
/// A busy stream gets no keepalives. It has caught up when its events are this fresh.
const FRESH: SignedDuration = SignedDuration::from_mins(1);
/// A batch costs the server a sync whatever its size, so a turn takes up to this many credits' worth.
const CREDITS_IN_A_TURN: usize = 5;
const MOST_BYTES_IN_A_TURN: usize = 4 << 20;

pub struct Stream {
    context: Arc<Context>,
    envelopes: Arc<Envelopes>,
    lanes: Lanes,
    caught_up: Arc<AtomicBool>,
    /// True for one subscription at most: a second from the tip would skip what came between.
    from_tip: bool,
    subscription: Option<Subscription>,
    reading: Reading,
    credit: u32,
    /// What has come and is not yet journaled. It outlives a failed turn, since Salesforce counts every delivery.
    received: VecDeque<Received>,
    /// What ended the subscription, after `received`.
    ending: Option<Error>,
    is_refused: bool,
    accepted_at: Option<Instant>,
    keepalive_noted: Option<Instant>,
}

enum Received {
    Event(RawEvent),
    Keepalive(String),
}

#[expect(
    clippy::large_enum_variant,
    reason = "nearly every value is the larger one"
)]
enum Kept {
    Change {
        event: ChangeEvent,
        replay_id: String,
    },
    Whole(Box<Envelope>),
}

impl Stream {
    pub fn new(
        context: &Arc<Context>,
        envelopes: &Arc<Envelopes>,
        lanes: &Lanes,
        from_tip: bool,
        caught_up: &Arc<AtomicBool>,
    ) -> Self {
        Self {
            context: context.clone(),
            envelopes: envelopes.clone(),
            lanes: lanes.clone(),
            caught_up: caught_up.clone(),
            from_tip,
            subscription: None,
            reading: Reading::InStep,
            credit: 1,
            received: VecDeque::new(),
            ending: None,
            is_refused: false,
            accepted_at: None,
            keepalive_noted: None,
        }
    }

    async fn subscribe(&mut self, position: &Position) -> Result<(), Setback> {
        let after = position
            .replay
            .complete
            .as_ref()
            .and_then(|id| BASE64_STANDARD.decode(id).ok());
        let (start, reading) = match after {
            _ if std::mem::take(&mut self.from_tip) => (Start::Latest, Reading::FromTip),
            Some(id) => (Start::After(id.into()), position.replay.resumed()),
            None => (Start::Earliest, position.replay.resumed()),
        };
        let subscription = self
            .context
            .org
            .subscribe(&position.topic, start, self.credit)
            .await?;
        (self.subscription, self.reading) = (Some(subscription), reading);
        (self.accepted_at, self.keepalive_noted) = (Some(Instant::now() + ACCEPTED_AFTER), None);
        Ok(())
    }

    /// Waits for one response, or for the end of the subscription.
    async fn receive(&mut self) {
        let Some(subscription) = &mut self.subscription else {
            return;
        };
        match subscription.next(self.credit).await {
            Ok(fetched) if fetched.events.is_empty() => {
                self.received.push_back(Received::Keepalive(
                    BASE64_STANDARD.encode(fetched.latest_replay_id),
                ));
            }
            Ok(fetched) => self
                .received
                .extend(fetched.events.into_iter().map(Received::Event)),
            Err(error) => (self.subscription, self.ending) = (None, Some(error)),
        }
    }

    fn has_room(&self) -> bool {
        let sizes = self.received.iter().map(|received| match received {
            Received::Event(event) => event.payload.len(),
            Received::Keepalive(_) => 0,
        });
        self.subscription.is_some()
            && self.received.len() < self.credit as usize * CREDITS_IN_A_TURN
            && sizes.sum::<usize>() < MOST_BYTES_IN_A_TURN
    }

    /// Moves the position past what was received, and gives what of it belongs in the journal.
    async fn journal(&mut self, position: &mut Position) -> Result<Events, Setback> {
        let (now, mut reading, mut kept, mut is_fresh) =
            (Timestamp::now(), self.reading, Vec::new(), false);
        // The first event goes alone, so that none is stored before the position can say where it was.
        let count = if position.replay.is_anchored() {
            self.received.len()
        } else {
            1
        };
        // Without a replay id to refuse, Salesforce cannot tell us that events have expired.
        let first_start = position.reconciles.scheduled;
        if position.heard.is_none() && first_start < before(now, EVENTS_KEPT - OVERLAP) {
            position
                .reconciles
                .add(Run::since(Reason::Expired, position.reached()));
        }
        for received in self.received.iter().take(count) {
            is_fresh = match received {
                Received::Keepalive(id) => {
                    if position.replay.keep_alive(&mut reading, id) {
                        self.note_loss(position);
                    }
                    true
                }
                Received::Event(event) => {
                    kept.extend(self.sift(event, position, &mut reading).await?);
                    position
                        .newest
                        .is_some_and(|newest| newest > before(now, FRESH))
                }
            };
        }
        position.heard = Some(now);
        if position.replay.is_anchored()
            && let Some(unwatched) = position.reconciles.unwatched.take()
        {
            position
                .reconciles
                .add(Run::since(Reason::Catchup, unwatched));
        }
        let lanes = self
            .lanes
            .assign(kept.iter().flat_map(Kept::sightings).collect())
            .await?;
        self.received.drain(..count);
        self.reading = reading;
        self.caught_up.store(is_fresh, Ordering::Relaxed);
        let envelopes = self.envelopes.clone();
        let expanded = kept
            .into_iter()
            .flat_map(move |kept| kept.expand(envelopes.clone()));
        Ok(Box::new(expanded.map(move |one| Outgoing {
            envelope: lanes.place(one),
            dedupe: true,
            traceparent: None,
        })))
    }

    async fn sift(
        &self,
        raw: &RawEvent,
        position: &mut Position,
        at: &mut Reading,
    ) -> Result<Option<Kept>, Setback> {
        let (replay_id, now) = (BASE64_STANDARD.encode(&raw.replay_id), Timestamp::now());
        let (object, decoded) = self.decode(raw).await?;
        let committed = decoded.as_ref().ok().and_then(|event| match event {
            Decoded::Change(event) => Some(event.commit_time),
            Decoded::Platform { fields, .. } => platform::created(fields),
        });
        match position.replay.arrive(at, &replay_id, committed, now) {
            Arrival::Drop => return Ok(None),
            Arrival::KeepAfterLoss => self.note_loss(position),
            Arrival::Keep => {}
        }
        position.newest = position
            .newest
            .max(committed.map(|committed| committed.min(now)));
        let mut event = match decoded {
            Ok(Decoded::Change(event)) => event,
            Ok(Decoded::Platform { fields, .. }) => {
                return self.keep_platform(raw, object, Ok(fields), position).await;
            }
            Err(problem) if !self.context.source.has_records() => {
                return self
                    .keep_platform(raw, object, Err(problem), position)
                    .await;
            }
            Err(problem) => {
                let entity = object.as_deref().unwrap_or("Unknown");
                let envelope = self.envelopes.undecodable(raw, &replay_id, entity, problem);
                if !position.replay.admit(&envelope.event_key) {
                    return Ok(None);
                }
                let (name, problem) = (
                    &self.context.name,
                    envelope.problem.as_deref().unwrap_or_default(),
                );
                tracing::warn!(
                    correlationId = envelope.correlation_id,
                    "source {name}: undecodable event: {problem}"
                );
                position.reconciles.add(Run {
                    object,
                    ..Run::since(Reason::Undecodable, position.reached())
                });
                return Ok(Some(Kept::Whole(envelope.into())));
            }
        };
        position.entities.insert(event.entity.clone());
        let ids = std::mem::take(&mut event.record_ids);
        let mut is_new = |id: &str| {
            position
                .replay
                .admit(&self.envelopes.change_key(&event, &replay_id, id))
        };
        let resync = event
            .resync
            .filter(|_| is_new(&format!("{}*", event.entity)));
        event.record_ids = ids.into_iter().filter(|id| is_new(id)).collect();
        if let Some(resync) = resync {
            let run = match resync {
                Resync::Overflow => Run::since(Reason::Overflow, event.commit_time),
                // A field's conversion changes its type and its values, but no record's stamp.
                Resync::Wildcard => {
                    self.context.org.forget_describe(&event.entity).await;
                    Run {
                        scope: Scope::Changed(None),
                        ..Run::since(Reason::Wildcard, event.commit_time)
                    }
                }
            };
            position.reconciles.add(Run {
                object: Some(event.entity.clone()),
                ..run
            });
        }
        Ok(Some(Kept::Change { event, replay_id }))
    }

    async fn keep_platform(
        &self,
        raw: &RawEvent,
        entity: Option<String>,
        fields: Result<Fields, String>,
        position: &mut Position,
    ) -> Result<Option<Kept>, Setback> {
        let envelope = platform::envelope(&self.context, raw, entity, fields).await?;
        Ok(position
            .replay
            .admit(&envelope.event_key)
            .then(|| Kept::Whole(envelope.into())))
    }

    /// The event's object as far as it is known, and the event or what is wrong with it. A schema is waited for.
    async fn decode(
        &self,
        raw: &RawEvent,
    ) -> Result<(Option<String>, Result<Decoded, String>), Setback> {
        let of_topic = self.context.source.topic().and_then(Topic::object);
        let schema = match self.context.org.schema(&raw.schema_id).await {
            Err(error) if error.kind() == ErrorKind::Rejected => {
                return Ok((of_topic, Err(error.to_string())));
            }
            schema => schema?,
        };
        let is_expected = schema.is_change() == self.context.source.has_records();
        let decoded = match schema.decode(&raw.payload) {
            Ok(_) if !is_expected => {
                Err("it is not the kind of event that its topic carries".to_owned())
            }
            decoded => decoded.map_err(|error| error.to_string()),
        };
        Ok((
            of_topic.or_else(|| is_expected.then(|| schema.entity().to_owned())),
            decoded,
        ))
    }

    fn note_loss(&self, position: &mut Position) {
        tracing::warn!(
            "source {}: the last event that was journaled has expired",
            self.context.name
        );
        position
            .reconciles
            .add(Run::since(Reason::Expired, position.reached()));
    }
}

#[async_trait]
impl Source for Stream {
    fn label(&self) -> &'static str {
        ""
    }

    async fn ready(&mut self, _: &Position, credit: u32) -> Result<(), Setback> {
        self.credit = credit;
        if self.received.is_empty() {
            match self.accepted_at {
                Some(deadline) => drop(timeout_at(deadline, self.receive()).await),
                None => self.receive().await,
            }
        }
        while self.has_room() && self.receive().now_or_never().is_some() {}
        match self.ending.take_if(|_| self.received.is_empty()) {
            Some(error) => {
                self.context.metrics.reconnects.add(1);
                self.is_refused = error.kind() == ErrorKind::ReplayRefused;
                self.caught_up.store(false, Ordering::Relaxed);
                Err(error.into())
            }
            None => Ok(()),
        }
    }

    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, Setback> {
        if std::mem::take(&mut self.is_refused) {
            self.context
                .lost_position("Salesforce refuses the replay id; resuming from its oldest event");
            position.lose_place(&self.context.source);
            return Ok(None);
        }
        if self.received.is_empty() && self.subscription.is_none() {
            return self.subscribe(position).await.map(|()| None);
        }
        self.accepted_at = None;
        if self
            .received
            .iter()
            .all(|received| matches!(received, Received::Keepalive(_)))
        {
            if self.received.is_empty()
                || self
                    .keepalive_noted
                    .is_some_and(|at| at.elapsed() < NOTE_KEEPALIVE_EVERY)
            {
                self.caught_up
                    .fetch_or(!self.received.is_empty(), Ordering::Relaxed);
                self.received.clear();
                return Ok(Some(no_events()));
            }
            self.keepalive_noted = Some(Instant::now());
        }
        self.journal(position)
            .await
            .map(Some)
            .inspect_err(|_| self.caught_up.store(false, Ordering::Relaxed))
    }

    async fn read_ahead(&mut self) {
        while self.has_room() {
            self.receive().await;
        }
    }
}

impl Kept {
    fn sightings(&self) -> Vec<Sighting<'_>> {
        let Self::Change { event, .. } = self else {
            return Vec::new();
        };
        event
            .record_ids
            .iter()
            .map(|id| Sighting {
                object: &event.entity,
                id,
                fields: &event.fields,
            })
            .collect()
    }

    fn expand(self, envelopes: Arc<Envelopes>) -> Box<dyn Iterator<Item = Envelope> + Send> {
        match self {
            Self::Whole(envelope) => Box::new(std::iter::once(*envelope)),
            Self::Change {
                mut event,
                replay_id,
            } => {
                let ids = std::mem::take(&mut event.record_ids);
                let values = std::iter::repeat_n(std::mem::take(&mut event.fields), ids.len());
                let records = ids.into_iter().zip(values);
                Box::new(
                    records
                        .map(move |(id, fields)| envelopes.change(&event, &replay_id, id, fields)),
                )
            }
        }
    }
}
