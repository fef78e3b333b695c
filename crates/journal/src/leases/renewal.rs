//! The background task that keeps a lease.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::revision::{LastRevision, Revision};
use super::term::{Deadline, Term};
use crate::nats::Bucket;
use crate::{Error, Result};

/// The value of a lease's key.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct LeaseValue {
    pub owner: String,
    /// Random, and new each time that the lease is acquired, even by the same owner.
    pub tenure: String,
    /// The key of the lease that this one lasts as long as. Without one, it is renewed itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
}

/// The state that a lease shares with the task that renews it.
#[derive(Clone)]
pub(super) struct Renewal {
    pub bucket: Bucket,
    pub key: String,
    pub holder: LeaseValue,
    pub term: Term,
    pub last_revision: LastRevision,
    pub deadline: watch::Sender<Deadline>,
    pub ended: CancellationToken,
}

impl Renewal {
    pub fn is_held(&self) -> bool {
        // Once it has ended it stays so, even if the wall clock is put back.
        if self.deadline.borrow().has_passed() {
            self.ended.cancel();
        }
        !self.ended.is_cancelled()
    }

    /// Renews the lease until it ends.
    pub async fn run(self) {
        let mut pause = self.term.renew_every();
        while self.is_held() {
            let deadline = self.deadline.borrow().monotonic;
            let renewed = tokio::select! {
                biased;
                () = self.ended.cancelled() => break,
                () = sleep_until(deadline) => break,
                renewed = self.renew_after(pause) => renewed,
            };
            match renewed {
                Ok(deadline) if self.is_held() => {
                    self.deadline.send_replace(deadline);
                    pause = self.term.renew_every();
                }
                Ok(_) | Err(Error::Fenced) => break,
                Err(_) => pause = self.term.retry_every(),
            }
        }
        self.ended.cancel();
    }

    /// Writes the key again, and returns the new deadline.
    async fn renew_after(&self, pause: Duration) -> Result<Deadline> {
        sleep(pause).await;
        let Revision::Written(revision) = self.last_revision.get() else {
            return Err(Error::Fenced);
        };
        let deadline = self.term.deadline_from_now();
        let write = self.bucket.swap(&self.key, &self.holder, revision);
        // If the request is lost, as in an election, there must be time left for another.
        let written = timeout(self.term.renew_every(), write).await;
        match written.map_err(Error::client)? {
            Ok(revision) => {
                self.last_revision.set(Revision::Written(revision));
                Ok(deadline)
            }
            Err(Error::Conflict) => {
                // An earlier renewal may have been stored, and its reply lost. Retry from there.
                let revision = self.revision_if_ours().await?.ok_or(Error::Fenced)?;
                self.last_revision.set(Revision::Written(revision));
                Err(Error::Conflict)
            }
            Err(error) => Err(error),
        }
    }

    /// Asks the server for the key's revision. `None` if the lease is gone or somebody else's, or
    /// if the server has gone back to an older copy of it.
    pub async fn revision_if_ours(&self) -> Result<Option<u64>> {
        let Revision::Written(written) = self.last_revision.get() else {
            return Ok(None);
        };
        let entry = self.bucket.entry::<LeaseValue>(&self.key).await?;
        if entry.revision == Bucket::ABSENT {
            return Ok(None);
        }
        if entry.revision < written {
            self.last_revision.set(Revision::RolledBack);
            return Ok(None);
        }
        let is_ours = entry.value.as_ref() == Some(&self.holder);
        Ok(is_ours.then_some(entry.revision))
    }
}
