//! Writes the heads of many shards in one fenced transaction.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use handoff_core::failure::{Class, Failure};
use handoff_journal::Lease;

use super::database::{Database, Transaction};
use super::fence::{self, Shards};
use super::refusal::Refusal;
use crate::batch::{Batcher, while_held};
use crate::targets::Delivery;

const MOST_EVENTS: usize = 256;
const MOST_CLAIMS: usize = 3;
/// When this many events of a batch time out by themselves, the rest would too.
const MOST_TIMEOUTS: usize = 2;

/// What one event does to the database.
#[async_trait]
pub(super) trait Write: Sized + Send + Sync + 'static {
    type Done: Send + 'static;

    /// Two writes with the same subject never share a transaction.
    fn subject(&self) -> &str;

    /// Makes the writes and commits. `None` if one of Handoff's own tables is missing.
    async fn commit(
        database: &Database,
        transaction: Transaction<'_>,
        writes: &[&Self],
    ) -> Result<Option<Vec<Self::Done>>, Refusal>;
}

struct Job<W> {
    write: W,
    shard: u32,
    lease: Lease,
}

pub(super) struct Writer<W: Write>(Batcher<Job<W>, W::Done>);

impl<W: Write> Writer<W> {
    pub fn new(database: Arc<Database>) -> Self {
        Self(Batcher::spawn(MOST_EVENTS, Duration::ZERO, move |jobs| {
            write_batch(database.clone(), jobs)
        }))
    }

    pub async fn write(&self, write: W, delivery: &Delivery) -> Result<W::Done, Failure> {
        let job = Job {
            write,
            shard: delivery.shard,
            lease: delivery.lease.clone(),
        };
        let done = self.0.submit(job, &delivery.lease).await;
        // Being fenced out is no news of the target.
        while_held(&delivery.lease).await;
        done
    }
}

async fn write_batch<W: Write>(
    database: Arc<Database>,
    jobs: Vec<Job<W>>,
) -> Vec<Result<W::Done, Failure>> {
    let subjects: HashSet<&str> = jobs.iter().map(|job| job.write.subject()).collect();
    if jobs.len() > 1 && subjects.len() == jobs.len() {
        match write_together(&database, &jobs).await {
            Ok(Some(done)) => return done.into_iter().map(Ok).collect(),
            Err(failure) if failure.class == Class::Outage => {
                return jobs.iter().map(|_| Err(failure.clone())).collect();
            }
            // Nothing was committed, and writing them one by one shows whose fault that was.
            Ok(None) | Err(_) => {}
        }
    }
    let (mut results, mut timeouts, mut hopeless) = (Vec::new(), 0, None::<Failure>);
    for job in &jobs {
        let result = match &hopeless {
            Some(failure) => Err(Failure {
                excerpt: None,
                ..failure.clone()
            }),
            None => write_together(&database, std::slice::from_ref(job)).await,
        };
        if let Err(failure) = &result {
            timeouts += usize::from(failure.class == Class::Retryable);
            if failure.class == Class::Outage || timeouts == MOST_TIMEOUTS {
                hopeless = Some(failure.clone());
            }
        }
        let lost = || Failure::outage("the shard's lease has run out");
        results.push(result.and_then(|done| done.and_then(|mut done| done.pop()).ok_or_else(lost)));
    }
    results
}

/// `None` if a lease has run out.
async fn write_together<W: Write>(
    database: &Database,
    jobs: &[Job<W>],
) -> Result<Option<Vec<W::Done>>, Failure> {
    let shards: Shards<'_> = jobs.iter().map(|job| (job.shard, &job.lease)).collect();
    let writes: Vec<&W> = jobs.iter().map(|job| &job.write).collect();
    for _ in 0..=MOST_CLAIMS {
        if let Some(transaction) = fence::enter(database, &shards).await?
            && let Some(done) = W::commit(database, transaction, &writes).await?
        {
            return Ok(Some(done));
        }
        if !jobs.iter().all(|job| job.lease.is_held()) {
            return Ok(None);
        }
        // Even a claim that seems to fail may have landed, and after a later owner's.
        let claimed = fence::claim(database, &shards).await;
        futures_util::future::join_all(shards.values().map(|lease| lease.confirm())).await;
        claimed?;
    }
    Err(Failure::outage(
        "PostgreSQL: another worker keeps claiming this route's shards; two installations must not share a name",
    ))
}
