//! A lease, as its holder uses it.

use std::sync::Arc;
use std::time::Duration;

use handoff_core::keys;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::renewal::{Holder, Renewal};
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
    renewal: Renewal,
    token: u64,
    _stop_renewing: DropGuard,
}

impl Lease {
    /// `None` if another program holds it.
    pub(crate) async fn acquire(bucket: &Bucket, key: &str, owner: &str) -> Result<Option<Self>> {
        let holder = Holder {
            owner: owner.to_owned(),
            tenure: keys::random_id(),
        };
        let settings = bucket.stream.settings().await?;
        let max_age = settings["max_age"].as_u64().unwrap_or(0);
        let term = Term::within(Duration::from_nanos(max_age));
        let deadline = term.deadline_from_now();
        let token = match bucket.swap(key, &holder, Bucket::ABSENT).await {
            Ok(revision) => revision,
            Err(Error::Conflict) => return Ok(None),
            Err(error) => return Err(error),
        };
        let ended = CancellationToken::new();
        let renewal = Renewal {
            bucket: bucket.clone(),
            key: key.to_owned(),
            holder,
            term,
            last_revision: LastRevision::new(token),
            deadline: watch::Sender::new(deadline),
            ended: ended.clone(),
        };
        tokio::spawn(renewal.clone().run());
        let held = Held {
            renewal,
            token,
            _stop_renewing: ended.drop_guard(),
        };
        Ok(Some(Self(Arc::new(held))))
    }

    /// A fencing token: it is higher for each new owner, as long as NATS is not rebuilt.
    pub fn token(&self) -> u64 {
        self.0.token
    }

    /// An id for this one holding of the lease, which is unique even if NATS is rebuilt.
    pub fn tenure(&self) -> &str {
        &self.0.renewal.holder.tenure
    }

    /// Judged by this host's clocks, so it is right as soon as a frozen process wakes.
    pub fn is_held(&self) -> bool {
        self.0.renewal.is_held()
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
            match self.0.renewal.revision_if_ours().await {
                Ok(Some(_)) => break,
                Ok(None) => self.0.renewal.ended.cancel(),
                Err(_) => sleep(self.term().retry_every()).await,
            }
        }
        self.check()
    }

    /// Waits until the lease has ended, for any reason.
    pub async fn lost(&self) {
        self.0.renewal.ended.cancelled().await;
    }

    /// Ends the lease, so that another program can acquire it at once. If the server cannot be
    /// told, the lease runs out by itself.
    pub async fn release(&self) {
        let renewal = &self.0.renewal;
        renewal.ended.cancel();
        if let Err(error) = renewal.remove_key().await {
            tracing::debug!("could not release {}: {error}", renewal.key);
        }
    }

    pub(crate) fn last_revision(&self) -> &LastRevision {
        &self.0.renewal.last_revision
    }

    pub(crate) fn term(&self) -> Term {
        self.0.renewal.term
    }
}
