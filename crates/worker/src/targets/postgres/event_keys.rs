//! The keys of the events for which a route's statement has run, kept for as long as the event can come again.

use std::collections::HashSet;
use std::time::Duration;

use handoff_core::failure::Failure;
use handoff_journal::Journal;
use tokio_postgres::types::Type;

use super::database::{Database, Transaction};
use super::refusal::Refusal;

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

pub(super) struct EventKey {
    pub key: String,
    pub journal: String,
    pub sequence: u64,
}

/// Records the keys, and gives those that are new.
pub(super) async fn record(
    database: &Database,
    transaction: &Transaction<'_>,
    events: Vec<&EventKey>,
) -> Result<HashSet<String>, Refusal> {
    let (keys, journals, sequences): (Vec<_>, Vec<_>, Vec<_>) = events
        .into_iter()
        .map(|event| (&event.key, &event.journal, event.sequence.cast_signed()))
        .collect();
    let record = database
        .own(RECORD)
        .bind(keys, Type::TEXT_ARRAY)
        .bind(journals, Type::TEXT_ARRAY);
    let mut new = HashSet::new();
    for row in transaction
        .query(&record.bind(sequences, Type::INT8_ARRAY))
        .await?
    {
        if row.try_get::<_, i32>(1)? == 0 {
            new.insert(row.try_get(0)?);
        }
    }
    Ok(new)
}

/// Removes the keys of events that neither Salesforce, the journal nor the hospital still has.
pub(super) async fn prune(database: &Database, journal: &Journal) -> Result<(), Failure> {
    // In this order, which is the order in which an event moves.
    let held = async {
        let next = journal.events().usage().await?.last_sequence + 1;
        let oldest = journal
            .events()
            .oldest()
            .await?
            .map_or(next, |(sequence, _)| sequence);
        Ok((
            oldest,
            journal
                .hospital()
                .parked_sequences(&database.identity.route)
                .await?,
        ))
    };
    let (oldest, parked) = held
        .await
        .map_err(|error: handoff_journal::Error| Failure::outage(error.to_string()))?;
    let prune = database
        .own(PRUNE)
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
