//! A lease, as its holder uses it.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use handoff_core::keys;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::renewal::{LeaseValue, Renewal};
use super::revision::LastRevision;
use super::term::Term;
use crate::nats::Bucket;
use crate::{Error, Result};

/// The sole right to do a job. Clones share it.
///
/// It is renewed in the background until it is released or lost, or its last clone is dropped. A
/// lease that has ended never comes back: acquire a new one.
#[derive(Clone)]
pub struct Lease(Arc<Held>);

struct Held {
    key: String,
    holder: LeaseValue,
    token: u64,
    /// Its own, or its session's.
    renewal: Renewal,
    /// The lease that this one depends on, which is renewed only while somebody has a clone of it.
    session: Option<Lease>,
    ended: CancellationToken,
    _end_when_dropped: DropGuard,
}

impl Lease {
    /// `None` if another program holds it.
    pub(crate) async fn acquire(bucket: &Bucket, key: &str, owner: &str) -> Result<Option<Self>> {
        // A key that has just expired leaves a marker with a revision.
        let entry = bucket.entry::<LeaseValue>(key).await?;
        if entry.value.is_some() {
            return Ok(None);
        }
        let holder = LeaseValue {
            owner: owner.to_owned(),
            tenure: keys::random_id(),
            session: None,
        };
        let settings = bucket.stream.settings().await?;
        let max_age = settings["max_age"].as_u64().unwrap_or(0);
        let term = Term::within(Duration::from_nanos(max_age));
        let deadline = term.deadline_from_now();
        let token = match bucket.swap(key, &holder, entry.revision).await {
            Ok(revision) => revision,
            Err(Error::Conflict) => return Ok(None),
            Err(error) => return Err(error),
        };
        let ended = CancellationToken::new();
        let renewal = Renewal {
            bucket: bucket.clone(),
            key: key.to_owned(),
            holder: holder.clone(),
            term,
            last_revision: LastRevision::new(token),
            deadline: watch::Sender::new(deadline),
            ended: ended.clone(),
        };
        tokio::spawn(renewal.clone().run());
        Ok(Some(Self(Arc::new(Held {
            key: key.to_owned(),
            holder,
            token,
            renewal,
            session: None,
            ended: ended.clone(),
            _end_when_dropped: ended.drop_guard(),
        }))))
    }

    /// The value for the key of a lease that is to last no longer than this one.
    pub(super) fn new_dependant(&self) -> LeaseValue {
        LeaseValue {
            owner: self.0.holder.owner.clone(),
            tenure: keys::random_id(),
            session: Some(self.0.key.clone()),
        }
    }

    /// That lease, once its key has been written at revision `token`.
    pub(super) fn with_dependant(&self, key: String, holder: LeaseValue, token: u64) -> Self {
        let ended = self.0.ended.child_token();
        Self(Arc::new(Held {
            key,
            holder,
            token,
            renewal: self.0.renewal.clone(),
            session: Some(self.clone()),
            ended: ended.clone(),
            _end_when_dropped: ended.drop_guard(),
        }))
    }

    pub(super) fn key(&self) -> &str {
        &self.0.key
    }

    /// A fencing token: it is higher for each new owner, as long as NATS is not rebuilt.
    pub fn token(&self) -> u64 {
        self.0.token
    }

    /// An id for this one holding of the lease, which is unique even if NATS is rebuilt.
    pub fn tenure(&self) -> &str {
        &self.0.holder.tenure
    }

    /// Judged by this host's clocks, so it is right as soon as a frozen process wakes.
    pub fn is_held(&self) -> bool {
        self.0.renewal.is_held() && !self.0.ended.is_cancelled()
    }

    /// Fails with [`Error::Fenced`] unless the lease [is held](Lease::is_held).
    pub fn check(&self) -> Result<()> {
        if self.is_held() {
            Ok(())
        } else {
            Err(Error::Fenced)
        }
    }

    /// Like [`Lease::check`], but also asks the server, until it answers or the lease runs out.
    /// Clocks cannot show that a virtual machine was paused, or that the server was restored.
    pub async fn confirm(&self) -> Result<()> {
        while self.is_held() {
            match self.verify().await {
                Ok(()) => break,
                Err(_) => sleep(self.term().retry_every()).await,
            }
        }
        self.check()
    }

    /// Asks the server once, and ends the lease if the server denies it.
    pub async fn verify(&self) -> Result<()> {
        let renewal = &self.0.renewal;
        if renewal.revision_if_ours().await?.is_none() {
            renewal.ended.cancel();
        } else if self.0.session.is_some() && self.revision_if_ours().await?.is_none() {
            self.0.ended.cancel();
        }
        Ok(())
    }

    async fn revision_if_ours(&self) -> Result<Option<u64>> {
        if self.0.session.is_none() {
            return self.0.renewal.revision_if_ours().await;
        }
        let entry = self
            .0
            .renewal
            .bucket
            .entry::<LeaseValue>(&self.0.key)
            .await?;
        Ok((entry.value.as_ref() == Some(&self.0.holder)).then_some(entry.revision))
    }

    /// Waits until the lease has ended, for any reason.
    pub async fn lost(&self) {
        self.0.ended.cancelled().await;
    }

    /// Ends the lease, so that another program can acquire it at once. If the server cannot be
    /// told, the lease runs out by itself, or with its session.
    pub async fn release(&self) {
        self.0.ended.cancel();
        let Held { key, renewal, .. } = &*self.0;
        let remove = async {
            match self.revision_if_ours().await? {
                Some(revision) => renewal.bucket.remove_through(key, revision).await,
                None => Ok(()),
            }
        };
        if let Err(error) = remove.await {
            tracing::debug!("could not release {key}: {error}");
        }
    }

    /// How much longer it is sure to be held.
    pub(crate) fn time_left(&self) -> Duration {
        let deadline = self.0.renewal.deadline.borrow().monotonic;
        deadline.duration_since(tokio::time::Instant::now())
    }

    pub(crate) fn last_revision(&self) -> &LastRevision {
        &self.0.renewal.last_revision
    }

    pub(crate) fn term(&self) -> Term {
        self.0.renewal.term
    }
}

/// Runs `work` only while all of `leases` are held, and gives `None` if one runs out first.
///
/// The leases are checked every time that `work` wakes. So whatever it waited for, be it a rate
/// limit, a login or the end of a SIGSTOP, it takes no further step once another program may
/// have the job. The code inside needs no lease checks of its own.
pub async fn while_held<T>(leases: &[Lease], work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    std::future::poll_fn(|context| {
        if leases.iter().all(Lease::is_held) {
            work.as_mut().poll(context).map(Some)
        } else {
            Poll::Ready(None)
        }
    })
    .await
}
