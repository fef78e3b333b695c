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

/// How long the leases bucket keeps a key that is not written again. Tests shorten it with
/// [`handoff_core::timing::scaled`].
pub const LEASE: Duration = Duration::from_secs(10);

/// The timings of one lease. All are parts of the time for which the bucket really keeps it, so
/// a program cannot trust a lease for too long, whatever it was started with.
#[derive(Clone, Copy)]
pub(crate) struct Term(Duration);

impl Term {
    /// A `max_age` of zero means that the bucket keeps keys for ever.
    fn within(max_age: Duration) -> Self {
        if max_age.is_zero() {
            Self(LEASE)
        } else {
            Self(max_age.min(LEASE))
        }
    }

    /// The owner stops a little before the server forgets it, since clocks run at different speeds.
    fn trusted(self) -> Duration {
        self.0 * 9 / 10
    }

    fn renew_every(self) -> Duration {
        self.0 / 5
    }

    fn retry_every(self) -> Duration {
        self.0 / 40
    }

    /// A pull must expire well before the lease, so that a dead owner's is gone when the next begins.
    pub fn longest_pull(self) -> Duration {
        self.0 * 3 / 10
    }
}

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
    term: Term,
    /// That of its last write.
    revision: Arc<AtomicU64>,
    trusted_until: watch::Sender<Moment>,
    ended: CancellationToken,
}

/// By both clocks, since the steady one stands still while the host is suspended.
type Moment = (Instant, SystemTime);

fn trusted_from_now(term: Term) -> Moment {
    let trusted = term.trusted();
    (Instant::now() + trusted, SystemTime::now() + trusted)
}

impl Lease {
    pub(crate) async fn acquire(bucket: &Bucket, key: &str, owner: &str) -> Result<Option<Self>> {
        let holder = Holder {
            owner: owner.to_owned(),
            tenure: keys::random_id(),
        };
        let max_age = bucket.stream.info().await?.config["max_age"].as_u64();
        let term = Term::within(Duration::from_nanos(max_age.unwrap_or(0)));
        let until = trusted_from_now(term);
        let token = match bucket.swap(key, &holder, 0, None).await {
            Err(Error::Conflict) => return Ok(None),
            token => token?,
        };
        let ended = CancellationToken::new();
        let renewal = Renewal {
            bucket: bucket.clone(),
            key: key.to_owned(),
            holder,
            term,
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
                Err(_) => sleep(self.term().retry_every()).await,
            }
        }
        self.check()
    }

    /// The revision of its last renewal, which can be read after it has ended.
    pub(crate) fn revision(&self) -> &Arc<AtomicU64> {
        &self.0.renewal.revision
    }

    pub(crate) fn term(&self) -> Term {
        self.0.renewal.term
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
        let mut pause = self.term.renew_every();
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
                    self.term.renew_every()
                }
                Ok(_) | Err(Error::Fenced) => break,
                Err(_) => self.term.retry_every(),
            };
        }
        self.ended.cancel();
    }

    async fn renew(&self, pause: Duration) -> Result<Moment> {
        sleep(pause).await;
        let (until, revision) = (trusted_from_now(self.term), self.revision.load(Relaxed));
        // A request lost in an election must leave time for another.
        let swap = timeout(
            self.term.renew_every(),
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
