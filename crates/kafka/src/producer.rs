//! Writes messages idempotently, each acknowledged by every replica that is in sync.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use handoff_core::lock;
use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer as _};
use tokio::sync::RwLock;

use crate::listener::Listener;
use crate::{Cluster, Error, ErrorKind};

/// A message of this size is always sent by itself.
const BATCH_BYTES: usize = 256 << 10;
const SETTINGS: [(&str, &str); 8] = [
    ("enable.idempotence", "true"),
    ("acks", "all"),
    // Java's, so that a key goes to the same partition whoever writes it.
    ("partitioner", "murmur2_random"),
    // Each shard waits for its message, but a request for each would keep the broker busy for longer.
    ("linger.ms", "0.5"),
    // Generous, so that the topic's own limit decides.
    ("message.max.bytes", "16777216"),
    ("queue.buffering.max.kbytes", "24576"),
    // How soon it believes that a topic is missing, and how soon it sees new partitions.
    ("topic.metadata.propagation.max.ms", "3000"),
    ("topic.metadata.refresh.interval.ms", "30000"),
];

/// Writes to any topics of one cluster. It connects at its first write.
pub struct Producer {
    settings: ClientConfig,
    timeout: Duration,
    listener: Listener,
    client: Mutex<Option<FutureProducer<Listener>>>,
    /// Writes share it, except one that must be alone in its batch.
    batching: RwLock<()>,
}

pub struct Record {
    pub topic: String,
    pub key: String,
    pub value: Vec<u8>,
    pub headers: Vec<(&'static str, String)>,
}

/// Where a message was stored.
pub struct Written {
    pub partition: i32,
    /// Unknown if the broker recognised a retry, and no longer knew where it had put the first try.
    pub offset: Option<i64>,
}

impl Producer {
    /// `timeout` is for one write, with the client's own retries.
    pub fn new(cluster: &Cluster, timeout: Duration) -> Self {
        let mut settings = cluster.settings();
        for (name, value) in SETTINGS {
            settings.set(name, value);
        }
        let millis = timeout.as_millis().min(i32::MAX as u128);
        settings
            .set("message.timeout.ms", millis.to_string())
            .set("batch.size", BATCH_BYTES.to_string());
        Self {
            settings,
            timeout,
            listener: Listener::default(),
            client: Mutex::default(),
            batching: RwLock::default(),
        }
    }

    /// If this is cancelled, the message may still be stored, until the timeout has passed.
    pub async fn write(&self, record: &Record) -> Result<Written, Error> {
        // A write that began later could still be stored long after its caller had timed out.
        let begin_by = Instant::now() + self.timeout / 2;
        let shared = self.batching.read().await;
        let written = self.write_once(record, begin_by).await;
        drop(shared);
        match written {
            // A broker refuses a batch as a whole, so the fault may be another message's.
            Err(error)
                if error.kind() == ErrorKind::BadMessage && record.value.len() < BATCH_BYTES =>
            {
                let _alone = self.batching.write().await;
                self.write_once(record, begin_by).await
            }
            written => written,
        }
    }

    async fn write_once(&self, record: &Record, begin_by: Instant) -> Result<Written, Error> {
        let explain = |error| self.listener.explain_topic(&record.topic, error);
        let Some(wait_for_room) = begin_by.checked_duration_since(Instant::now()) else {
            let late = KafkaError::MessageProduction(Code::MessageTimedOut);
            return Err(explain(late));
        };
        let client = self.client()?;
        match client.send(message_of(record), wait_for_room).await {
            Ok(stored) => Ok(Written {
                partition: stored.partition,
                offset: (stored.offset >= 0).then_some(stored.offset),
            }),
            Err((error, _)) => Err(explain(error)),
        }
    }

    /// A client that can no longer vouch for idempotence refuses all writes, and is replaced.
    fn client(&self) -> Result<FutureProducer<Listener>, Error> {
        let mut current = lock(&self.client);
        if let Some(client) = &*current
            && client.client().fatal_error().is_none()
        {
            return Ok(client.clone());
        }
        let created = self.settings.create_with_context(self.listener.clone());
        let created = created.map_err(|error| Error::about("the Kafka client", error, None))?;
        Ok(current.insert(created).clone())
    }
}

fn message_of(record: &Record) -> FutureRecord<'_, String, Vec<u8>> {
    let mut headers = OwnedHeaders::new_with_capacity(record.headers.len());
    for (key, value) in &record.headers {
        headers = headers.insert(Header {
            key,
            value: Some(value),
        });
    }
    FutureRecord::to(&record.topic)
        .key(&record.key)
        .payload(&record.value)
        .headers(headers)
}
