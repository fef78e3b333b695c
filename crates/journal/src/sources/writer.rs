//! Writing one source's events in batches, each of which ends with the source's position.

use std::ops::Range;
use std::sync::Arc;

use async_nats::HeaderMap;
use bytes::Bytes;
use handoff_core::backoff::Backoff;
use handoff_core::erasure::Erasures;
use handoff_core::{Envelope, keys};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::ahead::EventsAhead;
use super::batch::{BatchRoom, TOO_LARGE};
use super::checkpoint::{Checkpoint, Checkpointer};
use super::interrupted::InterruptedAppends;
use crate::events::Blobs;
use crate::format::encode;
use crate::installation::Installation;
use crate::names::{CHECKPOINTS, JOURNAL};
use crate::nats::{Stream, fenced_on};
use crate::{Component, ErasureStore, Error, Full, Health, Lease, Outage, Reporter, Result};

/// A lone server makes and removes files for each atomic batch, which costs more than so many
/// single writes.
const SMALL_BATCH: usize = 6;

/// An event on its way into the journal.
pub struct Outgoing {
    pub envelope: Envelope,
    /// Whether the server should drop the event if it has recently stored one with its event key.
    pub dedupe: bool,
    /// The W3C trace context, which the worker continues.
    pub traceparent: Option<String>,
}

/// The message that ends a batch.
#[derive(Serialize, Deserialize)]
pub(super) struct PositionMessage<P> {
    /// Random. By this a writer recognises its own batch, if that was stored but the reply lost.
    #[serde(rename = "write")]
    write_id: String,
    pub position: P,
    #[serde(default, skip_serializing_if = "EventsAhead::is_empty")]
    pub ahead: EventsAhead,
    /// See [`InterruptedAppends::spans`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub interrupted: Vec<Range<u64>>,
    /// The first release did not write it.
    #[serde(default)]
    pub batch: Option<BatchSummary>,
}

/// Enough to tell later whether a hole in the journal has taken anything of this source's.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct BatchSummary {
    /// The sequence of the source's previous position.
    pub follows: u64,
    pub events: usize,
}

/// What a writer must know of the journal.
pub(super) struct Start {
    /// The sequence of the source's last position.
    pub fence: u64,
    pub events_ahead: EventsAhead,
    pub interrupted: InterruptedAppends,
    pub empty_batch: BatchRoom,
    /// Whether small batches are better written one message at a time.
    pub writes_singly: bool,
}

/// Appends one source's events and positions to the journal.
///
/// Each write is fenced on the source's previous position. So once a newer edge has written, this
/// one gets [`Error::Fenced`] and stores nothing.
pub struct Writer {
    installation: Arc<Installation>,
    journal: Stream,
    blobs: Blobs,
    erasures: ErasureStore,
    lease: Lease,
    reporter: Reporter,
    position_subject: String,
    /// The sequence of the source's last position.
    fence: u64,
    events_ahead: EventsAhead,
    interrupted: InterruptedAppends,
    empty_batch: BatchRoom,
    writes_singly: bool,
    checkpointer: Checkpointer,
}

/// An event in the form in which it is published.
struct EventMessage {
    subject: String,
    dedupe_id: Option<String>,
    traceparent: Option<String>,
    payload: Bytes,
}

/// How many of a batch's events have been written one by one, so that a retry goes on from there.
#[derive(Default)]
struct Progress {
    written: usize,
    duplicates: usize,
}

impl Writer {
    pub(super) fn new(
        installation: &Arc<Installation>,
        source: &str,
        lease: &Lease,
        health: &Health,
        start: Start,
    ) -> Self {
        let checkpoints = installation.bucket(CHECKPOINTS);
        Self {
            installation: installation.clone(),
            journal: installation.stream(JOURNAL),
            blobs: Blobs::new(installation),
            erasures: ErasureStore::new(installation),
            lease: lease.clone(),
            reporter: health.reporter(Component::source(source).part("journal")),
            position_subject: installation.names.position(source),
            fence: start.fence,
            events_ahead: start.events_ahead,
            interrupted: start.interrupted,
            empty_batch: start.empty_batch,
            writes_singly: start.writes_singly,
            checkpointer: Checkpointer::start(checkpoints, source, lease, health),
        }
    }

    /// Stores the events and then the position, and returns how many of the events were new. Erased
    /// events are left out.
    ///
    /// While the server is full or away it retries, and reports that in the program's health. After
    /// an error or a cancellation, do not use this writer again: resume the source for a new one.
    pub async fn append<P: Serialize>(
        &mut self,
        events: impl IntoIterator<Item = Outgoing>,
        position: &P,
    ) -> Result<u64> {
        let position = to_raw_value(position)
            .map_err(|error| Error::Unsuitable(format!("cannot write a position: {error}")))?;
        let mut batch = Vec::new();
        let mut room = self.empty_batch;
        let mut new_events = 0;
        let mut still_ahead = self.events_ahead.clone();
        let erasures = self.erasures().await?;
        for mut event in events {
            if self.interrupted.take(&event.envelope.event_key)
                || event.dedupe && still_ahead.take(&event.envelope.event_key)
                || !erasures.admit(&mut event.envelope)
            {
                continue;
            }
            let message = self.prepare(event).await?;
            while !room.admit_bytes(message.payload.len()) {
                self.interrupted.open(self.fence);
                // Only the last batch may move the position, so this one repeats the old position.
                let old_position = self.checkpointer.position().ok_or(Error::Fenced)?;
                new_events += self.store(&batch, old_position).await?;
                batch.clear();
                room = self.empty_batch;
            }
            batch.push(message);
        }
        self.events_ahead = still_ahead;
        self.interrupted.close();
        new_events += self.store(&batch, position).await?;
        Ok(new_events)
    }

    /// Waits for the last checkpoint to be written.
    pub async fn close(self) {
        self.checkpointer.close().await;
    }

    async fn erasures(&self) -> Result<Arc<Erasures>> {
        let mut backoff = Backoff::default();
        loop {
            match self.erasures.recent().await {
                Ok(erasures) => return Ok(erasures),
                Err(error) => self.wait_to_retry(error, &mut backoff).await?,
            }
        }
    }

    async fn prepare(&self, event: Outgoing) -> Result<EventMessage> {
        let mut envelope = event.envelope;
        let mut backoff = Backoff::default();
        let payload = loop {
            match self.blobs.fit(&mut envelope, 0).await {
                Ok(payload) => break payload,
                Err(error) => self.wait_to_retry(error, &mut backoff).await?,
            }
        };
        let shard = keys::shard(&envelope.sequence_key, self.installation.shards);
        let names = &self.installation.names;
        Ok(EventMessage {
            subject: names.event(shard, &envelope.source, &envelope.entity),
            dedupe_id: event.dedupe.then_some(envelope.event_key),
            traceparent: event.traceparent,
            payload,
        })
    }

    /// Retries one batch until it is stored, and returns how many of its events were new.
    async fn store(&mut self, batch: &[EventMessage], position: Box<RawValue>) -> Result<u64> {
        let ending = PositionMessage {
            write_id: keys::random_id(),
            position,
            ahead: self.events_ahead.clone(),
            interrupted: self.interrupted.spans.clone(),
            batch: Some(BatchSummary {
                follows: self.fence,
                events: batch.len(),
            }),
        };
        let payload = encode(&ending)?;
        let mut backoff = Backoff::default();
        let mut progress = Progress::default();
        self.fence = loop {
            self.lease.check()?;
            match self
                .try_store(batch, &mut progress, &payload, &ending.write_id)
                .await
            {
                Ok(sequence) => break sequence,
                Err(error) => self.wait_to_retry(error, &mut backoff).await?,
            }
        };

        self.reporter.clear();
        self.checkpointer.update(Checkpoint {
            journal_id: self.installation.journal_id.clone(),
            journal_sequence: self.fence,
            position: ending.position,
        });
        Ok((batch.len() - progress.duplicates) as u64)
    }

    /// Gives the position's sequence.
    async fn try_store(
        &self,
        batch: &[EventMessage],
        progress: &mut Progress,
        position: &Bytes,
        write_id: &str,
    ) -> Result<u64> {
        let is_small = self.writes_singly
            && batch.len() <= SMALL_BATCH
            && batch.iter().all(|message| message.dedupe_id.is_some());
        let written = if is_small || progress.written > 0 {
            self.write_one_by_one(batch, progress, position).await
        } else {
            match self.write_atomically(batch, position).await {
                // The server refuses such a batch as a whole, but of single messages only the duplicate.
                Err(
                    Error::Duplicate
                    | Error::Refused {
                        code: TOO_LARGE, ..
                    },
                ) => self.write_one_by_one(batch, progress, position).await,
                written => written,
            }
        };
        match written {
            Err(Error::Conflict) => self.find_own_write(write_id).await,
            written => written,
        }
    }

    /// Reports the error and sleeps, or returns it if no retry can succeed.
    async fn wait_to_retry(&self, error: Error, backoff: &mut Backoff) -> Result<()> {
        match error {
            Error::Fenced | Error::Unsuitable(_) => return Err(error),
            Error::Full(Full::Store(_)) => self.reporter.raise(format!(
                "{error}, so capture is paused; let the routes catch up, or raise journal.max_bytes"
            )),
            error => self.reporter.raise(error),
        }
        tokio::time::sleep(backoff.step()).await;
        self.lease.check()
    }

    /// The events get no replies. The position commits the batch, and its reply speaks for all.
    async fn write_atomically(&self, batch: &[EventMessage], position: &Bytes) -> Result<u64> {
        let connection = &self.journal.connection;
        connection.check_connected()?;
        let batch_id = keys::random_id();
        let add_batch_headers = |headers: &mut HeaderMap, index: usize| {
            headers.insert("Nats-Batch-Id", batch_id.as_str());
            headers.insert("Nats-Batch-Sequence", (index + 1).to_string());
        };
        for (index, message) in batch.iter().enumerate() {
            let mut headers = HeaderMap::new();
            message.add_headers(&mut headers);
            add_batch_headers(&mut headers, index);
            connection
                .client
                .publish_with_headers(message.subject.clone(), headers, message.payload.clone())
                .await
                .map_err(Error::client)?;
        }
        let mut headers = self.fence_headers();
        if !batch.is_empty() {
            add_batch_headers(&mut headers, batch.len());
            headers.insert("Nats-Batch-Commit", "1");
        }
        let subject = self.position_subject.clone();
        let stored = self.journal.publish(subject, headers, position.clone());
        Ok(stored.await?.sequence)
    }

    /// Each write waits for the one before, so that one which is refused is not overtaken.
    async fn write_one_by_one(
        &self,
        batch: &[EventMessage],
        progress: &mut Progress,
        position: &Bytes,
    ) -> Result<u64> {
        for message in &batch[progress.written..] {
            let mut headers = self.fence_headers();
            message.add_headers(&mut headers);
            let stored = self
                .journal
                .publish(message.subject.clone(), headers, message.payload.clone())
                .await?;
            progress.written += 1;
            progress.duplicates += usize::from(stored.duplicate);
        }
        self.write_atomically(&[], position).await
    }

    /// After a conflict: either an earlier try of this write was stored and its reply lost, or
    /// another edge has written. Returns the position's sequence in the first case.
    async fn find_own_write(&self, write_id: &str) -> Result<u64> {
        let last = self.journal.last(&self.position_subject).await?;
        let last = last.ok_or(Error::Fenced)?;
        if last.sequence == self.fence {
            return Err(Outage::WriteInProgress.into());
        }
        let stored: PositionMessage<IgnoredAny> = last.decode()?;
        if stored.write_id != write_id {
            return Err(Error::Fenced);
        }
        Ok(last.sequence)
    }

    fn fence_headers(&self) -> HeaderMap {
        fenced_on(&self.position_subject, self.fence)
    }
}

impl EventMessage {
    fn add_headers(&self, headers: &mut HeaderMap) {
        if let Some(id) = &self.dedupe_id {
            headers.insert("Nats-Msg-Id", id.as_str());
        }
        if let Some(traceparent) = &self.traceparent {
            headers.insert("traceparent", traceparent.as_str());
        }
    }
}
