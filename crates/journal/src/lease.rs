//! Sole ownership of a job for as long as it is renewed. The bucket forgets a key that is ten seconds old.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use handoff_core::keys;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Bucket, Error, Result};

pub const LEASE: Duration = Duration::from_secs(10);
/// The owner stops this much sooner than the server forgets it, for clocks that run at different speeds.
const TRUSTED: Duration = Duration::from_secs(9);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const RETRY_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Holder {
    owner: String,
    /// Tells this tenure from the same owner's others.
    tenure: String,
}

/// Renewed in the background until it is released, lost, or dropped by all who hold it.
#[derive(Clone)]
pub struct Lease(Arc<Held>);

struct Held {
    renewal: Renewal,
    token: u64,
    _renewing: DropGuard,
}

#[derive(Clone)]
struct Renewal {
    bucket: Bucket,
    key: String,
    holder: Holder,
    /// That of its last write.
    revision: Arc<AtomicU64>,
    trusted_until: watch::Sender<Moment>,
    ended: CancellationToken,
}

/// By both clocks, since the steady one stands still while the host is suspended.
type Moment = (Instant, SystemTime);

fn trusted_from_now() -> Moment {
    (Instant::now() + TRUSTED, SystemTime::now() + TRUSTED)
}

impl Lease {
    pub(crate) async fn acquire(bucket: &Bucket, key: &str, owner: &str) -> Result<Option<Self>> {
        let holder = Holder {
            owner: owner.to_owned(),
            tenure: keys::random_id(),
        };
        let until = trusted_from_now();
        let token = match bucket.swap(key, &holder, 0, None).await {
            Err(Error::Conflict) => return Ok(None),
            token => token?,
        };
        let ended = CancellationToken::new();
        let renewal = Renewal {
            bucket: bucket.clone(),
            key: key.to_owned(),
            holder,
            revision: Arc::new(token.into()),
            trusted_until: watch::Sender::new(until),
            ended: ended.clone(),
        };
        tokio::spawn(renewal.clone().run());
        Ok(Some(Self(Arc::new(Held {
            renewal,
            token,
            _renewing: ended.drop_guard(),
        }))))
    }

    /// Rises with each new owner, within one journal.
    pub fn token(&self) -> u64 {
        self.0.token
    }

    /// Unique to this holding of the lease, even across rebuilds of NATS.
    pub fn tenure(&self) -> &str {
        &self.0.renewal.holder.tenure
    }

    /// By our own clock, so it is right the instant that a frozen process wakes.
    pub fn is_held(&self) -> bool {
        self.0.renewal.is_held()
    }

    pub fn check(&self) -> Result<()> {
        if self.is_held() {
            Ok(())
        } else {
            Err(Error::Fenced)
        }
    }

    /// Asks the server, until it answers or the lease runs out. No clock sees a paused machine or a restored server.
    pub async fn confirm(&self) -> Result<()> {
        while self.is_held() {
            match self.0.renewal.revision_if_ours().await {
                Ok(Some(_)) => break,
                Ok(None) => self.0.renewal.ended.cancel(),
                Err(_) => sleep(RETRY_EVERY).await,
            }
        }
        self.check()
    }

    /// The revision of its last renewal, which can be read after it has ended.
    pub(crate) fn revision(&self) -> &Arc<AtomicU64> {
        &self.0.renewal.revision
    }

    pub async fn lost(&self) {
        self.0.renewal.ended.cancelled().await;
    }

    /// Lets the next owner in now. If that fails, the lease runs out by itself.
    pub async fn release(&self) {
        let renewal = &self.0.renewal;
        renewal.ended.cancel();
        let removal = async {
            match renewal.revision_if_ours().await? {
                Some(revision) => {
                    renewal
                        .bucket
                        .stream
                        .purge(&renewal.bucket.subject(&renewal.key), Some(revision))
                        .await
                }
                None => Ok(()),
            }
        };
        if let Err(error) = removal.await {
            tracing::debug!("could not release {}: {error}", renewal.key);
        }
    }
}

impl Renewal {
    fn is_held(&self) -> bool {
        let (steady, wall) = *self.trusted_until.borrow();
        // For good, even if the wall clock is put back.
        if Instant::now() >= steady || SystemTime::now() >= wall {
            self.ended.cancel();
        }
        !self.ended.is_cancelled()
    }

    async fn run(self) {
        let mut pause = RENEW_EVERY;
        while self.is_held() {
            let (until, _) = *self.trusted_until.borrow();
            let renewed = tokio::select! {
                biased;
                () = self.ended.cancelled() => break,
                () = sleep_until(until) => break,
                renewed = self.renew(pause) => renewed,
            };
            pause = match renewed {
                Ok(until) if self.is_held() => {
                    self.trusted_until.send_replace(until);
                    RENEW_EVERY
                }
                Ok(_) | Err(Error::Fenced) => break,
                Err(_) => RETRY_EVERY,
            };
        }
        self.ended.cancel();
    }

    async fn renew(&self, pause: Duration) -> Result<Moment> {
        sleep(pause).await;
        let (until, revision) = (trusted_from_now(), self.revision.load(Relaxed));
        // A request lost in an election must leave time for another.
        let swap = timeout(
            RENEW_EVERY,
            self.bucket.swap(&self.key, &self.holder, revision, None),
        );
        let swapped = swap.await.map_err(Error::unavailable)?;
        if matches!(swapped, Err(Error::Conflict)) {
            // An earlier renewal may have been stored without a reply.
            self.revision.store(
                self.revision_if_ours().await?.ok_or(Error::Fenced)?,
                Relaxed,
            );
        }
        self.revision.store(swapped?, Relaxed);
        Ok(until)
    }

    /// A server that has gone back to an older copy of it no longer has this lease.
    async fn revision_if_ours(&self) -> Result<Option<u64>> {
        let known = self.revision.load(Relaxed);
        let read = self.bucket.read::<Holder>(&self.key).await?;
        if (1..known).contains(&read.revision) {
            // The bucket may catch up before the next lease is taken, which must not hide that it went back.
            self.revision.store(u64::MAX, Relaxed);
        }
        Ok(
            (read.value.as_ref() == Some(&self.holder) && read.revision >= known)
                .then_some(read.revision),
        )
    }
}

impl crate::LeaseStore {
    /// `None` while another edge is active.
    pub async fn acquire_edge(&self, owner: &str) -> Result<Option<Lease>> {
        Lease::acquire(&self.0.leases, "edge", owner).await
    }

    pub async fn acquire_shard(&self, shard: u32, owner: &str) -> Result<Option<Lease>> {
        Lease::acquire(&self.0.leases, &format!("shard.{shard}"), owner).await
    }

    pub async fn leased_shards(&self) -> Result<BTreeSet<u32>> {
        let keys = self.0.leases.keys("shard.*").await?;
        Ok(keys
            .iter()
            .filter_map(|key| key.strip_prefix("shard.")?.parse().ok())
            .collect())
    }
}
