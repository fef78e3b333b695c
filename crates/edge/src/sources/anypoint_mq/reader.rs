//! Reading a queue: receive a batch, journal it, acknowledge it.
//!
//! Each delivery brings a message nearer to the dead-letter queue. So nothing is received until the
//! last batch has been journaled and acknowledged, and the journal has room for the next.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use handoff_core::failure::Failure;
use handoff_core::position::Position;
use handoff_core::text::count;
use handoff_core::time;
use handoff_journal::BatchRoom;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::broker::Broker;
use super::cursor::MqCursor;
use super::message::{Lock, Message};
use crate::error::{SourceError, SourceErrorKind};
use crate::messages::Mapper;
use crate::source::{Context, Events, Reader};

/// A poll may come back empty at once, and each is billed.
const EMPTY_POLL_SPACING: Duration = Duration::from_secs(2);

pub struct MqReader {
    context: Arc<Context>,
    broker: Arc<Broker>,
    mapper: Arc<Mapper>,
    room: BatchRoom,
    next_poll: Instant,
    /// When the queue last answered a poll.
    heard: Option<Timestamp>,
    /// The messages of the last poll that are not acknowledged, in order.
    received: Vec<Message>,
    /// The identities of the first of those, which `read` has given.
    journaled: Vec<String>,
    /// The identities of acknowledged messages that the cursor still has.
    acked: Vec<String>,
}

impl MqReader {
    pub async fn new(
        context: &Arc<Context>,
        broker: &Arc<Broker>,
        mapper: &Arc<Mapper>,
    ) -> Result<Self, SourceError> {
        Ok(Self {
            context: context.clone(),
            broker: broker.clone(),
            mapper: mapper.clone(),
            room: context.journal.sources().batch_room().await?,
            next_poll: Instant::now(),
            heard: None,
            received: Vec::new(),
            journaled: Vec::new(),
            acked: Vec::new(),
        })
    }

    async fn check_journal_has_room(&self) -> Result<(), SourceError> {
        let usage = self.context.journal.events().usage().await?;
        if BatchRoom::fits_in(&usage) {
            return Ok(());
        }
        let problem = "the journal is nearly full, so capture is paused; let the routes catch up, \
                       or raise journal.max_bytes";
        Err(SourceError::new(SourceErrorKind::Transient, problem))
    }

    /// The queue does not say what it has dropped, but a long silence shows that it may have.
    async fn report_expiry(&self, position: &Position, now: Timestamp) -> Result<(), SourceError> {
        let cursor: MqCursor = position.cursor()?.unwrap_or_default();
        let expired_before = cursor.expired_before(now);
        let Some(heard) = position.heard.filter(|heard| *heard < expired_before) else {
            return Ok(());
        };
        let range = format!(
            "any messages that waited in queue {} at {}, or came soon after",
            self.broker.queue(),
            time::format(heard)
        );
        let cause = "the queue was not read for longer than its messages' time to live";
        let loss = self.context.loss(range, cause);
        self.context.report_loss(&loss).await
    }

    async fn acknowledge(&mut self) -> Result<(), SourceError> {
        let messages = &self.received[..self.journaled.len()];
        let locks: Vec<Lock> = messages.iter().map(|it| it.lock.clone()).collect();
        if locks.is_empty() {
            return Ok(());
        }
        let have_left = self.broker.acknowledge(&locks).await;
        let have_left = have_left.map_err(|failure| self.failed(failure))?;
        self.received.drain(..locks.len());
        let mut refused = 0;
        for (identity, has_left) in self.journaled.drain(..).zip(have_left) {
            match has_left {
                true => self.acked.push(identity),
                false => refused += 1,
            }
        }
        if refused == 0 {
            return Ok(());
        }
        let problem = format!(
            "queue {} refused the ack of {}, as when a lock has run out; what comes again is not \
             journaled twice",
            self.broker.queue(),
            count(refused, "journaled message")
        );
        Err(SourceError::new(SourceErrorKind::Transient, problem))
    }

    /// Retries are slow, since calls are billed and logins are limited.
    fn failed(&self, failure: Failure) -> SourceError {
        self.context.metrics.reconnects.add(1);
        let kind = match failure.retry_after {
            Some(wait) => SourceErrorKind::Throttled(wait.max(EMPTY_POLL_SPACING)),
            None => SourceErrorKind::Persistent,
        };
        SourceError::new(kind, failure.error)
    }
}

#[async_trait]
impl Reader for MqReader {
    async fn ready(&mut self, _: &Position, credit: u32) -> Result<(), SourceError> {
        self.acknowledge().await?;
        if !self.received.is_empty() {
            return Ok(());
        }
        if self.next_poll > Instant::now() {
            sleep_until(self.next_poll).await;
        }
        self.check_journal_has_room().await?;
        let began = Instant::now();
        let received = self.broker.receive(credit).await;
        self.received = received.map_err(|failure| self.failed(failure))?;
        if self.received.is_empty() {
            self.next_poll = began + EMPTY_POLL_SPACING;
        }
        self.heard = Some(Timestamp::now());
        Ok(())
    }

    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, SourceError> {
        if let Some(heard) = self.heard {
            self.report_expiry(position, heard).await?;
            position.heard = Some(heard);
        }
        let bodies = self.received.iter().map(Message::parsed_body);
        let bodies = bodies.map(Result::unwrap_or_default);
        self.mapper.check_exclusions(bodies, position).await?;

        let mut cursor: MqCursor = position.cursor()?.unwrap_or_default();
        let mut room = self.room;
        let mut events = Vec::new();
        let mut identities = Vec::new();
        for message in &self.received {
            let (event, identity) = message.event(&self.context, &self.mapper).await?;
            if !room.admit(&event.envelope) {
                break;
            }

            cursor.time_to_live = message.time_to_live();
            let is_new = cursor.note_message(&identity, &event.envelope.event_key);
            identities.push(identity);
            if is_new {
                position.newest = position.newest.max(Some(event.envelope.commit_timestamp));
                events.push(event);
            }
        }
        self.acked.retain(|key| !identities.contains(key));
        cursor.note_acked(&self.acked);
        position.set_cursor(&cursor)?;
        self.acked.clear();
        self.journaled = identities;
        Ok(Some(Box::new(events.into_iter())))
    }

    async fn stored(&mut self) -> Result<(), SourceError> {
        self.acknowledge().await
    }
}
