//! Leases, which give one program at a time a job.

mod lease;
mod renewal;
mod revision;
mod term;

use std::collections::BTreeSet;

pub use self::lease::Lease;
pub(crate) use self::revision::LastRevision;
pub use self::term::LEASE;
use crate::Result;
use crate::installation::Installation;
use crate::names::LEASES;
use crate::nats::Bucket;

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
        Lease::acquire(&self.bucket, "edge", owner).await
    }

    /// `None` while another worker owns the shard.
    pub async fn acquire_shard(&self, shard: u32, owner: &str) -> Result<Option<Lease>> {
        Lease::acquire(&self.bucket, &format!("shard.{shard}"), owner).await
    }

    /// The shards that have an owner.
    pub async fn leased_shards(&self) -> Result<BTreeSet<u32>> {
        let keys = self.bucket.keys("shard.*").await?;
        Ok(keys
            .iter()
            .filter_map(|key| key.strip_prefix("shard.")?.parse().ok())
            .collect())
    }
}
