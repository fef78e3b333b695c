//! Reading one of the user's own streams, for the queue source.

use std::ops::RangeInclusive;
use std::time::Duration;

use async_nats::jetstream::consumer::pull::BatchConfig;
use async_nats::{Message, StatusCode, Subject, Subscriber};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, future, stream};
use handoff_core::position::QueueCursor;
use handoff_core::timing::scaled;
use jiff::Timestamp;
use tokio::time::timeout;

use super::dropped::{self, Dropped};
use crate::installation::Installation;
use crate::nats::{Consumer, Stream, durable_config, pull_limit};
use crate::{Error, Outage, Result};

const EVERY_SUBJECT: &str = ">";
const PULL_LASTS: Duration = Duration::from_secs(1);
const PULL_DEADLINE: Duration = Duration::from_secs(6);
const PULL_BYTES: usize = 4 << 20;
const CONCURRENT_READS: usize = 16;

/// A consumer on one of the user's streams.
///
/// The source's position decides which messages are new. The consumer only brings messages and
/// takes acknowledgements, so nothing is lost or repeated if it forgets its place.
pub struct Queue {
    consumer: Consumer,
    filter: String,
    /// One subscription serves all pulls. On a cluster, the status that ends a pull can arrive
    /// before that pull's last messages.
    replies: Subscriber,
    inbox: String,
    /// How many pulls have been sent. Each has its number in its reply subject.
    pulls: u64,
    /// How many more messages the last pull may bring.
    awaited: usize,
    /// The most messages that the server allows in a pull.
    pull_limit: usize,
    /// The source had read all that the stream held at this time, or at a later one.
    caught_up_at: Timestamp,
}

/// What [`Queue::take`] found.
#[derive(Default)]
pub struct Taken {
    pub messages: Vec<QueueMessage>,
    /// What is missing before and between those messages.
    pub dropped: Vec<Dropped>,
    /// The stream holds nothing else for the source, through this sequence.
    pub through: u64,
}

/// A message of the user's stream. Pass it to [`Queue::ack`] once it is journaled.
pub struct QueueMessage {
    pub subject: String,
    /// Its sequence in the user's stream.
    pub sequence: u64,
    /// When that stream stored it.
    pub time: Timestamp,
    /// The first value of each header.
    pub headers: Vec<(String, String)>,
    pub payload: Bytes,
    ack_subject: Subject,
}

impl Queue {
    pub(super) async fn open(
        installation: &Installation,
        source: &str,
        stream: &str,
        filter: Option<&str>,
        position: &mut QueueCursor,
    ) -> Result<Self> {
        let connection = &installation.connection;
        let name = installation.names.prefixed(source);
        let mut config = durable_config(&name);
        config.filter_subject = filter.unwrap_or_default().to_owned();
        let inbox = connection.client.new_inbox();
        let queue = Self {
            consumer: Consumer {
                stream: Stream::new(connection, stream),
                label: format!("consumer {name}"),
                name,
            },
            filter: filter.unwrap_or(EVERY_SUBJECT).to_owned(),
            replies: connection.subscribe(format!("{inbox}.*")).await?,
            inbox,
            pulls: 0,
            awaited: 0,
            pull_limit: usize::MAX,
            caught_up_at: position.newest,
        };

        // The consumer is made before the stream is examined. If the stream is made again after
        // that, the consumer is gone with it, and pulls fail instead of reading the wrong stream.
        let created = queue.consumer.create_or_update(config).await;
        let consumer = created.map_err(|error| match error {
            Error::Missing(_) => Error::Missing(format!("stream {stream}")),
            error => error,
        })?;
        let info = queue.consumer.stream.info().await?;
        let is_new_filter = !position.through.contains_key(&queue.filter);
        if position.created != info.created {
            *position = QueueCursor {
                created: info.created,
                ..QueueCursor::default()
            };
        }
        // What left the stream before the source began to read it is no loss.
        let before_first = info.state.first_sequence.saturating_sub(1);
        let start = if is_new_filter { before_first } else { 0 };
        let through = position.through.entry(queue.filter.clone());
        through.or_insert(start);
        let last_sequence = info.state.last_sequence;
        queue
            .rewind_if_lost(source, position, last_sequence)
            .await?;

        let mut done_through = position.after(&queue.filter);
        // In other kinds of stream only an acknowledgement removes a message. So messages that are
        // journaled but not acknowledged must come again.
        if info.settings["retention"] != "limits" {
            done_through = done_through.min(consumer.floor());
        }
        queue.consumer.reset(Some(done_through + 1)).await?;
        Ok(queue)
    }

    /// A stream that has lost its newest messages gives their sequences to new ones. This moves the
    /// position back to before the first message that is newer than all that it has seen.
    async fn rewind_if_lost(
        &self,
        source: &str,
        position: &mut QueueCursor,
        last_sequence: u64,
    ) -> Result<()> {
        let stream = &self.consumer.stream;
        let just_after = position
            .newest
            .saturating_add(Duration::from_nanos(1))
            .unwrap_or(Timestamp::MAX);
        let first_unseen = stream.first_since(just_after, &self.filter).await?;
        let last_seen = first_unseen.map_or(last_sequence, |message| message.sequence - 1);
        for through in position.through.values_mut() {
            if *through > last_seen {
                tracing::warn!(
                    "source {source}: stream {} has lost its newest messages, and reuses their numbers",
                    stream.name
                );
                *through = last_seen;
            }
        }
        Ok(())
    }

    /// The subjects that it reads: `>` if the source names none.
    pub fn filter(&self) -> &str {
        &self.filter
    }

    /// The next messages after the sequence `after`, in order and with none passed over. There may
    /// be none. `most` is how many to ask the server for.
    ///
    /// Earlier messages that are redelivered are acknowledged here. After an error, open the queue
    /// again.
    pub async fn take(&mut self, after: u64, most: usize) -> Result<Taken> {
        if self.awaited == 0 {
            self.pull(most.min(self.pull_limit)).await?;
        }
        let mut messages = self.receive().await?;
        messages.sort_by_key(|message| message.sequence);
        messages.dedup_by_key(|message| message.sequence);
        let (old, new): (Vec<_>, Vec<_>) = messages
            .into_iter()
            .partition(|message| message.sequence <= after);
        self.ack(old).await?;
        let Some(last) = new.last() else {
            return self.take_nothing(after).await;
        };
        let gaps = gaps(after, &new);
        self.check_gaps(&gaps).await?;
        let mut dropped = Vec::new();
        if !gaps.is_empty() {
            let info = self.consumer.stream.info().await?;
            let judge = |gap| dropped::in_gap(gap, &self.filter, &info, self.caught_up_at);
            dropped.extend(gaps.into_iter().filter_map(judge));
        }
        self.caught_up_at = last.time;
        Ok(Taken {
            through: last.sequence,
            messages: new,
            dropped,
        })
    }

    /// Messages can also have come and gone, with none left to show the gap.
    async fn take_nothing(&mut self, after: u64) -> Result<Taken> {
        let stream = &self.consumer.stream;
        let now = Timestamp::now();
        let info = stream.info().await?;
        let through = info.state.last_sequence;
        if through > after && stream.first_after(after, &self.filter).await?.is_some() {
            return Ok(Taken::default());
        }
        let dropped = dropped::in_gap(after + 1..=through, &self.filter, &info, self.caught_up_at);
        self.caught_up_at = now;
        Ok(Taken {
            messages: Vec::new(),
            dropped: dropped.into_iter().collect(),
            through,
        })
    }

    /// Does not wait for the server to confirm. If an acknowledgement is lost, the message is
    /// redelivered, and [`Queue::take`] knows it by its sequence.
    pub async fn ack(&self, messages: Vec<QueueMessage>) -> Result<()> {
        let connection = &self.consumer.stream.connection;
        for message in messages {
            connection.ack(message.ack_subject).await?;
        }
        Ok(())
    }

    /// Most gaps between sequences are other subjects' messages, or deleted ones. But a message
    /// that the server sent to an earlier edge leaves a gap too, and must not be passed over.
    async fn check_gaps(&self, gaps: &[RangeInclusive<u64>]) -> Result<()> {
        stream::iter(gaps.to_vec())
            .map(|gap| self.check_nothing_between(gap.start() - 1, gap.end() + 1))
            .buffer_unordered(CONCURRENT_READS)
            .try_for_each(future::ok)
            .await
    }

    async fn check_nothing_between(&self, earlier: u64, later: u64) -> Result<()> {
        let stream = &self.consumer.stream;
        match stream.first_after(earlier, &self.filter).await? {
            Some(next) if next.sequence < later => {
                let outage = Outage::MessageSkipped {
                    consumer: self.consumer.label.clone(),
                    sequence: next.sequence,
                };
                Err(outage.into())
            }
            _ => Ok(()),
        }
    }

    async fn pull(&mut self, most: usize) -> Result<()> {
        self.pulls += 1;
        self.awaited = most;
        let max_payload = self.consumer.stream.connection.client.max_payload();
        let request = BatchConfig {
            batch: most,
            max_bytes: PULL_BYTES + max_payload,
            expires: Some(scaled(PULL_LASTS)),
            ..BatchConfig::default()
        };
        self.consumer.pull(self.last_pull_inbox(), &request).await
    }

    fn last_pull_inbox(&self) -> String {
        format!("{}.{}", self.inbox, self.pulls)
    }

    /// Waits for one reply, and also takes all others that have already arrived.
    async fn receive(&mut self) -> Result<Vec<QueueMessage>> {
        let Ok(Some(first)) = timeout(PULL_DEADLINE, self.replies.next()).await else {
            return Err(self.consumer.pull_unanswered());
        };
        let mut replies = vec![first];
        while let Some(Some(reply)) = self.replies.next().now_or_never() {
            replies.push(reply);
        }

        let mut messages = Vec::new();
        for reply in replies {
            if let Some(limit) = pull_limit(&reply) {
                (self.pull_limit, self.awaited) = (limit, 0);
                continue;
            }
            match reply.status {
                None | Some(StatusCode::OK) => {
                    self.awaited = self.awaited.saturating_sub(1);
                    messages.push(self.read(reply)?);
                }
                Some(status) if !is_normal_end(&reply) => {
                    return Err(self.consumer.pull_ended(status, reply.description));
                }
                Some(_) if reply.subject.as_str() == self.last_pull_inbox() => self.awaited = 0,
                // The end of an earlier pull.
                Some(_) => {}
            }
        }
        Ok(messages)
    }

    fn read(&self, reply: Message) -> Result<QueueMessage> {
        let (message, info) = self.consumer.read(reply)?;
        let headers = message
            .headers
            .iter()
            .flat_map(|headers| headers.iter())
            .filter_map(|(name, values)| Some((name.to_string(), values.first()?.to_string())))
            .collect();
        Ok(QueueMessage {
            subject: message.subject.to_string(),
            sequence: info.stream_sequence,
            time: info.stored_at,
            headers,
            payload: message.payload,
            ack_subject: info.ack_subject,
        })
    }
}

/// The runs of sequences after `after` that lie before and between these messages.
fn gaps(after: u64, messages: &[QueueMessage]) -> Vec<RangeInclusive<u64>> {
    let sequences = messages.iter().map(|message| message.sequence);
    let previous = std::iter::once(after).chain(sequences.clone());
    let between = previous
        .zip(sequences)
        .map(|(previous, next)| previous + 1..=next - 1);
    between.filter(|gap| !gap.is_empty()).collect()
}

/// Whether a status only says that a pull has expired, or has reached one of its limits. The limits
/// share status 409 with real failures, and the protocol tells them apart only by the description.
fn is_normal_end(reply: &Message) -> bool {
    let description = reply.description.as_deref().unwrap_or_default();
    reply.status == Some(StatusCode::TIMEOUT)
        || description.contains("MaxBytes")
        || description.contains("Batch Completed")
}
