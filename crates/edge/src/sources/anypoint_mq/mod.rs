//! JSON messages from a queue in Anypoint MQ.

mod broker;
mod cursor;
mod elements;
mod message;
mod reader;

use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::config::{self, AnypointMq, ConfigError};
use handoff_core::failure::Failure;
use handoff_core::position::{JournalLoss, Position};

use crate::error::{SourceError, SourceErrorKind};
use crate::messages::{Getter, Layout, Mapper};
use crate::source::{Context, Reachable, Reader, Source};
use broker::Broker;
use cursor::MqCursor;
use reader::MqReader;

struct MqSource {
    /// `None` if the source is not enabled, since its variables need not be set then.
    broker: Option<Arc<Broker>>,
    mapper: Arc<Mapper>,
}

pub fn build(
    name: &str,
    settings: &config::Source,
    queue: &AnypointMq,
) -> Result<Arc<dyn Source>, ConfigError> {
    let layout = Layout {
        variables: &["headers", "properties"],
        key: Getter::Variable(0, "/messageGroupId"),
        ..Layout::whole_message(&queue.queue.to_string())
    };
    let broker = settings.enabled.then(|| Broker::new(queue)).transpose()?;
    Ok(Arc::new(MqSource {
        broker: broker.map(Arc::new),
        mapper: Arc::new(Mapper::new(name, settings, layout)?),
    }))
}

#[async_trait]
impl Source for MqSource {
    async fn check(&self, _: Reachable<'_>) -> Option<Result<String, Failure>> {
        Some(self.broker.as_ref()?.check().await)
    }

    async fn open(
        &self,
        context: &Arc<Context>,
        position: &mut Position,
        _is_new: bool,
    ) -> Result<Vec<Box<dyn Reader>>, SourceError> {
        let Some(broker) = &self.broker else {
            let problem = "it is not enabled";
            return Err(SourceError::new(SourceErrorKind::Persistent, problem));
        };
        if position.take_journal_loss() == Some(JournalLoss::Total) {
            position.remove_cursor::<MqCursor>();
        }
        // After a crash, the writer drops repeats of the events past the position only if they come
        // first. The queue gives other messages until their locks end, so the cursor notes them.
        let mut cursor: MqCursor = position.cursor()?.unwrap_or_default();
        let sources = context.journal.sources();
        for event_key in sources.events_ahead(&context.name).await? {
            cursor.note_event(&event_key);
        }
        position.set_cursor(&cursor)?;
        let reader = MqReader::new(context, broker, &self.mapper).await?;
        Ok(vec![Box::new(reader)])
    }
}
