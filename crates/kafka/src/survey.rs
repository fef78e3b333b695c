//! The requests that a consumer makes besides fetching. All of them block.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use tokio::runtime::Handle;

use crate::listener::Listener;
use crate::{Cluster, Error, ErrorKind};

const TIMEOUT: Duration = Duration::from_secs(10);

/// A topic's partitions, by number. One that has no leader is `None`.
pub type Survey = Vec<Option<Extent>>;

/// The offsets that a partition has.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub first: i64,
    /// Where the oldest open transaction begins, or else the end. Nothing from here on can be read.
    pub stable: i64,
    /// The offset that the next message will get.
    pub end: i64,
}

pub(crate) struct Surveyor {
    pub cluster: Cluster,
    pub topic: String,
    pub reader: Arc<BaseConsumer<Listener>>,
    /// Reads nothing. It sees past open transactions, which the reader cannot.
    pub observer: BaseConsumer<Listener>,
}

impl Surveyor {
    pub fn survey(&self) -> Result<Survey, Error> {
        self.try_survey().map_err(|error| self.explain(error))
    }

    fn try_survey(&self) -> KafkaResult<Survey> {
        // Its events would pile up unless they were taken.
        while self.observer.poll(Duration::from_millis(1)).is_some() {}
        // The reader asks, so that it learns of new partitions before it is given them.
        let metadata = self.reader.fetch_metadata(Some(&self.topic), TIMEOUT)?;
        let unknown = KafkaError::MetadataFetch(Code::UnknownTopic);
        let topic = metadata.topics().first().ok_or(unknown)?;
        if let Some(error) = topic.error() {
            return Err(KafkaError::MetadataFetch(error.into()));
        }
        let partitions = topic.partitions();
        let led = partitions.iter().filter(|it| it.leader() >= 0);
        let led: Vec<i32> = led.map(|partition| partition.id()).collect();
        let firsts = self.offsets(&self.observer, &led, Offset::Beginning)?;
        let ends = self.offsets(&self.observer, &led, Offset::End)?;
        let stables = self.offsets(&self.reader, &led, Offset::End)?;
        let extent = |partition| {
            let end = offset_in(&ends, &self.topic, partition)?;
            Some(Extent {
                first: offset_in(&firsts, &self.topic, partition)?,
                stable: offset_in(&stables, &self.topic, partition)?.min(end),
                end,
            })
        };
        Ok((0..partitions.len()).map(extent).collect())
    }

    /// For each partition, its first message with this time or a later one, if it has any.
    pub fn offsets_at(&self, count: usize, millis: i64) -> Result<Vec<Option<i64>>, Error> {
        let partitions: Vec<i32> = (0..).take(count).collect();
        let found = self.offsets(&self.observer, &partitions, Offset::Offset(millis));
        let found = found.map_err(|error| self.explain(error))?;
        let offset = |partition| offset_in(&found, &self.topic, partition);
        Ok((0..count).map(offset).collect())
    }

    pub fn commit(&self, group: &str, offsets: &[i64]) -> Result<(), Error> {
        let commit = || {
            let mut list = TopicPartitionList::new();
            for (partition, offset) in (0..).zip(offsets) {
                list.add_partition_offset(&self.topic, partition, Offset::Offset(*offset))?;
            }
            self.reader.commit(&list, CommitMode::Sync)
        };
        let (group, listener) = (format!("group {group}"), self.reader.context());
        commit().map_err(|error| match error.rdkafka_error_code() {
            Some(Code::UnknownMemberId | Code::IllegalGeneration) => Error::new(
                ErrorKind::Forbidden,
                format!("other consumers are using {group}"),
            ),
            Some(Code::WaitingForCoordinator) if listener.is_group_forbidden() => {
                let refusal = KafkaError::ConsumerCommit(Code::GroupAuthorizationFailed);
                listener.explain(&group, refusal)
            }
            _ => listener.explain(&group, error),
        })
    }

    /// How long compaction leaves a tombstone, or `None` if the topic is not compacted.
    pub fn tombstone_life(&self, runtime: &Handle) -> Result<Option<Duration>, Error> {
        let describe = async {
            let settings = self.cluster.settings();
            let admin: AdminClient<_> = settings.create_with_context(Listener::default())?;
            let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
            let topic = ResourceSpecifier::Topic(&self.topic);
            admin.describe_configs([&topic], &options).await
        };
        let described = runtime.block_on(describe);
        let described = described.map_err(|error| self.explain(error))?;
        let setting = |name| described.first()?.as_ref().ok()?.get(name)?.value.clone();
        let life = setting("delete.retention.ms").and_then(|millis| millis.parse().ok());
        // rdkafka gives a refusal as a topic without settings.
        let Some((policy, life)) = setting("cleanup.policy").zip(life) else {
            let refusal = KafkaError::AdminOp(Code::TopicAuthorizationFailed);
            return Err(self.explain(refusal));
        };
        let is_compacted = policy.contains("compact");
        Ok(is_compacted.then_some(Duration::from_millis(life)))
    }

    /// `place` is the beginning, the end, or a time.
    fn offsets(
        &self,
        client: &BaseConsumer<Listener>,
        partitions: &[i32],
        place: Offset,
    ) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        if partitions.is_empty() {
            return Ok(list);
        }
        for partition in partitions {
            list.add_partition_offset(&self.topic, *partition, place)?;
        }
        let list = client.offsets_for_times(list, TIMEOUT)?;
        list.elements().iter().try_for_each(|it| it.error())?;
        Ok(list)
    }

    fn explain(&self, error: KafkaError) -> Error {
        self.reader.context().explain_topic(&self.topic, error)
    }
}

pub(crate) fn offset_in(list: &TopicPartitionList, topic: &str, partition: usize) -> Option<i64> {
    let entry = list.find_partition(topic, partition.try_into().ok()?)?;
    match entry.offset() {
        Offset::Offset(offset) => Some(offset),
        _ => None,
    }
}
