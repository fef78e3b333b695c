//! One durable pull consumer, on the journal or on a queue.

use std::collections::HashMap;
use std::time::Duration;

use async_nats::jetstream::consumer::pull::BatchConfig;
use async_nats::jetstream::consumer::{AckPolicy, Config, DeliverPolicy, SequenceInfo};
use async_nats::{Message, StatusCode, Subject, jetstream};
use handoff_core::timing::scaled;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::stream::Stream;
use crate::format::to_json;
use crate::{Error, Outage, Result};

/// If the server sends a message to a program that has died, it redelivers it after this long. It
/// outlasts a pull, so a program that is still busy with a message does not get it twice.
pub(crate) const ACK_WAIT: Duration = Duration::from_secs(5);

/// Half of the entries after which a leader takes a snapshot.
const FOLLOWING_LAG: u64 = 512;
/// Two of a leader's heartbeats.
const FOLLOWING_SILENCE: Duration = Duration::from_secs(2);

/// A node that is starting can answer before the consumer's leader does.
const PLACEHOLDER_TRIES: u32 = 20;
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);

pub(crate) struct Consumer {
    pub stream: Stream,
    pub name: String,
    /// What errors call it.
    pub label: String,
}

/// How far a consumer has got, as the server reports it.
// Narrower than the client's type, which would fail a whole listing if somebody else's consumer
// had a policy that the client does not know.
#[derive(Clone, Debug, Deserialize)]
pub struct ConsumerState {
    pub(crate) name: String,
    pub(crate) config: ConsumerSettings,
    delivered: SequenceInfo,
    ack_floor: SequenceInfo,
    num_ack_pending: u64,
    num_pending: u64,
    /// The server's clock.
    ts: Option<Timestamp>,
    cluster: Option<Cluster>,
}

#[derive(Clone, Debug, Deserialize)]
struct Cluster {
    leader: Option<String>,
    /// The leader is not among them.
    #[serde(default)]
    replicas: Vec<Replica>,
}

/// A replica of a consumer, as its leader sees it.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Replica {
    /// That of its node, or a placeholder if the leader has not heard from the node since it started.
    name: String,
    /// The node's id, which the leader always knows.
    pub peer: String,
    #[serde(default)]
    offline: bool,
    /// It has stored all that the leader has committed.
    pub current: bool,
    /// How many entries it lacks.
    #[serde(default)]
    lag: u64,
    /// Nanoseconds since the leader heard from it, or 0 if it never has.
    #[serde(default)]
    active: u64,
}

impl Replica {
    /// Under load, a healthy replica is seldom quite current.
    pub fn is_following(&self) -> bool {
        !self.offline
            && self.lag < FOLLOWING_LAG
            && (1..FOLLOWING_SILENCE.as_nanos()).contains(&self.active.into())
    }
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct ConsumerSettings {
    #[serde(default)]
    pub max_ack_pending: i64,
    #[serde(default)]
    pub filter_subjects: Vec<String>,
    #[serde(default)]
    pub metadata: HashMap<String, String>,
}

/// What the server says about one delivery of a message.
pub(crate) struct DeliveryInfo {
    pub stream_sequence: u64,
    pub stored_at: Timestamp,
    /// Counts all of the consumer's deliveries, from 1 after each reset.
    pub consumer_sequence: u64,
    pub is_redelivery: bool,
    pub ack_subject: Subject,
}

impl ConsumerState {
    /// How many events are not yet acknowledged, including those in flight.
    pub fn backlog(&self) -> u64 {
        self.num_pending + self.num_ack_pending
    }

    /// The ack floor: all of the consumer's events through this sequence are acknowledged. It does
    /// not move past other consumers' events, so on an idle consumer it can be far behind.
    pub fn floor(&self) -> u64 {
        self.ack_floor.stream_sequence
    }

    /// A counter that rises with every acknowledged event, and starts again at a reset.
    pub fn finished(&self) -> u64 {
        self.ack_floor.consumer_sequence
    }

    /// How many messages it has sent since it was made or reset, redeliveries included.
    pub(crate) fn sent(&self) -> u64 {
        self.delivered.consumer_sequence
    }

    pub(crate) fn unacknowledged(&self) -> u64 {
        self.num_ack_pending
    }

    /// Whether it has sent nothing since it was made or reset.
    pub(crate) fn is_fresh(&self) -> bool {
        self.sent() == 0
    }

    /// Those besides the leader. There are none on a single server.
    pub(crate) fn replicas(&self) -> impl Iterator<Item = &Replica> {
        self.cluster.iter().flat_map(|cluster| &cluster.replicas)
    }

    /// The nodes whose replicas would miss a reset now.
    pub fn absent_nodes(&self) -> impl Iterator<Item = &str> {
        let absent = self.replicas().filter(|replica| !replica.is_following());
        absent.map(|replica| replica.name.as_str())
    }

    /// The leader's name, if it is one of these nodes. The server gives only the others' ids.
    pub(crate) fn leader_among(&self, peers: &[String]) -> Option<&String> {
        let follows = |peer: &String| self.replicas().any(|replica| replica.peer == *peer);
        let leader = self.cluster.as_ref()?.leader.as_ref();
        leader.filter(|_| !peers.iter().all(follows))
    }

    pub(crate) fn is_replicated(&self) -> bool {
        self.replicas().next().is_some()
    }

    /// A member of a cluster that is starting gives zeros, and names no cluster.
    fn may_be_placeholder(&self) -> bool {
        self.cluster.is_none() && self.is_fresh() && self.floor() == 0
    }

    /// How long ago it last sent a message, if the server knows.
    pub(crate) fn last_sent(&self) -> Option<Duration> {
        let sent = self.delivered.last_active?.unix_timestamp_nanos();
        let age = self
            .ts?
            .duration_since(Timestamp::from_nanosecond(sent).ok()?);
        Some(age.try_into().unwrap_or_default())
    }

    /// The sequence of the newest event that has been delivered and not yet acknowledged.
    pub fn in_flight(&self) -> Option<u64> {
        (self.num_ack_pending > 0).then_some(self.delivered.stream_sequence)
    }
}

/// The settings that all of Handoff's consumers share: every message, until it is acknowledged.
pub(crate) fn durable_config(name: &str) -> Config {
    Config {
        durable_name: Some(name.to_owned()),
        // A consumer that is made with a start sequence refuses to be reset to before it.
        deliver_policy: DeliverPolicy::All,
        ack_policy: AckPolicy::Explicit,
        ack_wait: scaled(ACK_WAIT),
        max_deliver: -1,
        ..Config::default()
    }
}

impl Consumer {
    /// Every consumer of a stream.
    pub async fn list(stream: &Stream) -> Result<Vec<ConsumerState>> {
        #[derive(Deserialize)]
        struct Page {
            total: usize,
            consumers: Option<Vec<ConsumerState>>,
        }

        let mut all = Vec::new();
        loop {
            let request = json!({"offset": all.len()});
            let page: Page = stream.api("CONSUMER.LIST", request).await?;
            let consumers = page.consumers.unwrap_or_default();
            let is_empty = consumers.is_empty();
            all.extend(consumers);
            if is_empty || all.len() >= page.total {
                return Ok(all);
            }
        }
    }

    /// `None` if there is no such consumer.
    pub async fn state(&self) -> Result<Option<ConsumerState>> {
        for _ in 0..PLACEHOLDER_TRIES {
            let state: ConsumerState = match self.api("INFO", Value::Null).await {
                Err(Error::Missing(_)) => return Ok(None),
                state => state?,
            };
            if !state.may_be_placeholder() || self.stream.settings().await?["num_replicas"] == 1 {
                return Ok(Some(state));
            }
            sleep(ASK_AGAIN_AFTER).await;
        }
        Err(Outage::Starting(self.label.clone()).into())
    }

    /// Fails with [`Error::Refused`] if the consumer exists with other settings.
    pub async fn create(&self, config: Config) -> Result<ConsumerState> {
        self.configure(config, "create").await
    }

    pub async fn create_or_update(&self, config: Config) -> Result<ConsumerState> {
        self.configure(config, "").await
    }

    async fn configure(&self, config: Config, action: &str) -> Result<ConsumerState> {
        let request = json!({"stream_name": self.stream.name, "config": config, "action": action});
        self.api("CREATE", request).await
    }

    /// Makes it deliver from a sequence, or else from its first unacknowledged message.
    pub async fn reset(&self, from: Option<u64>) -> Result<()> {
        let request = match from {
            // To the server, 0 is the same as no sequence.
            Some(sequence) => json!({"seq": sequence.max(1)}),
            None => Value::Null,
        };
        self.api::<IgnoredAny>("RESET", request).await?;
        Ok(())
    }

    /// It is no error if the consumer is already gone.
    pub async fn delete(&self) -> Result<()> {
        match self.api::<IgnoredAny>("DELETE", Value::Null).await {
            Ok(_) | Err(Error::Missing(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Asks the server to send messages to `inbox`, followed by a status when the pull expires.
    pub async fn pull(&self, inbox: String, request: &BatchConfig) -> Result<()> {
        let stream = &self.stream;
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{}", stream.name, self.name);
        let client = &stream.connection.client;
        client
            .publish_with_reply(
                stream.connection.in_domain(subject),
                inbox,
                to_json(request)?,
            )
            .await
            .map_err(Error::client)
    }

    /// Separates a pulled message from what the server says about its delivery.
    pub fn read(&self, message: Message) -> Result<(Message, DeliveryInfo)> {
        let context = jetstream::Context::clone(&self.stream.connection.jetstream);
        let pulled = jetstream::Message { message, context };
        let what = || format!("a message of {}", self.stream.name);
        let Some(ack_subject) = pulled.reply.clone() else {
            return Err(Error::unreadable(what(), "no consumer sent it"));
        };
        let info = pulled
            .info()
            .map_err(|error| Error::unreadable(what(), error))?;
        let stored_at = Timestamp::from_nanosecond(info.published.unix_timestamp_nanos())
            .map_err(|error| Error::unreadable(what(), error))?;
        let info = DeliveryInfo {
            stream_sequence: info.stream_sequence,
            stored_at,
            consumer_sequence: info.consumer_sequence,
            is_redelivery: info.delivered > 1,
            ack_subject,
        };
        Ok((pulled.message, info))
    }

    /// The error for a pull that got no reply, not even the status that says that it expired.
    pub fn pull_unanswered(&self) -> Error {
        let consumer = self.label.clone();
        Outage::PullUnanswered { consumer }.into()
    }

    /// The error for a pull that the server ended with an unexpected status.
    pub fn pull_ended(&self, status: StatusCode, description: Option<String>) -> Error {
        let outage = Outage::PullEnded {
            consumer: self.label.clone(),
            status,
            description: description.unwrap_or_default(),
        };
        outage.into()
    }

    async fn api<T: DeserializeOwned>(&self, verb: &str, body: Value) -> Result<T> {
        let verb = format!("CONSUMER.{verb}.{}.{}", self.stream.name, self.name);
        self.stream.connection.api(&verb, &self.label, body).await
    }
}

/// The most messages that the server allows in a pull, if that is why it has refused one.
pub(crate) fn pull_limit(reply: &Message) -> Option<usize> {
    let description = reply.description.as_deref()?;
    let limit = description.strip_prefix("Exceeded MaxRequestBatch of ")?;
    limit.parse().ok()
}
