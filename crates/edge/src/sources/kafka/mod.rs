//! JSON and Avro messages from a Kafka topic.

mod avro;
mod cursor;
mod decode;
mod fetcher;
mod losses;
mod reader;
mod registry;
mod session;
mod watch;

use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::config::{self, Config, ConfigError, KafkaSource};
use handoff_core::failure::Failure;
use handoff_core::position::{JournalLoss, Position};
use handoff_core::text::count;
use handoff_kafka::{Cluster, Consumer, ErrorKind};

use crate::error::{SourceError, SourceErrorKind};
use crate::messages::{Getter, Layout, Mapper};
use crate::source::{Context, Reachable, Reader, Source};
use cursor::KafkaCursor;
use decode::Decoder;
use reader::KafkaReader;
use registry::Registry;

/// How many partitions a report of lost offsets names.
const PARTITIONS_NAMED: usize = 20;

/// `None` if the source is not enabled, since its variables need not be set then.
struct Kafka(Option<Arc<Topic>>);

/// A source's settings, resolved.
struct Topic {
    cluster: Cluster,
    name: String,
    group: String,
    decoder: Decoder,
}

pub fn build(
    name: &str,
    settings: &config::Source,
    kafka: &KafkaSource,
    config: &Config,
) -> Result<Arc<dyn Source>, ConfigError> {
    let topic = kafka.topic.as_str();
    let layout = Layout {
        variables: decode::VARIABLES,
        key: Getter::Variable(0, ""),
        ..Layout::whole_message(topic)
    };
    let mapper = Mapper::new(name, settings, layout)?;
    if !settings.enabled {
        return Ok(Arc::new(Kafka(None)));
    }
    let own_name = format!("{}-{name}", config.name);
    let group = match &kafka.group {
        Some(group) => group.secret()?.expose().to_owned(),
        None => own_name.clone(),
    };
    let registry = kafka.schema_registry.as_ref().map(Registry::new);
    Ok(Arc::new(Kafka(Some(Arc::new(Topic {
        cluster: Cluster::new(kafka.cluster(), &format!("handoff-{own_name}"))?,
        name: topic.to_owned(),
        group,
        decoder: Decoder::new(name, settings, topic, mapper, registry.transpose()?),
    })))))
}

#[async_trait]
impl Source for Kafka {
    async fn check(&self, _: Reachable<'_>) -> Option<Result<String, Failure>> {
        Some(self.0.as_ref()?.check().await)
    }

    fn range_between(&self, before: Option<&Position>, after: &Position) -> Option<String> {
        let cursor = |position: &Position| position.cursor::<KafkaCursor>().ok()?;
        let after = cursor(after)?;
        let before = before.and_then(cursor);
        let before = before.filter(|before| before.topic_id == after.topic_id);
        let firsts = before.map(|before| before.offsets()).unwrap_or_default();
        let range = |(partition, next): (usize, i64)| {
            let first = firsts.get(partition).copied().unwrap_or(0);
            (next > first).then(|| losses::offsets(partition, first, next))
        };
        let ranges = after.offsets().into_iter().enumerate().filter_map(range);
        let mut ranges: Vec<String> = ranges.collect();
        if ranges.len() > PARTITIONS_NAMED {
            let rest = ranges.split_off(PARTITIONS_NAMED).len();
            ranges.push(format!("and some of {}", count(rest, "more partition")));
        }
        let topic = &self.0.as_ref()?.name;
        (!ranges.is_empty()).then(|| format!("{} of topic {topic}", ranges.join(", ")))
    }

    async fn open(
        &self,
        context: &Arc<Context>,
        position: &mut Position,
        _is_new: bool,
    ) -> Result<Vec<Box<dyn Reader>>, SourceError> {
        let Some(topic) = &self.0 else {
            return Err(SourceError::new(
                SourceErrorKind::Persistent,
                "it is not enabled",
            ));
        };
        if position.take_journal_loss() == Some(JournalLoss::Total) {
            position.remove_cursor::<KafkaCursor>();
        }
        Ok(vec![Box::new(KafkaReader::new(context, topic).await?)])
    }
}

impl Topic {
    async fn check(&self) -> Result<String, Failure> {
        let name = &self.name;
        let survey = Consumer::inspect(&self.cluster, name).await;
        let survey = survey.map_err(|error| Failure::outage(error.to_string()))?;
        if let Some(partition) = survey.iter().position(Option::is_none) {
            let problem = format!("partition {partition} of topic {name} has no leader");
            return Err(Failure::outage(problem));
        }
        if let Some(registry) = self.decoder.registry() {
            registry.check(name).await?;
        }
        let offsets: i64 = survey.iter().flatten().map(|it| it.end - it.first).sum();
        Ok(format!(
            "topic {name} has {}, with up to {}",
            count(survey.len(), "partition"),
            count(offsets, "message")
        ))
    }
}

impl From<handoff_kafka::Error> for SourceError {
    fn from(error: handoff_kafka::Error) -> Self {
        // Brokers log each refusal, and some lock a user out after many.
        let kind = match error.kind() {
            ErrorKind::Login | ErrorKind::Forbidden => SourceErrorKind::Persistent,
            _ => SourceErrorKind::Transient,
        };
        Self::from_cause(kind, error)
    }
}

/// All that the topic had at this time has been read.
pub fn caught_up(position: &Position) -> Option<jiff::Timestamp> {
    Some(position.cursor::<KafkaCursor>().ok()??.caught_up)
}
