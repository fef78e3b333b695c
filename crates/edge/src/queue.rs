//! JSON from a JetStream stream. A message is acknowledged only once the journal has it.

use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::failure::Failure;
use handoff_core::position::{Position, Queued};
use handoff_core::text::count;
use handoff_core::{Fields, config, keys};
use handoff_journal::{BatchRoom, Connection, Error, Outgoing, Queue, QueueMessage};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::messages::json;
use crate::source::{Context, Events, Retry, Setback, Source};

const NOTE_SILENCE_EVERY: SignedDuration = SignedDuration::from_secs(30);
const CORRELATION_HEADERS: [&str; 4] = [
    "correlation-id",
    "x-correlation-id",
    "correlationid",
    "handoff-correlation-id",
];

struct Jobs {
    context: Arc<Context>,
    settings: config::Queue,
    room: BatchRoom,
    queue: Option<Queue>,
    in_hand: Vec<QueueMessage>,
    /// How many of them the last turn gave.
    given: usize,
}

pub async fn open(
    context: &Arc<Context>,
    settings: &config::Queue,
    position: &mut Position,
) -> Result<Box<dyn Source>, Setback> {
    if position.take_total_loss() {
        position.queue = None;
    }
    let (context, room) = (
        context.clone(),
        context.journal.sources().batch_room().await?,
    );
    Ok(Box::new(Jobs {
        context,
        settings: settings.clone(),
        room,
        queue: None,
        in_hand: Vec::new(),
        given: 0,
    }))
}

/// Whether the stream exists.
pub async fn check(connection: &Connection, settings: &config::Queue) -> Result<String, Failure> {
    let stream = &settings.stream.value;
    match connection.messages_in(stream).await {
        Ok(messages) => Ok(format!(
            "stream {stream} holds {}",
            count(messages, "message")
        )),
        Err(error) => Err(Failure::outage(format!("stream {error}"))),
    }
}

impl Jobs {
    async fn connect(&self, place: &mut Queued) -> Result<Queue, Setback> {
        let (stream, filter) = (
            &self.settings.stream,
            self.settings.subject.as_ref().map(config::Subject::as_str),
        );
        self.context
            .journal
            .sources()
            .open_queue(&self.context.name, stream, filter, place)
            .await
            .map_err(|error| match error {
                Error::Missing(_) => Setback::new(
                    Retry::Soon,
                    format!("{error}; the source begins when it is made"),
                ),
                error => error.into(),
            })
    }

    async fn outgoing(&self, message: &QueueMessage) -> Result<Outgoing, Setback> {
        let (name, mapper) = (self.context.name.as_str(), &self.context.kit.mapper);
        let lowered = message
            .headers
            .iter()
            .map(|(name, value)| (name.to_ascii_lowercase(), value.as_str().into()));
        let headers = Value::Object(lowered.collect::<Fields>());
        let correlation_id = CORRELATION_HEADERS
            .iter()
            .find_map(|name| headers[name].as_str());
        // A stream that is made again, or restored from a copy, uses sequences again.
        let by_place = keys::digest([
            name,
            &message.time.to_string(),
            &message.sequence.to_string(),
        ]);
        let variables = [&message.subject.as_str().into(), &headers];
        let envelope = match mapper
            .map(json::parse(&message.payload), &variables)
            .await?
        {
            Ok(mapped) => {
                let key = mapped
                    .id
                    .as_ref()
                    .map_or(by_place, |id| keys::digest([name, id]));
                mapper.envelope(key, mapped, correlation_id, message.time)
            }
            Err(problem) => mapper.unreadable(
                by_place,
                problem,
                &message.payload,
                correlation_id,
                message.time,
            ),
        };
        let is_sound = |trace: &&str| {
            trace.len() == 55 && trace.bytes().all(|b| b == b'-' || b.is_ascii_hexdigit())
        };
        let traceparent = headers["traceparent"]
            .as_str()
            .filter(is_sound)
            .map(str::to_owned);
        Ok(Outgoing {
            envelope,
            dedupe: true,
            traceparent,
        })
    }
}

#[async_trait]
impl Source for Jobs {
    fn label(&self) -> &'static str {
        ""
    }

    async fn ready(&mut self, position: &Position, credit: u32) -> Result<(), Setback> {
        if let (Some(queue), Some(place), []) =
            (&mut self.queue, &position.queue, &self.in_hand[..])
        {
            let taken = queue
                .take(place.after(queue.filter()), credit as usize)
                .await;
            self.in_hand = taken.inspect_err(|_| {
                self.context.metrics.reconnects.add(1);
                self.queue = None;
            })?;
        }
        Ok(())
    }

    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, Setback> {
        let place = position.queue.get_or_insert_default();
        let Some(queue) = &self.queue else {
            self.queue = Some(self.connect(place).await?);
            return Ok(None);
        };
        let (mut events, mut room, mut given) = (Vec::new(), self.room, 0);
        for message in &self.in_hand {
            if !place.has(&message.subject, message.sequence) {
                let event = self.outgoing(message).await?;
                if !room.admit(&event.envelope) {
                    break;
                }
                position.newest = Some(message.time);
                events.push(event);
            }
            place
                .through
                .insert(queue.filter().to_owned(), message.sequence);
            place.newest = place.newest.max(message.time);
            given += 1;
        }
        let now = Timestamp::now();
        if given > 0
            || position
                .heard
                .is_none_or(|heard| now.duration_since(heard) > NOTE_SILENCE_EVERY)
        {
            position.heard = Some(now);
        }
        self.given = given;
        Ok(Some(Box::new(events.into_iter())))
    }

    async fn stored(&mut self) -> Result<(), Setback> {
        let journaled = self
            .in_hand
            .drain(..std::mem::take(&mut self.given))
            .collect();
        let Some(queue) = &self.queue else {
            return Ok(());
        };
        Ok(queue.ack(journaled).await?)
    }
}
