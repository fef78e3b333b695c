//! The kinds of source, one to a folder. Only [`build`] tells them apart.

mod anypoint_mq;
mod http_poll;
#[cfg(feature = "kafka")]
mod kafka;
mod queue;
mod salesforce;

pub use salesforce::watch_deliveries;

use std::sync::Arc;

use handoff_core::config::{self, Config, ConfigError, Origin};
use handoff_core::position::Position;
use handoff_salesforce::Org;
use jiff::Timestamp;

use crate::source::Source;

/// Compiles and resolves a source's settings. One that is not enabled is checked too, but the
/// variables that it names need not be set.
pub fn build(
    name: &str,
    settings: &config::Source,
    config: &Config,
    org: &Org,
) -> Result<Arc<dyn Source>, ConfigError> {
    match &settings.origin {
        Origin::Changes(_) | Origin::PlatformEvents(_) => salesforce::topic(name, settings, org),
        Origin::Object(poll) => salesforce::object(name, settings, poll, org),
        Origin::Queue(queue) => queue::build(name, settings, queue, config),
        Origin::AnypointMq(queue) => anypoint_mq::build(name, settings, queue),
        #[cfg(feature = "kafka")]
        Origin::Kafka(topic) => kafka::build(name, settings, topic, config),
        #[cfg(not(feature = "kafka"))]
        Origin::Kafka(topic) => Err(topic.cluster().not_built_in()),
        Origin::Http(poll) => http_poll::build(name, settings, poll),
    }
}

/// The time through which a source's deletions have been captured. One that reports none is never behind.
pub fn deletions_read_through(source: &config::Source, position: Option<&Position>) -> Timestamp {
    let through = match source.origin {
        #[cfg(feature = "kafka")]
        Origin::Kafka(_) => position.and_then(kafka::caught_up),
        _ if source.has_records() => position.map(Position::current_to),
        _ => Some(Timestamp::MAX),
    };
    through.unwrap_or(Timestamp::MIN)
}
