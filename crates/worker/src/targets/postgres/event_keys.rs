//! The keys of the events for which a route's statement has run, kept for as long as the event can come again.

use std::collections::HashSet;
use std::time::Duration;

use handoff_core::failure::Failure;
use handoff_journal::Journal;
use tokio_postgres::types::Type;

use super::super::delivery::Delivery;
use super::database::{Database, Transaction};
use super::refusal::Refusal;
use crate::shard::OwnedShard;

/// Salesforce sends the last 72 hours again to a rebuilt journal, and purges late.
const KEEP_AT_LEAST: Duration = Duration::from_hours(72 + 24);
const PRUNE_AT_ONCE: i64 = 10_000;

/// A repeat moves its key to where the event now is, which may be in a new journal.
const RECORD: &str = "INSERT INTO handoff_events AS known (installation, route, event_key, journal, sequence)
    SELECT $1, $2, * FROM unnest($3, $4, $5)
    ON CONFLICT (installation, route, event_key) DO UPDATE SET
        sequence = greatest(excluded.sequence, CASE WHEN known.journal = excluded.journal THEN known.sequence END),
        journal = excluded.journal, seen_at = now(), repeats = known.repeats + 1
    RETURNING event_key, repeats";

const PRUNE: &str = "WITH pruned AS (DELETE FROM handoff_events WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM handoff_events
        WHERE installation = $1 AND route = $2 AND seen_at < now() - make_interval(secs => $3)
            AND (journal <> $4 OR sequence < $5) AND sequence <> ALL($6)
        LIMIT $7 FOR UPDATE SKIP LOCKED)) RETURNING 1)
    SELECT FROM pruned HAVING count(*) = $7";

/// Records the keys, and gives those that are new.
pub(super) async fn record(
    database: &Database,
    transaction: &Transaction<'_>,
    deliveries: &[&Delivery],
) -> Result<HashSet<String>, Refusal> {
    let Some(first) = deliveries.first() else {
        return Ok(HashSet::new());
    };
    let mut seen = HashSet::new();
    let mut keys = Vec::new();
    let mut journals = Vec::new();
    let mut sequences = Vec::new();
    // One statement cannot write the same row twice.
    for delivery in deliveries
        .iter()
        .filter(|delivery| seen.insert(&delivery.envelope.event_key))
    {
        keys.push(&delivery.envelope.event_key);
        journals.push(delivery.shard.journal.id());
        sequences.push(delivery.sequence.cast_signed());
    }
    let record = database
        .own(&first.shard.first_name, RECORD)
        .bind(keys, Type::TEXT_ARRAY)
        .bind(journals, Type::TEXT_ARRAY)
        .bind(sequences, Type::INT8_ARRAY);
    let mut new = HashSet::new();
    for row in transaction.query(&record).await? {
        if row.try_get::<_, i32>(1)? == 0 {
            new.insert(row.try_get(0)?);
        }
    }
    Ok(new)
}

/// The journal's oldest sequence, and the sequences of the route's parked events.
async fn still_held(journal: &Journal, route: &str) -> handoff_journal::Result<(u64, Vec<u64>)> {
    // An event moves from the journal to the hospital, so reading in that order misses none.
    let next = journal.events().usage().await?.last_sequence + 1;
    let oldest = journal.events().oldest().await?;
    let oldest = oldest.map_or(next, |(sequence, _)| sequence);
    let parked = journal.hospital().parked_sequences(route).await?;
    Ok((oldest, parked))
}

/// Removes the keys of events that neither Salesforce, the journal nor the hospital still has.
pub(super) async fn prune(database: &Database, shard: &OwnedShard) -> Result<(), Failure> {
    let journal = &shard.journal;
    let held = still_held(journal, &database.identity.route).await;
    let (oldest, parked) = held.map_err(|error| Failure::outage(error.to_string()))?;
    let prune = database
        .own(&shard.first_name, PRUNE)
        .bind(KEEP_AT_LEAST.as_secs_f64(), Type::FLOAT8)
        .bind(journal.id(), Type::TEXT)
        .bind(oldest.cast_signed(), Type::INT8)
        .bind(
            Vec::from_iter(parked.into_iter().map(u64::cast_signed)),
            Type::INT8_ARRAY,
        )
        .bind(PRUNE_AT_ONCE, Type::INT8);
    loop {
        let (transaction, more) = database.begin(&prune).await?;
        transaction.commit(&[]).await?;
        if more.is_empty() {
            return Ok(());
        }
    }
}
