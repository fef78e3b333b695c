//! Keeps a shard's former owner from writing. `handoff_shards` names each shard's tenure, and every write holds the
//! lock on its shards' rows. Tenures are compared only for equality: tokens start again when NATS is rebuilt.

use std::collections::BTreeMap;

use handoff_journal::Lease;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::database::{Database, Statement, Transaction};
use super::own_tables;
use super::refusal::Refusal;

pub(super) type Shards<'a> = BTreeMap<u32, &'a Lease>;

const LOCK: &str = "SELECT FROM handoff_shards
    WHERE installation = $1 AND route = $2 AND shard = ANY($3) AND tenure = ANY($4) ORDER BY shard FOR UPDATE";

const CLAIM: &str =
    "INSERT INTO handoff_shards (installation, route, shard, tenure) SELECT $1, $2, * FROM unnest($3, $4)
    ON CONFLICT (installation, route, shard) DO UPDATE SET tenure = excluded.tenure";

/// Begins a transaction that no later owner of these shards can overtake. `None` if they have to be claimed first, or
/// a lease has run out.
pub(super) async fn enter<'a>(
    database: &'a Database,
    shards: &Shards<'_>,
) -> Result<Option<Transaction<'a>>, Refusal> {
    match database.begin(&about(database, LOCK, shards)).await {
        // The leases are checked last, because our claim may have landed after a later owner's.
        Ok((transaction, ours))
            if ours.len() == shards.len() && shards.values().all(|lease| lease.is_held()) =>
        {
            Ok(Some(transaction))
        }
        Ok((transaction, _)) => transaction.commit(&[]).await.map(|_| None),
        Err(refusal) if refusal.is(&SqlState::UNDEFINED_TABLE) => Ok(None),
        Err(refusal) => Err(refusal.while_doing("lock this worker's rows of handoff_shards")),
    }
}

/// Waits for a former owner's transaction to end, and refuses it any other.
pub(super) async fn claim(database: &Database, shards: &Shards<'_>) -> Result<(), Refusal> {
    let claim = async {
        own_tables::provide(database)
            .await?
            .0
            .commit(&[about(database, CLAIM, shards)])
            .await
    };
    claim
        .await
        .map(drop)
        .map_err(|refusal| refusal.while_doing("claim this worker's rows of handoff_shards"))
}

fn about<'a>(database: &'a Database, text: &'a str, shards: &Shards<'a>) -> Statement<'a> {
    let (numbers, tenures): (Vec<i32>, Vec<&str>) = shards
        .iter()
        .map(|(shard, lease)| (shard.cast_signed(), lease.tenure()))
        .unzip();
    database
        .own(text)
        .bind(numbers, Type::INT4_ARRAY)
        .bind(tenures, Type::TEXT_ARRAY)
}
