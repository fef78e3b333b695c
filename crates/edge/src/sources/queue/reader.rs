//! Reading a queue. A message is acknowledged only once the journal has it.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;
use handoff_core::loss::Loss;
use handoff_core::position::{Position, QueueCursor};
use handoff_core::{Fields, config, keys, time};
use handoff_journal::{BatchRoom, Dropped, Error, Outgoing, Queue, QueueMessage};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::error::{SourceError, SourceErrorKind};
use crate::messages::{Fallbacks, Mapper, headers, json, side_by_side};
use crate::source::{Context, Events, Reader};

/// How often an idle queue writes its position, to show that it is still being read.
const NOTE_SILENCE_EVERY: SignedDuration = SignedDuration::from_secs(30);

pub struct QueueReader {
    context: Arc<Context>,
    settings: config::Queue,
    mapper: Arc<Mapper>,
    room: BatchRoom,
    /// `None` until it is connected, and again after an error.
    queue: Option<Queue>,
    /// Messages that have been received and not yet acknowledged, in order.
    unacked: Vec<QueueMessage>,
    /// How many of those the last `read` moved the cursor past.
    read_count: usize,
    /// What the stream has dropped among or before those messages, until that is reported.
    dropped: Vec<Dropped>,
    /// Besides those messages, the stream has nothing to read through this sequence. The cursor
    /// follows this only now and then, since other subjects' messages move it too.
    taken_through: u64,
}

impl QueueReader {
    pub async fn new(
        context: &Arc<Context>,
        settings: &config::Queue,
        mapper: &Arc<Mapper>,
    ) -> Result<Self, SourceError> {
        Ok(Self {
            context: context.clone(),
            settings: settings.clone(),
            mapper: mapper.clone(),
            room: context.journal.sources().batch_room().await?,
            queue: None,
            unacked: Vec::new(),
            read_count: 0,
            dropped: Vec::new(),
            taken_through: 0,
        })
    }

    async fn connect(&self, cursor: &mut QueueCursor) -> Result<Queue, SourceError> {
        let Context { name, journal, .. } = &*self.context;
        let stream = &self.settings.stream;
        let filter = self.settings.subject.as_ref().map(config::Subject::as_str);
        let earlier = cursor.clone();
        match journal
            .sources()
            .open_queue(name, stream, filter, cursor)
            .await
        {
            Ok(queue) => {
                if !earlier.through.is_empty() && earlier.created != cursor.created {
                    let range = format!(
                        "any messages after number {} of the stream {} that was made at {}",
                        earlier.after(queue.filter()),
                        stream.value,
                        time::format(earlier.created),
                    );
                    let cause = "that stream has been deleted and made again";
                    self.context
                        .report_loss(&self.context.loss(range, cause))
                        .await?;
                }
                Ok(queue)
            }
            Err(error @ Error::Missing(_)) => {
                let message = format!("{error}; the source begins when it is made");
                Err(SourceError::new(SourceErrorKind::Transient, message).caused_by(error))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// One loss for all that a turn has found, since a limit for each subject leaves many gaps.
    fn loss(&self) -> Option<Loss> {
        let (oldest, newest) = (self.dropped.first()?, self.dropped.last()?);
        let (first, last) = (oldest.sequences.start(), newest.sequences.end());
        let which = match (oldest.is_certain, self.dropped.len()) {
            (true, 1) => "",
            (true, _) => "some of ",
            (false, _) => "any with its subject among ",
        };
        let stream = &self.settings.stream.value;
        let range = format!("{which}messages {first} to {last} of stream {stream}");
        let cause = "they left the stream before they were read, as by its own limits";
        let size = |dropped: &Dropped| dropped.sequences.end() - dropped.sequences.start() + 1;
        Some(Loss {
            events: Some(self.dropped.iter().map(size).sum()),
            ..self.context.loss(range, cause)
        })
    }

    async fn event_of(&self, message: &QueueMessage) -> Result<Outgoing, SourceError> {
        let name = self.context.name.as_str();
        let headers = lowercase_headers(message);
        let fallbacks = Fallbacks {
            correlation_id: headers::correlation_id(&headers),
            time: message.time,
        };
        // The time is in the key because a stream that is made again, or restored, reuses sequences.
        let key_by_sequence = keys::digest([
            name,
            &message.time.to_string(),
            &message.sequence.to_string(),
        ]);
        let subject = Value::from(message.subject.as_str());
        let body = json::parse(&message.payload);
        let envelope = match self.mapper.map(body, &[&subject, &headers]).await? {
            Ok(mapped) => {
                let key = match &mapped.id {
                    Some(id) => keys::digest([name, id]),
                    None => key_by_sequence,
                };
                self.mapper.envelope(key, mapped, fallbacks)
            }
            Err(problem) => {
                self.mapper
                    .unreadable(key_by_sequence, problem, &message.payload, fallbacks)
            }
        };
        Ok(Outgoing {
            envelope,
            dedupe: true,
            traceparent: headers::traceparent(&headers),
        })
    }
}

#[async_trait]
impl Reader for QueueReader {
    async fn ready(&mut self, position: &Position, credit: u32) -> Result<(), SourceError> {
        if self.unacked.is_empty()
            && self.dropped.is_empty()
            && let Some(queue) = &mut self.queue
            && let Some(cursor) = position.cursor::<QueueCursor>()?
        {
            let after = cursor.after(queue.filter()).max(self.taken_through);
            match queue.take(after, credit as usize).await {
                Ok(taken) => {
                    self.unacked = taken.messages;
                    self.dropped = taken.dropped;
                    self.taken_through = taken.through.max(after);
                }
                Err(error) => {
                    self.context.metrics.reconnects.add(1);
                    self.queue = None;
                    return Err(error.into());
                }
            }
        }
        Ok(())
    }

    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, SourceError> {
        let mut cursor: QueueCursor = position.cursor()?.unwrap_or_default();
        let Some(queue) = &self.queue else {
            self.queue = Some(self.connect(&mut cursor).await?);
            self.taken_through = 0;
            position.set_cursor(&cursor)?;
            return Ok(None);
        };
        let loss = self.loss();
        if let Some(loss) = &loss {
            self.context.report_loss(loss).await?;
            self.dropped.clear();
        }
        let bodies = self
            .unacked
            .iter()
            .map(|message| json::parse(&message.payload));
        let bodies = bodies.map(Result::unwrap_or_default);
        if let Err(refusal) = self.mapper.check_exclusions(bodies, position).await {
            // The next try takes these messages again, with any that have come behind them.
            self.queue = None;
            self.unacked.clear();
            return Err(refusal);
        }
        let mut events = Vec::new();
        let mut room = self.room;
        let mut read_count = 0;
        let width = side_by_side(self.unacked.iter().map(|message| message.payload.len()));
        'batch: for messages in self.unacked.chunks(width) {
            let mapped = join_all(messages.iter().map(|message| self.event_of(message))).await;
            for (message, event) in messages.iter().zip(mapped) {
                if !cursor.has(&message.subject, message.sequence) {
                    let event = event?;
                    if !room.admit(&event.envelope) {
                        break 'batch;
                    }
                    position.newest = Some(message.time);
                    events.push(event);
                }
                cursor
                    .through
                    .insert(queue.filter().to_owned(), message.sequence);
                cursor.newest = cursor.newest.max(message.time);
                read_count += 1;
            }
        }
        let now = Timestamp::now();
        let silence = position.heard.map(|heard| now.duration_since(heard));
        let has_news = read_count > 0 || loss.is_some();
        if has_news || silence.is_none_or(|silence| silence > NOTE_SILENCE_EVERY) {
            position.heard = Some(now);
            if self.unacked.is_empty() {
                let through = cursor.after(queue.filter()).max(self.taken_through);
                cursor.through.insert(queue.filter().to_owned(), through);
            }
        }
        position.set_cursor(&cursor)?;
        self.read_count = read_count;
        Ok(Some(Box::new(events.into_iter())))
    }

    async fn stored(&mut self) -> Result<(), SourceError> {
        let journaled = self.unacked.drain(..self.read_count).collect();
        self.read_count = 0;
        if let Some(queue) = &self.queue {
            queue.ack(journaled).await?;
        }
        Ok(())
    }
}

/// The headers as expressions get them in `$headers`.
fn lowercase_headers(message: &QueueMessage) -> Value {
    let mut headers = Fields::new();
    for (name, value) in &message.headers {
        headers.insert(name.to_ascii_lowercase(), value.as_str().into());
    }
    Value::Object(headers)
}
