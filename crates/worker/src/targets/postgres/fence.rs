//! Keeps a shard's former owner from writing.
//!
//! `handoff_shards` names the tenure of each shard's owner, and every write holds the lock on its
//! shards' rows. Tenures are compared only for equality, because lease tokens start again when NATS
//! is rebuilt.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use handoff_core::failure::Failure;
use handoff_journal::Lease;
use tokio::sync::Mutex;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::database::{Database, Statement, Transaction};
use super::org_pin::Writer;
use super::own_tables;
use super::refusal::Refusal;
use crate::shard::OwnedShard;

const MOST_CLAIMS: usize = 3;

const LOCK: &str = "SELECT FROM handoff_shards
    WHERE installation = $1 AND route = $2 AND shard = ANY($3) AND tenure = ANY($4) ORDER BY shard FOR UPDATE";

const CLAIM: &str = "INSERT INTO handoff_shards (installation, route, shard, tenure) SELECT $1, $2, * FROM unnest($3, $4)
    ON CONFLICT (installation, route, shard) DO UPDATE SET tenure = excluded.tenure";

/// The leases of a batch's shards, by shard.
type Shards<'a> = BTreeMap<u32, &'a Lease>;

/// Hands out transactions that no later owner of their shards can overtake.
#[derive(Default)]
pub(super) struct Fence {
    /// Leases whose shards have been claimed, and that NATS has not confirmed since. Such a claim
    /// may have landed after a later owner's.
    unconfirmed: Mutex<Vec<Lease>>,
}

impl Fence {
    /// Begins a transaction for events of these shards. It claims the shards first if it has to.
    pub async fn enter<'a>(
        &self,
        database: &'a Database,
        shards: impl IntoIterator<Item = &OwnedShard>,
    ) -> Result<Transaction<'a>, Failure> {
        let mut shards = shards.into_iter().peekable();
        let first = shards.peek().copied();
        let journal = first.map(|shard| &shard.journal);
        let route = first.map_or("", |shard| &shard.first_name);
        let shards: Shards<'_> = shards.map(|shard| (shard.number, &shard.lease)).collect();
        let mut unconfirmed = self.unconfirmed.lock().await;
        for _ in 0..=MOST_CLAIMS {
            // A lease that NATS denies ends here.
            join_all(unconfirmed.iter().map(Lease::confirm)).await;
            unconfirmed.clear();
            if !shards.values().all(|lease| lease.is_held()) {
                return Err(Failure::retryable("a shard's lease has run out"));
            }
            if let Some(transaction) = lock_rows(database, route, &shards).await? {
                return Ok(transaction);
            }
            unconfirmed.extend(shards.values().copied().cloned());
            let writer = match journal.filter(|_| database.is_mirror) {
                Some(journal) => Some(Writer::of(journal).await?),
                None => None,
            };
            claim(database, route, &shards, writer).await?;
        }
        Err(Failure::outage(
            "PostgreSQL: another worker keeps claiming this route's shards; two installations must not share a name",
        ))
    }
}

/// Begins a transaction that holds the shards' rows. `None` if they have to be claimed first.
async fn lock_rows<'a>(
    database: &'a Database,
    route: &str,
    shards: &Shards<'_>,
) -> Result<Option<Transaction<'a>>, Refusal> {
    match database.begin(&about(database, route, LOCK, shards)).await {
        Ok((transaction, ours)) if ours.len() == shards.len() => Ok(Some(transaction)),
        Ok((transaction, _)) => transaction.commit(&[]).await.map(|_| None),
        Err(refusal) if refusal.is(&SqlState::UNDEFINED_TABLE) => Ok(None),
        Err(refusal) => Err(refusal.while_doing("lock this worker's rows of handoff_shards")),
    }
}

/// Waits for a former owner's transaction to end, and refuses it any other.
async fn claim(
    database: &Database,
    route: &str,
    shards: &Shards<'_>,
    mirror: Option<Writer>,
) -> Result<(), Refusal> {
    let claim = async {
        let (transaction, _) = match &mirror {
            Some(writer) => writer.enter(database).await?,
            None => own_tables::provide(database).await?,
        };
        transaction
            .commit(&[about(database, route, CLAIM, shards)])
            .await?;
        Ok(())
    };
    claim.await.map_err(|refusal: Refusal| {
        refusal.while_doing("claim this worker's rows of handoff_shards")
    })
}

/// A statement whose `$3` and `$4` are the shards and their tenures.
fn about<'a>(
    database: &'a Database,
    route: &'a str,
    text: &'a str,
    shards: &Shards<'a>,
) -> Statement<'a> {
    let numbers: Vec<i32> = shards.keys().map(|shard| shard.cast_signed()).collect();
    let tenures: Vec<&str> = shards.values().map(|lease| lease.tenure()).collect();
    database
        .own(route, text)
        .bind(numbers, Type::INT4_ARRAY)
        .bind(tenures, Type::TEXT_ARRAY)
}
