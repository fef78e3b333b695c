//! A consumer on somebody else's stream. The source's position says what is journaled; the consumer only brings
//! messages and acknowledges them, so nothing rests on what it remembers.

use std::time::Duration;

use async_nats::{Message, StatusCode, Subject, Subscriber, jetstream};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, future, stream};
use handoff_core::position::Queued;
use handoff_core::timing::scaled;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::stream::{Stream, StreamState};
use crate::{ConsumerState, Error, Result};

const EVERY_SUBJECT: &str = ">";
const PULL_LASTS: Duration = Duration::from_secs(1);
const PULL_DEADLINE: Duration = Duration::from_secs(6);
const PULL_BYTES: usize = 4 << 20;
/// A message that went to a pull which nobody reads any more comes again after this long.
const ACK_WAIT: Duration = Duration::from_secs(5);
const CONCURRENT_READS: usize = 16;

pub struct Queue {
    stream: Stream,
    consumer: String,
    filter: String,
    /// It outlasts each pull, since on a cluster the end of a pull overtakes its last messages.
    replies: Subscriber,
    inbox: String,
    pulls: u64,
    /// How many messages the last pull may still bring.
    awaited: usize,
}

pub struct QueueMessage {
    pub subject: String,
    pub sequence: u64,
    pub time: Timestamp,
    pub headers: Vec<(String, String)>,
    pub payload: Bytes,
    receipt: Subject,
}

#[derive(Deserialize)]
struct Info {
    created: Timestamp,
    config: Value,
    state: StreamState,
}

impl crate::SourceStore {
    /// Makes the consumer, and has it deliver all that `place` lacks. A place in an earlier stream is given up.
    pub async fn open_queue(
        &self,
        source: &str,
        stream: &str,
        filter: Option<&str>,
        place: &mut Queued,
    ) -> Result<Queue> {
        let inbox = self.0.connection.client.new_inbox();
        let queue = Queue {
            replies: self
                .0
                .connection
                .client
                .subscribe(format!("{inbox}.*"))
                .await
                .map_err(Error::unavailable)?,
            inbox,
            pulls: 0,
            awaited: 0,
            stream: Stream {
                connection: self.0.connection.clone(),
                name: stream.to_owned(),
            },
            consumer: self.0.names.store(source),
            filter: filter.unwrap_or(EVERY_SUBJECT).to_owned(),
        };
        let config = json!({
            "durable_name": queue.consumer,
            "deliver_policy": "all",
            "ack_policy": "explicit",
            "ack_wait": scaled(ACK_WAIT).as_nanos() as u64,
            "max_deliver": -1,
            "filter_subject": filter.unwrap_or_default(),
        });
        // The consumer comes first: should the stream be made again after this, it is gone too, and pulls fail.
        let consumer: ConsumerState = queue
            .api("CREATE", json!({"stream_name": stream, "config": config}))
            .await?;
        let Info {
            created,
            config,
            state,
        } = queue.stream.api("STREAM.INFO", Value::Null).await?;
        if place.created != created {
            if !place.through.is_empty() {
                tracing::warn!(
                    "source {source}: stream {stream} has been made again, and is read from its start"
                );
            }
            *place = Queued {
                created,
                ..Queued::default()
            };
        }
        let later = place
            .newest
            .saturating_add(Duration::from_nanos(1))
            .unwrap_or(Timestamp::MAX);
        let unseen = queue
            .stream
            .get(json!({"start_time": later, "next_by_subj": queue.filter}))
            .await?;
        let seen = unseen.map_or(state.last_sequence, |message| message.sequence - 1);
        for through in place
            .through
            .values_mut()
            .filter(|through| **through > seen)
        {
            tracing::warn!(
                "source {source}: stream {stream} has lost its newest messages, and reuses their numbers"
            );
            *through = seen;
        }
        // Where an acknowledgement is what removes a message, none may be passed over.
        let owed = if config["retention"] == "limits" {
            u64::MAX
        } else {
            consumer.floor()
        };
        queue
            .api::<IgnoredAny>(
                "RESET",
                json!({"seq": place.after(&queue.filter).min(owed) + 1}),
            )
            .await?;
        Ok(queue)
    }
}

impl Queue {
    pub fn filter(&self) -> &str {
        &self.filter
    }

    /// The messages that follow `after` with none missing, in order; perhaps none. Earlier ones that
    /// come again are acknowledged. After an error the queue must be opened again.
    pub async fn take(&mut self, after: u64, most: usize) -> Result<Vec<QueueMessage>> {
        if self.awaited == 0 {
            self.pull(most).await?;
        }
        let mut messages = self.receive().await?;
        messages.sort_by_key(|message| message.sequence);
        messages.dedup_by_key(|message| message.sequence);
        let new = messages.split_off(messages.partition_point(|message| message.sequence <= after));
        self.ack(messages).await?;

        let sequences = || new.iter().map(|message| message.sequence);
        let steps = std::iter::once(after).chain(sequences()).zip(sequences());
        let gaps: Vec<(u64, u64)> = steps
            .filter(|(earlier, later)| earlier + 1 < *later)
            .collect();
        let checks = stream::iter(gaps).map(|(earlier, later)| self.check_gap(earlier, later));
        checks
            .buffer_unordered(CONCURRENT_READS)
            .try_for_each(future::ok)
            .await?;
        Ok(new)
    }

    /// Needs no reply: a message whose acknowledgement is lost comes again, and is known by its sequence.
    pub async fn ack(&self, messages: Vec<QueueMessage>) -> Result<()> {
        for message in messages {
            self.stream
                .connection
                .client
                .publish(message.receipt, Bytes::new())
                .await
                .map_err(Error::unavailable)?;
        }
        Ok(())
    }

    /// Other subjects and deleted messages leave gaps, but so does a message that went to an earlier edge's pull.
    async fn check_gap(&self, earlier: u64, later: u64) -> Result<()> {
        match self
            .stream
            .after(earlier, &self.filter)
            .await?
            .filter(|next| next.sequence < later)
        {
            Some(next) => Err(Error::Unavailable(format!(
                "consumer {} passed over message {}",
                self.consumer, next.sequence
            ))),
            None => Ok(()),
        }
    }

    async fn pull(&mut self, most: usize) -> Result<()> {
        (self.pulls, self.awaited) = (self.pulls + 1, most);
        let client = &self.stream.connection.client;
        let subject = format!(
            "$JS.API.CONSUMER.MSG.NEXT.{}.{}",
            self.stream.name, self.consumer
        );
        let bytes = PULL_BYTES + client.max_payload();
        let request = json!({"batch": most, "max_bytes": bytes, "expires": scaled(PULL_LASTS).as_nanos() as u64});
        client
            .publish_with_reply(subject, self.last_pull(), request.to_string().into())
            .await
            .map_err(Error::unavailable)
    }

    fn last_pull(&self) -> String {
        format!("{}.{}", self.inbox, self.pulls)
    }

    /// Waits for a reply, and takes all others that have come.
    async fn receive(&mut self) -> Result<Vec<QueueMessage>> {
        let silent =
            || Error::Unavailable(format!("consumer {} did not answer a pull", self.consumer));
        let first = timeout(PULL_DEADLINE, self.replies.next())
            .await
            .ok()
            .flatten()
            .ok_or_else(silent)?;
        let rest: Vec<Message> =
            std::iter::from_fn(|| self.replies.next().now_or_never().flatten()).collect();
        let mut messages = Vec::new();
        for reply in std::iter::once(first).chain(rest) {
            let said = reply.description.as_deref().unwrap_or_default();
            let is_served = said.contains("MaxBytes") || said.contains("Batch Completed");
            match reply.status {
                None | Some(StatusCode::OK) => {
                    self.awaited = self.awaited.saturating_sub(1);
                    messages.push(self.read(reply)?);
                }
                Some(status) if status != StatusCode::TIMEOUT && !is_served => {
                    return Err(Error::Unavailable(format!(
                        "consumer {}: {status} {said}",
                        self.consumer
                    )));
                }
                Some(_) if reply.subject.as_str() == self.last_pull() => self.awaited = 0,
                Some(_) => {}
            }
        }
        Ok(messages)
    }

    fn read(&self, message: Message) -> Result<QueueMessage> {
        let delivery = jetstream::Message {
            message,
            context: jetstream::new(self.stream.connection.client.clone()),
        };
        let foreign = || {
            Error::unreadable(
                format!("a message of {}", self.stream.name),
                "no consumer sent it",
            )
        };
        let account = delivery.info().map_err(|_| foreign())?;
        let headers = delivery.headers.iter().flat_map(|headers| headers.iter());
        Ok(QueueMessage {
            subject: delivery.subject.to_string(),
            sequence: account.stream_sequence,
            time: Timestamp::from_nanosecond(account.published.unix_timestamp_nanos())
                .map_err(|_| foreign())?,
            headers: headers
                .filter_map(|(name, values)| Some((name.to_string(), values.first()?.to_string())))
                .collect(),
            payload: delivery.payload.clone(),
            receipt: delivery.reply.clone().ok_or_else(foreign)?,
        })
    }

    async fn api<T: DeserializeOwned>(&self, verb: &str, body: Value) -> Result<T> {
        let Stream { connection, name } = &self.stream;
        connection
            .api(
                &format!("CONSUMER.{verb}.{name}.{}", self.consumer),
                &format!("stream {name}"),
                body,
            )
            .await
    }
}
