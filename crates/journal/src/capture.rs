//! Writing one source's events, each batch closed by the position that it leads to.

use std::time::Duration;

use async_nats::HeaderMap;
use bytes::Bytes;
use handoff_core::backoff::Backoff;
use handoff_core::timing::scaled;
use handoff_core::{Envelope, keys};
use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::stream::{encode, fenced_on, to_json};
use crate::{Component, Error, Health, Journal, Lease, Reporter, Result};

/// The server's limit of 1,000, less the position.
const BATCH_MESSAGES: usize = 999;
const BATCH_BYTES: u64 = 4 << 20;
const CHECKPOINT_EVERY: Duration = Duration::from_millis(500);

pub struct Outgoing {
    pub envelope: Envelope,
    /// Whether the server should refuse a second message with this event key.
    pub dedupe: bool,
    pub traceparent: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct PositionMessage<P> {
    /// Lets a writer recognise a batch of its own that was stored without a reply.
    write: String,
    position: P,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Checkpoint<P> {
    journal_id: String,
    journal_sequence: u64,
    position: P,
}

pub struct Resumed<P> {
    /// Its first write must be a position alone, before the source is read: that is what shuts out an earlier edge.
    pub writer: Writer,
    /// What the journal has.
    pub position: Option<P>,
    /// The checkpoint, if it is ahead of the journal, which has then lost data.
    pub ahead: Option<P>,
}

pub struct Writer {
    journal: Journal,
    lease: Lease,
    reporter: Reporter,
    subject: String,
    /// The sequence of the last position message.
    fence: u64,
    batch_bytes: usize,
    checkpoint: watch::Sender<Option<Checkpoint<Box<RawValue>>>>,
    checkpointer: JoinHandle<()>,
}

struct Prepared {
    subject: String,
    id: Option<String>,
    traceparent: Option<String>,
    payload: Bytes,
}

/// What is left of one atomic batch, for a source whose events must never be stored without their position.
#[derive(Clone, Copy)]
pub struct BatchRoom {
    messages: usize,
    bytes: usize,
}

impl BatchRoom {
    /// Takes the room for an envelope if there is enough. The first always fits.
    pub fn admit(&mut self, envelope: &Envelope) -> bool {
        let size = to_json(envelope).map_or(0, |json| json.len());
        let fits = self.messages == BATCH_MESSAGES || self.messages > 0 && size <= self.bytes;
        if fits {
            (self.messages, self.bytes) = (self.messages - 1, self.bytes.saturating_sub(size));
        }
        fits
    }
}

impl crate::SourceStore {
    pub async fn batch_room(&self) -> Result<BatchRoom> {
        // A small journal must still take several batches, or it could be too full for the next one for ever.
        let bytes = BATCH_BYTES.min(self.events().usage().await?.max_bytes / 8) as usize;
        Ok(BatchRoom {
            messages: BATCH_MESSAGES,
            bytes,
        })
    }

    /// A source's last position, and when it was stored.
    pub async fn position<P: DeserializeOwned>(
        &self,
        source: &str,
    ) -> Result<Option<(P, Timestamp)>> {
        let Some(message) = self.0.journal.last(&self.0.names.position(source)).await? else {
            return Ok(None);
        };
        Ok(Some((
            message.decode::<PositionMessage<P>>()?.position,
            message.time,
        )))
    }

    pub async fn resume<P: DeserializeOwned>(
        &self,
        source: &str,
        lease: &Lease,
        health: &Health,
    ) -> Result<Resumed<P>> {
        let subject = self.0.names.position(source);
        // In this order, so that a checkpoint which an earlier edge is just writing cannot seem to be ahead.
        let checkpoint = self.0.checkpoints.get::<Checkpoint<P>>(source).await?;
        let last = self.0.journal.last(&subject).await?;
        let fence = last.as_ref().map_or(0, |message| message.sequence);
        let position = last
            .map(|message| message.decode::<PositionMessage<P>>())
            .transpose()?
            .map(|last| last.position);
        let ahead = checkpoint
            .filter(|saved| saved.journal_id != self.id() || saved.journal_sequence > fence);
        let batch_bytes = self.batch_room().await?.bytes;
        let (checkpoint, checkpoints) = watch::channel(None);
        let writer = Writer {
            checkpointer: tokio::spawn(keep_checkpoint(
                Journal::clone(self),
                source.to_owned(),
                lease.clone(),
                health.clone(),
                checkpoints,
            )),
            journal: Journal::clone(self),
            lease: lease.clone(),
            reporter: health.reporter(Component::source(source).part("journal")),
            subject,
            fence,
            batch_bytes,
            checkpoint,
        };
        Ok(Resumed {
            writer,
            position,
            ahead: ahead.map(|saved| saved.position),
        })
    }
}

impl Writer {
    /// Stores the events and then the position, and says how many events were new. It waits out a full or absent
    /// server, saying so in the program's health. After an error or a cancellation the writer is spent: resume again.
    pub async fn append<P: Serialize>(
        &mut self,
        events: impl IntoIterator<Item = Outgoing>,
        position: &P,
    ) -> Result<u64> {
        let position = to_raw_value(position)
            .map_err(|error| Error::Unsuitable(format!("cannot write a position: {error}")))?;
        let (mut batch, mut bytes, mut stored) = (Vec::new(), 0, 0);
        for event in events {
            let message = self.prepare(event).await?;
            if !batch.is_empty()
                && (batch.len() == BATCH_MESSAGES
                    || bytes + message.payload.len() > self.batch_bytes)
            {
                // Only the last batch may move the position.
                let unmoved = self
                    .checkpoint
                    .borrow()
                    .as_ref()
                    .map(|last| last.position.clone())
                    .ok_or(Error::Fenced)?;
                stored += self.store(&std::mem::take(&mut batch), unmoved).await?;
                bytes = 0;
            }
            bytes += message.payload.len();
            batch.push(message);
        }
        Ok(stored + self.store(&batch, position).await?)
    }

    /// Waits for the last checkpoint to be written.
    pub async fn close(self) {
        drop(self.checkpoint);
        drop(self.checkpointer.await);
    }

    async fn prepare(
        &self,
        Outgoing {
            mut envelope,
            dedupe,
            traceparent,
        }: Outgoing,
    ) -> Result<Prepared> {
        let mut pace = Backoff::default();
        let payload = loop {
            match self.journal.events().fit(&mut envelope, 0).await {
                Ok(payload) => break payload,
                Err(error) => self.wait_out(error, &mut pace).await?,
            }
        };
        let shard = keys::shard(&envelope.sequence_key, self.journal.shards());
        let subject = self
            .journal
            .0
            .names
            .event(shard, &envelope.source, &envelope.entity);
        Ok(Prepared {
            subject,
            id: dedupe.then_some(envelope.event_key),
            traceparent,
            payload,
        })
    }

    async fn store(&mut self, batch: &[Prepared], position: Box<RawValue>) -> Result<u64> {
        let closing = PositionMessage {
            write: keys::random_id(),
            position,
        };
        let payload = encode(&closing)?;
        let mut pace = Backoff::default();
        let (fence, stored) = loop {
            self.lease.check()?;
            let mut written = self.write_atomically(batch, payload.clone()).await;
            if matches!(written, Err(Error::Duplicate)) {
                written = self.write_singly(batch, payload.clone()).await;
            }
            if matches!(written, Err(Error::Conflict)) {
                written = self
                    .find_write(&closing.write)
                    .await
                    .map(|fence| (fence, batch.len() as u64));
            }
            match written {
                Ok(written) => break written,
                Err(error) => self.wait_out(error, &mut pace).await?,
            }
        };
        self.fence = fence;
        self.reporter.clear();
        let journal_id = self.journal.id().to_owned();
        self.checkpoint.send_replace(Some(Checkpoint {
            journal_id,
            journal_sequence: fence,
            position: closing.position,
        }));
        Ok(stored)
    }

    async fn wait_out(&self, error: Error, pace: &mut Backoff) -> Result<()> {
        match error {
            Error::Fenced | Error::Unsuitable(_) => return Err(error),
            Error::Full(_) => self.reporter.raise(format!(
                "{error}, so capture is paused; let the routes catch up, or raise journal.max_bytes"
            )),
            error => self.reporter.raise(error),
        }
        tokio::time::sleep(pace.step()).await;
        self.lease.check()
    }

    async fn write_atomically(&self, batch: &[Prepared], position: Bytes) -> Result<(u64, u64)> {
        let stream = &self.journal.0.journal;
        if !stream.connection.is_connected() {
            return Err(Error::Unavailable("the connection is down".to_owned()));
        }
        let id = keys::random_id();
        let place_in_batch = |headers: &mut HeaderMap, index: usize| {
            headers.insert("Nats-Batch-Id", id.as_str());
            headers.insert("Nats-Batch-Sequence", (index + 1).to_string());
        };
        for (index, message) in batch.iter().enumerate() {
            let mut headers = message.headers(HeaderMap::new());
            place_in_batch(&mut headers, index);
            let sent = stream.connection.client.publish_with_headers(
                message.subject.clone(),
                headers,
                message.payload.clone(),
            );
            sent.await.map_err(Error::unavailable)?;
        }
        let mut headers = fenced_on(&self.subject, self.fence);
        if !batch.is_empty() {
            place_in_batch(&mut headers, batch.len());
            headers.insert("Nats-Batch-Commit", "1");
        }
        Ok((
            stream
                .publish(self.subject.clone(), headers, position)
                .await?
                .sequence,
            batch.len() as u64,
        ))
    }

    /// The server refuses a whole batch for one known id, but alone it just drops that message.
    async fn write_singly(&self, batch: &[Prepared], position: Bytes) -> Result<(u64, u64)> {
        let (stream, mut stored) = (&self.journal.0.journal, 0);
        for message in batch {
            let headers = message.headers(fenced_on(&self.subject, self.fence));
            stored += u64::from(
                !stream
                    .publish(message.subject.clone(), headers, message.payload.clone())
                    .await?
                    .duplicate,
            );
        }
        Ok((self.write_atomically(&[], position).await?.0, stored))
    }

    /// The fence has moved. Either this very write moved it, or another edge did.
    async fn find_write(&self, write: &str) -> Result<u64> {
        let last = self
            .journal
            .0
            .journal
            .last(&self.subject)
            .await?
            .ok_or(Error::Fenced)?;
        if last.sequence == self.fence {
            return Err(Error::Unavailable(
                "an earlier write is still being stored".to_owned(),
            ));
        }
        let is_ours = last.decode::<PositionMessage<IgnoredAny>>()?.write == write;
        if is_ours {
            Ok(last.sequence)
        } else {
            Err(Error::Fenced)
        }
    }
}

impl Prepared {
    fn headers(&self, mut headers: HeaderMap) -> HeaderMap {
        for (name, value) in [
            ("Nats-Msg-Id", &self.id),
            ("traceparent", &self.traceparent),
        ] {
            if let Some(value) = value {
                headers.insert(name, value.as_str());
            }
        }
        headers
    }
}

/// The journal's position is the one that counts, so the checkpoint trails it and costs capture no time.
async fn keep_checkpoint(
    journal: Journal,
    source: String,
    lease: Lease,
    health: Health,
    mut checkpoints: watch::Receiver<Option<Checkpoint<Box<RawValue>>>>,
) {
    let bucket = &journal.0.checkpoints;
    let reporter = health.reporter(Component::source(&source).part("checkpoint"));
    while checkpoints.changed().await.is_ok() {
        let Some(checkpoint) = checkpoints.borrow_and_update().clone() else {
            continue;
        };
        let written = async {
            let revision = bucket.read::<IgnoredAny>(&source).await?.revision;
            lease.check()?;
            bucket.swap(&source, &checkpoint, revision, None).await
        };
        let is_open = checkpoints.has_changed().is_ok();
        match written.await {
            Ok(_) => reporter.clear(),
            Err(Error::Fenced) => break,
            Err(error) if is_open => {
                reporter.raise(error);
                checkpoints.mark_changed();
            }
            Err(_) => break,
        }
        if is_open {
            tokio::time::sleep(scaled(CHECKPOINT_EVERY)).await;
        }
    }
}
