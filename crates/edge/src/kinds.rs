//! The one place that tells the kinds of source apart.

use std::sync::Arc;

use handoff_core::config::{self, Config, ConfigError, Origin};
use handoff_core::position::Position;
use handoff_journal::Names;
use jiff::Timestamp;

use crate::messages::Mapper;
use crate::poll::{Api, Expressions};
use crate::source::{Context, Setback, Source};
use crate::{changes, poll, queue};

/// What a source needs compiled or resolved before anything connects.
pub struct Kit {
    pub mapper: Mapper,
    pub api: Option<Arc<Api>>,
}

impl Kit {
    /// A source that is not enabled is checked too, but its variables need not be set.
    pub fn new(config: &Config, name: &str, source: &config::Source) -> Result<Self, ConfigError> {
        let api = match &source.origin {
            Origin::Queue(queue) if Names(config.name.to_string()).is_own_stream(&queue.stream) => {
                return Err(queue
                    .stream
                    .error("this stream is Handoff's own; a queue reads a stream of yours"));
            }
            Origin::Http(poll) => {
                let expressions = Expressions::compile(&poll.of)?;
                source
                    .enabled
                    .then(|| Api::new(&poll.of, expressions))
                    .transpose()?
            }
            _ => None,
        };
        Ok(Self {
            mapper: Mapper::new(name, source)?,
            api: api.map(Arc::new),
        })
    }
}

/// Brings the position into line with the configuration, and gives what reads the source.
pub async fn open(
    context: &Arc<Context>,
    position: &mut Position,
    mut is_new: bool,
) -> Result<Vec<Box<dyn Source>>, Setback> {
    let Context {
        name, source, kit, ..
    } = &**context;
    // From one way of reading Salesforce to another, a source goes on from the time that it had reached.
    if position.topic != source.origin.to_string()
        && !(source.reads_salesforce() && position.org.is_some())
    {
        tracing::warn!(
            "source {name}: it read {} before, and starts afresh",
            position.topic
        );
        (*position, is_new) = (Position::first(source, Timestamp::now()), true);
    }
    match (&source.origin, &kit.api) {
        (Origin::Queue(settings), _) => Ok(vec![queue::open(context, settings, position).await?]),
        (Origin::Http(poll), Some(api)) => {
            Ok(vec![poll::http::open(context, poll, api, position).await?])
        }
        _ => changes::open(context, position, is_new).await,
    }
}
