//! Damage can bring back a parked event that was delivered long ago, and nothing tells it from one
//! that is still owed. So it is sent, and then its record's current state, which undoes old values.

use std::collections::{BTreeMap, BTreeSet};

use handoff_core::keys;
use handoff_journal::{Error, Result};

use super::session::Session;

/// By sequence key and record, whether the route's `when` wants any of the record's events.
type Records = BTreeMap<String, BTreeMap<u64, bool>>;

/// Parks a fresh read for the records of those parked events that may have been delivered already.
pub(super) async fn follow_with_reads(
    session: &Session<'_>,
    doubtful: BTreeSet<u64>,
) -> Result<()> {
    for (key, records) in survey(session, doubtful).await? {
        let last_events = session.index().last_of_each_record(&key);
        for (record, is_wanted) in records {
            let Some(&last) = last_events.get(&record) else {
                continue;
            };
            match park_read_behind(session, last, is_wanted).await {
                // Only delivering makes room.
                Err(Error::Full(_)) => return Ok(()),
                parked => parked?,
            }
        }
    }
    Ok(())
}

async fn survey(session: &Session<'_>, doubtful: BTreeSet<u64>) -> Result<Records> {
    let Session { lane, hospital, .. } = session;
    let mut records = Records::new();
    if doubtful.is_empty() {
        return Ok(records);
    }
    let Some(floor) = hospital.may_be_delivered_through().await? else {
        return Ok(records);
    };
    // A server that was killed has forgotten its last acks.
    let floor = floor.max(lane.watermark.finished_through());
    let mut count = 0;
    for id in doubtful {
        let Some(parked) = hospital.parked(id).await? else {
            continue;
        };
        if parked.sequence_in(lane.shard.journal.id()) > Some(floor) {
            continue;
        }
        count += 1;
        let event = &parked.envelope;
        if let Some(record) = event.refetchable() {
            let of_key = records.entry(event.sequence_key.clone()).or_default();
            let is_wanted = of_key.entry(keys::number(record)).or_default();
            *is_wanted = *is_wanted
                || parked.is_wanted
                || lane.route.pipeline.would_want(&lane.shard, event).await;
        }
    }
    if count > 0 {
        tracing::warn!(
            route = %lane.route.name,
            "since NATS restarted, shard {} has parked events that may have been delivered already \
             (up to {count}); they are sent, and then the current state of any that has a record",
            lane.shard.number,
        );
    }
    Ok(records)
}

async fn park_read_behind(session: &Session<'_>, id: u64, is_wanted: bool) -> Result<()> {
    let Some(last) = session.hospital.parked(id).await? else {
        return Ok(());
    };
    // A collapse or an earlier owner has parked such a read.
    if last.stand_in && last.is_wanted >= is_wanted {
        return Ok(());
    }
    let mut read = last.into_stand_in(id);
    read.is_wanted = is_wanted;
    session.park(&mut read).await.map(drop)
}
