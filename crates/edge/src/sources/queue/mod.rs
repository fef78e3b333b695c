//! JSON messages from a JetStream stream.

mod reader;

use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::config::{self, Config, ConfigError};
use handoff_core::failure::Failure;
use handoff_core::position::{JournalLoss, Position, QueueCursor};
use handoff_core::text::count;
use handoff_journal::Names;

use crate::error::SourceError;
use crate::messages::{Getter, Layout, Mapper};
use crate::source::{Context, Reachable, Reader, Source};
use reader::QueueReader;

struct QueueSource {
    queue: config::Queue,
    mapper: Arc<Mapper>,
    is_enabled: bool,
}

pub fn build(
    name: &str,
    settings: &config::Source,
    queue: &config::Queue,
    config: &Config,
) -> Result<Arc<dyn Source>, ConfigError> {
    if Names(config.name.to_string()).is_own_stream(&queue.stream) {
        let problem = "this stream is Handoff's own; a queue reads a stream of yours";
        return Err(queue.stream.error(problem));
    }
    let layout = Layout {
        variables: &["subject", "headers"],
        entity: Getter::Pointer("/recordType"),
        fields: Getter::Pointer("/message"),
        correlation_id: Getter::Pointer("/correlationId"),
        ..Layout::whole_message(name)
    };
    Ok(Arc::new(QueueSource {
        queue: queue.clone(),
        mapper: Arc::new(Mapper::new(name, settings, layout)?),
        is_enabled: settings.enabled,
    }))
}

#[async_trait]
impl Source for QueueSource {
    /// Finds out whether the stream exists.
    async fn check(&self, reachable: Reachable<'_>) -> Option<Result<String, Failure>> {
        if !self.is_enabled {
            return None;
        }
        let stream = &self.queue.stream.value;
        let found = match reachable.nats?.messages_in(stream).await {
            Ok(messages) => Ok(format!(
                "stream {stream} holds {}",
                count(messages, "message")
            )),
            Err(error) => Err(Failure::outage(format!("stream {error}"))),
        };
        Some(found)
    }

    fn range_between(&self, before: Option<&Position>, after: &Position) -> Option<String> {
        let through = |position: &Position| {
            let cursor = position.cursor::<QueueCursor>().ok()??;
            cursor.through.into_values().max()
        };
        let first = before.and_then(through).unwrap_or(0) + 1;
        let last = through(after).filter(|last| *last >= first)?;
        let stream = &self.queue.stream.value;
        Some(format!("messages {first} to {last} of stream {stream}"))
    }

    async fn open(
        &self,
        context: &Arc<Context>,
        position: &mut Position,
        _is_new: bool,
    ) -> Result<Vec<Box<dyn Reader>>, SourceError> {
        if position.take_journal_loss() == Some(JournalLoss::Total) {
            position.remove_cursor::<QueueCursor>();
        }
        let reader = QueueReader::new(context, &self.queue, &self.mapper).await?;
        Ok(vec![Box::new(reader)])
    }
}
