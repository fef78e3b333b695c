//! `handoff events show`: what became of a record's events, or of one event, on every route.

mod archive;
mod fate;
mod search;

use handoff_core::config::Config;
use handoff_core::{ChangeType, Envelope, Verdict, time};
use handoff_journal::Journal;
use serde::Serialize;

pub use fate::Fate;
pub use search::{Kept, Query};

use crate::Result;
use fate::Witness;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// The oldest first.
    pub events: Vec<Event>,
    /// There are older ones than the limit allows.
    pub has_more: bool,
    /// From when the journal is whole, if it has ever been purged.
    pub kept_since: Option<String>,
    /// Why `journal.archive` was not searched to its end.
    pub archive_error: Option<String>,
}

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
    pub kept_in: Kept,
    pub routes: Vec<Fate>,
}

/// `judge` says what a route's `when` and writeback make of an event.
pub async fn show(
    config: &Config,
    journal: &Journal,
    query: &Query,
    judge: impl AsyncFn(&str, &Envelope) -> Verdict,
) -> Result<History> {
    // Before the hospital, since an event is parked before its consumer moves on.
    let (last, mut routes) = (journal.events().usage().await?.last_sequence, Vec::new());
    for route in journal
        .routes()
        .list()
        .await?
        .into_iter()
        .filter(|route| !route.removed)
    {
        routes.push((journal.routes().standings(&route, last).await?, route));
    }
    let (leased, horizon) =
        tokio::try_join!(journal.leases().leased_shards(), journal.events().horizon())?;
    let found = search::find(config, journal, query).await?;
    let witness = Witness {
        config,
        found: &found,
        leased,
    };
    let mut events = Vec::new();
    for (&sequence, sighting) in &found.events {
        let mut fates = Vec::new();
        for (standings, route) in routes
            .iter()
            .filter(|(_, route)| route.sources.contains(&sighting.envelope.source))
        {
            fates.push(
                witness
                    .fate(route, standings, sequence, sighting, &judge)
                    .await,
            );
        }
        let Envelope {
            event_key,
            correlation_id,
            source,
            entity,
            record_id,
            change_type,
            changed,
            reason,
            ..
        } = sighting.envelope.clone();
        events.push(Event {
            commit_timestamp: (sighting.kept != Kept::Case)
                .then(|| time::format(sighting.envelope.commit_timestamp)),
            kept_in: sighting.kept,
            routes: fates,
            sequence,
            event_key,
            correlation_id,
            source,
            entity,
            record_id,
            change_type,
            changed,
            reason,
        });
    }
    let kept_since = horizon.map(|(_, stored)| time::format(stored));
    Ok(History {
        events,
        has_more: found.has_more,
        kept_since,
        archive_error: found.archive_error,
    })
}
