//! `handoff events show`: what became of a record's events, of those with a correlation id, or of
//! one event, on every route.

mod archive;
mod found;
mod progress;
mod search;
mod status;

use handoff_core::config::Config;
use handoff_core::{ChangeType, time};
use handoff_journal::Journal;
use serde::Serialize;

pub use found::KeptIn;
pub use progress::Progress;
pub use search::Query;
pub use status::{DeliveryState, DeliveryStatus};

use crate::Result;
use found::FoundEvent;
use progress::Meter;
use status::StatusResolver;

/// The events that a search found, and what it could not see.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// The oldest first.
    pub events: Vec<Event>,
    /// There are older events than the limit allows.
    pub has_more: bool,
    /// The time from which the journal is complete, if it has ever been purged.
    pub kept_since: Option<String>,
    /// Why `journal.archive` was not searched to its end.
    pub archive_error: Option<String>,
}

/// One event, without its field values, and its status on each route that reads its source.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub sequence: u64,
    pub event_key: String,
    pub correlation_id: String,
    pub source: String,
    pub entity: String,
    pub record_id: Option<String>,
    pub change_type: ChangeType,
    /// Unknown if only a case remembers the event.
    pub commit_timestamp: Option<String>,
    pub changed: Vec<String>,
    pub reason: Option<String>,
    pub kept_in: KeptIn,
    pub routes: Vec<DeliveryStatus>,
}

/// Searches the journal, the hospital and the archive. Dropping the future stops the search.
pub async fn show(
    config: &Config,
    journal: &Journal,
    query: &Query,
    mut progress: impl FnMut(Progress) + Send,
) -> Result<History> {
    // A worker parks an event before it moves past it. With the routes' positions read first, an
    // event that fails meanwhile is found in the hospital, and is not taken for delivered.
    let resolver = StatusResolver::read(config, journal).await?;
    let horizon = journal.events().horizon().await?;
    let found = search::find(config, journal, query, &mut Meter::new(&mut progress)).await?;
    let mut events = Vec::new();
    for event in found.events.values() {
        let routes = resolver.resolve(event, &found).await?;
        events.push(Event::new(event, routes));
    }
    Ok(History {
        events,
        has_more: found.has_more,
        kept_since: horizon.map(|(_, since)| time::format(since)),
        archive_error: found.archive_error,
    })
}

impl Event {
    fn new(found: &FoundEvent, routes: Vec<DeliveryStatus>) -> Self {
        let envelope = &found.envelope;
        let knows_commit_time = found.kept_in != KeptIn::Case;
        Self {
            sequence: found.sequence,
            event_key: envelope.event_key.clone(),
            correlation_id: envelope.correlation_id.clone(),
            source: envelope.source.clone(),
            entity: envelope.entity.clone(),
            record_id: envelope.record_id.clone(),
            change_type: envelope.change_type,
            commit_timestamp: knows_commit_time.then(|| time::format(envelope.commit_timestamp)),
            changed: envelope.changed.clone(),
            reason: envelope.reason.clone(),
            kept_in: found.kept_in,
            routes,
        }
    }
}
