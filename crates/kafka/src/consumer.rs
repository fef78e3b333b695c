//! Reads one topic's committed messages, from offsets that the caller keeps.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::background::{Background, Pending};
use crate::error::is_about_connections;
use crate::listener::Listener;
use crate::survey::{Surveyor, offset_in};
use crate::{Cluster, Error, Message, Survey};

const READER_SETTINGS: [(&str, &str); 13] = [
    ("isolation.level", "read_committed"),
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("check.crcs", "true"),
    // For the topic's id, which only the log has.
    ("debug", "topic"),
    // How long a commit waits for a group's coordinator.
    ("session.timeout.ms", "10000"),
    // These bound memory. A fetch is small because decompressing can make it 1,000 times larger. A
    // broker sends a larger batch all the same, by itself.
    ("queued.max.messages.kbytes", "4096"),
    ("queued.min.messages", "5000"),
    ("fetch.max.bytes", "65536"),
    ("message.max.bytes", "65536"),
    ("receive.message.max.bytes", "100000000"),
    ("fetch.queue.backoff.ms", "10"),
];

/// A connection to one topic. It joins no group, so nothing can take its partitions away. After an
/// error, drop it and make another.
pub struct Consumer {
    topic: String,
    group: String,
    wakeup: Arc<Notify>,
    has_read: bool,
    /// It is dropped before `background`, which is thus left to close the client.
    reader: Arc<BaseConsumer<Listener>>,
    background: Background<Surveyor>,
}

impl Consumer {
    /// Begins to connect. It reads nothing until it is given partitions.
    pub fn new(cluster: &Cluster, topic: &str, group: &str) -> Result<Self, Error> {
        let create = |settings: &ClientConfig| -> Result<BaseConsumer<_>, _> {
            let created = settings.create_with_context(Listener::default());
            created.map_err(|error| Error::about("the Kafka client", error, None))
        };
        let observer = create(
            cluster
                .settings()
                .set("isolation.level", "read_uncommitted"),
        )?;
        let mut settings = cluster.settings();
        for (name, value) in READER_SETTINGS {
            settings.set(name, value);
        }
        settings.set_log_level(RDKafkaLogLevel::Debug);
        let mut reader = create(settings.set("group.id", group))?;
        let wakeup = Arc::new(Notify::new());
        let waker = wakeup.clone();
        reader.set_nonempty_callback(move || waker.notify_one());
        let reader = Arc::new(reader);
        let background = Background::start(Surveyor {
            cluster: cluster.clone(),
            topic: topic.to_owned(),
            reader: reader.clone(),
            observer,
        })?;
        Ok(Self {
            topic: topic.to_owned(),
            group: group.to_owned(),
            wakeup,
            has_read: false,
            reader,
            background,
        })
    }

    /// Connects, looks at a topic, and changes nothing.
    pub async fn inspect(cluster: &Cluster, topic: &str) -> Result<Survey, Error> {
        let mut consumer = Self::new(cluster, topic, "handoff-check")?;
        let mut survey = consumer.survey();
        loop {
            // A refused login shows here, long before the survey times out.
            consumer.try_next()?;
            tokio::select! {
                survey = &mut survey => return survey,
                () = consumer.readable() => {}
            }
        }
    }

    /// Begins to read a partition, at this offset.
    pub fn assign(&self, partition: usize, offset: i64) -> Result<(), Error> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.topic, partition as i32, Offset::Offset(offset))
            .and_then(|()| self.reader.incremental_assign(&list))
            .map_err(|error| self.explain(error))
    }

    /// The next message that has been fetched. Each partition's come in order.
    pub fn try_next(&mut self) -> Result<Option<Message>, Error> {
        loop {
            let lines = self.reader.context().lines_logged();
            match self.reader.poll(Duration::ZERO) {
                Some(Ok(message)) => {
                    self.has_read = true;
                    return Ok(Some(Message::copy_of(&message)));
                }
                Some(Err(error)) if self.stops_reading(&error) => return Err(self.explain(error)),
                Some(Err(_)) => {}
                // A poll that finds a log line gives nothing, though more may wait behind it.
                None if self.reader.context().lines_logged() > lines => {}
                None => return Ok(None),
            }
        }
    }

    /// Waits until [`Self::try_next`], which has given `None`, is worth calling again.
    pub async fn readable(&self) {
        self.wakeup.notified().await;
    }

    /// The id of the topic that the last message came from, or of a later one with its name. Brokers
    /// older than 2.8 give none.
    pub fn topic_id(&self) -> Option<String> {
        self.reader.context().topic_id()
    }

    /// For each partition, the offset after all that [`Self::try_next`] has given or passed over. It
    /// passes over aborted messages, and the markers that end transactions.
    pub fn positions(&self, partitions: usize) -> Result<Vec<Option<i64>>, Error> {
        let list = self.reader.position();
        let list = list.map_err(|error| self.explain(error))?;
        let position = |partition| offset_in(&list, &self.topic, partition);
        Ok((0..partitions).map(position).collect())
    }

    pub fn survey(&self) -> Pending<Survey> {
        self.background.run(|surveyor| surveyor.survey())
    }

    /// For each partition, its first message with this time or a later one, if it has any.
    pub fn offsets_at(&self, partitions: usize, milliseconds: i64) -> Pending<Vec<Option<i64>>> {
        self.background
            .run(move |surveyor| surveyor.offsets_at(partitions, milliseconds))
    }

    /// Tells the group each partition's next offset.
    pub fn commit(&self, offsets: Vec<i64>) -> Pending<()> {
        let group = self.group.clone();
        self.background
            .run(move |surveyor| surveyor.commit(&group, &offsets))
    }

    /// How long compaction leaves a tombstone, or `None` if the topic is not compacted.
    pub fn tombstone_life(&self) -> Pending<Option<Duration>> {
        let runtime = Handle::current();
        self.background
            .run(move |surveyor| surveyor.tombstone_life(&runtime))
    }

    /// librdkafka works round the loss of one broker, and a survey fails if it cannot. The group
    /// matters only to commits, which report their own errors.
    fn stops_reading(&self, error: &KafkaError) -> bool {
        match error.rdkafka_error_code() {
            // At first this may only mean that one of a name's addresses has failed.
            Some(Code::AllBrokersDown) => self.has_read,
            Some(Code::GroupAuthorizationFailed) => false,
            code => !code.is_some_and(is_about_connections),
        }
    }

    fn explain(&self, error: KafkaError) -> Error {
        self.reader.context().explain_topic(&self.topic, error)
    }
}
