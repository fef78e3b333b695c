//! Leases, which give one program at a time a job.

mod lease;
mod renewal;
mod revision;
mod shards;
mod term;

pub use self::lease::{Lease, while_held};
use self::renewal::LeaseValue;
pub(crate) use self::revision::LastRevision;
pub use self::term::LEASE;
use crate::Result;
use crate::installation::Installation;
use crate::names::LEASES;
use crate::nats::Bucket;

const EDGE: &str = "edge";
const COMMAND: &str = "command";

/// Hands out the lease to capture, and one lease for each shard.
///
/// A lease is a key that only one program can create, and that the server forgets unless it is
/// written again within [`LEASE`]. So a dead program's jobs become free by themselves.
pub struct LeaseStore {
    bucket: Bucket,
}

impl LeaseStore {
    pub(crate) fn new(installation: &Installation) -> Self {
        Self {
            bucket: installation.bucket(LEASES),
        }
    }

    /// `None` while another edge is active.
    pub async fn acquire_edge(&self, owner: &str) -> Result<Option<Lease>> {
        Lease::acquire(&self.bucket, EDGE, owner).await
    }

    /// For a command that moves stored data or a route's position. `None` while another is doing so.
    pub async fn acquire_command(&self) -> Result<Option<Lease>> {
        Lease::acquire(&self.bucket, COMMAND, COMMAND).await
    }

    /// Ends the leases of a program that is known to be dead, and with its session its shards'.
    pub async fn revoke(&self, owner: &str) -> Result<()> {
        let sessions = self.session_keys().await?;
        for key in sessions.iter().map(String::as_str).chain([EDGE]) {
            let entry = self.bucket.entry::<LeaseValue>(key).await?;
            if entry.value.is_some_and(|holder| holder.owner == owner) {
                self.bucket.remove_through(key, entry.revision).await?;
            }
        }
        Ok(())
    }
}
