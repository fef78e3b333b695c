//! Replaces a key's parked events by one fresh read of each of their records.

use std::collections::HashMap;
use std::time::Duration;

use handoff_core::hospital::{Case, Decision, Replacement, Resolution};
use handoff_core::keys;
use handoff_core::timing::scaled;
use handoff_journal::{Error, Result};
use jiff::Timestamp;

use super::parked_events::{ParkedEvents, Stored};

const PAUSE_WHEN_FULL: Duration = Duration::from_millis(500);

/// What a collapse must know of one record's events before it removes them.
struct Record {
    /// The ids of the oldest, and of the newest that came from the journal.
    oldest: u64,
    newest: u64,
    /// Whether the route's `when` wants any.
    is_wanted: bool,
    /// The key of the event that reads it, if this collapse has chosen that.
    read_by: Option<String>,
}

/// Gives the case of the key's first event, which now stands for its record's current state.
pub(super) async fn collapse(events: ParkedEvents<'_>, key: &str, first: &Case) -> Result<Case> {
    let session = events.0;
    let plan = session.index().plan_collapse(key);
    let mut records = survey(events, &plan.covered).await?;
    let mut readers = vec![(first.record_id.clone(), first.event_key.clone())];
    let is_wanted =
        |record: &Option<String>| records.get(record).is_some_and(|record| record.is_wanted);
    let first = events
        .change(first, |case| {
            case.collapse(is_wanted(&case.record_id), Timestamp::now())
        })
        .await?;

    let mut stand_in_for = plan.stand_in_for;
    for (id, record) in &records {
        // Its stand-in from an earlier collapse may have known of no wanted event.
        if record.is_wanted && *id != first.record_id && !stand_in_for.contains(&record.oldest) {
            stand_in_for.push(record.oldest);
        }
    }
    for id in stand_in_for {
        let Some(Stored { parked, .. }) = events.read(id).await? else {
            continue;
        };
        let mut stand_in = parked.into_stand_in(id);
        let read = &stand_in.envelope;
        readers.push((read.record_id.clone(), read.event_key.clone()));
        stand_in.is_wanted = is_wanted(&read.record_id);
        match session.park(&mut stand_in).await {
            // The events then stay and follow the first one by one, which makes room.
            Err(Error::Full(_)) => {
                tokio::time::sleep(scaled(PAUSE_WHEN_FULL)).await;
                return Ok(first);
            }
            parked => parked?,
        };
    }
    for (id, event_key) in readers {
        if let Some(record) = records.get_mut(&id) {
            record.read_by = Some(event_key);
        }
    }
    for id in plan.covered {
        cover(events, id, &records, first.id).await?;
    }
    Ok(first)
}

async fn survey(
    events: ParkedEvents<'_>,
    covered: &[u64],
) -> Result<HashMap<Option<String>, Record>> {
    let lane = events.0.lane;
    let mut records = HashMap::new();
    for &id in covered {
        let Some(Stored { parked, .. }) = events.read(id).await? else {
            continue;
        };
        let blank = Record {
            oldest: id,
            newest: id,
            is_wanted: false,
            read_by: None,
        };
        let record = records
            .entry(parked.envelope.record_id.clone())
            .or_insert(blank);
        if parked.stand_in {
            record.is_wanted |= parked.is_wanted;
            continue;
        }
        record.newest = id;
        if !record.is_wanted {
            record.is_wanted = lane
                .route
                .pipeline
                .would_want(&lane.shard, &parked.envelope)
                .await;
        }
    }
    Ok(records)
}

/// Removes an event that a fresh read covers. On a replay, each record's newest such event is read
/// afresh again, and the others are passed over.
async fn cover(
    events: ParkedEvents<'_>,
    id: u64,
    records: &HashMap<Option<String>, Record>,
    first: u64,
) -> Result<()> {
    let Some(Stored {
        parked,
        case,
        mut note,
    }) = events.read(id).await?
    else {
        return Ok(());
    };
    let event = &parked.envelope;
    let record = records.get(&event.record_id);
    note.collapsed_into = record.and_then(|record| record.read_by.clone());
    let decision = match record {
        Some(record) if record.newest == id => Decision::Replace(Replacement {
            event_key: keys::digest([event.event_key.as_str(), &case.route, &id.to_string()]),
            refetch: true,
            is_wanted: record.is_wanted,
            edit: None,
        }),
        _ => Decision::Withhold,
    };
    if !parked.stand_in {
        events
            .decide(parked.journal_sequence, &event.event_key, note, decision)
            .await?;
    }
    let has_case = events.0.index().has_case(id);
    if has_case {
        events
            .resolve(&case, Resolution::CollapsedWith(first))
            .await?;
    }
    events.remove(id).await
}
