//! Shards' leases. A worker renews one lease, its *session*, and its shards' keys only name that.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use handoff_core::keys;

use super::renewal::Holder;
use super::{Lease, LeaseStore};
use crate::{Error, Result};

/// How a session's key begins.
pub(super) const SESSION: &str = "shard.session-";
const CONCURRENT_READS: usize = 64;
/// JetStream's error code for a message with an expiry, in a stream that allows none.
const NO_MESSAGE_TTL: u64 = 10166;

impl LeaseStore {
    /// The lease that all of one worker's shards depend on. When it ends, they are free.
    pub async fn open_session(&self, owner: &str) -> Result<Lease> {
        let key = format!("{SESSION}{}", keys::random_id());
        let session = Lease::acquire(&self.bucket, &key, owner).await?;
        session.ok_or(Error::Conflict)
    }

    /// `None` while the shard has an owner.
    pub async fn acquire_shard(&self, shard: u32, session: &Lease) -> Result<Option<Lease>> {
        let key = key(shard);
        let entry = self.bucket.entry::<Holder>(&key).await?;
        if let Some(holder) = entry.value {
            // A session is older than its shards' keys and never comes back, so absent means ended.
            let session = holder.session.as_deref().unwrap_or(&key);
            if self.bucket.get::<Holder>(session).await?.is_some() {
                return Ok(None);
            }
        }
        let holder = session.new_dependant();
        match self
            .bucket
            .swap_for_good(&key, &holder, entry.revision)
            .await
        {
            Ok(revision) => Ok(Some(session.with_dependant(key, holder, revision))),
            Err(Error::Conflict) => Ok(None),
            Err(error) if error.code() == Some(NO_MESSAGE_TTL) => Err(Error::Unsuitable(
                "the leases bucket lacks a setting; start this release's edge, which adds it"
                    .into(),
            )),
            Err(error) => Err(error),
        }
    }

    /// Frees a shard that the caller does not hold, if its key names the caller's session. A lost
    /// reply or a failed release leaves such a key, and nobody else could take the shard.
    pub async fn free_stray(&self, shard: u32, session: &Lease) -> Result<()> {
        let key = key(shard);
        let entry = self.bucket.entry::<Holder>(&key).await?;
        let named = entry.value.and_then(|holder| holder.session);
        if named.as_deref() == Some(session.key()) {
            self.bucket.remove_through(&key, entry.revision).await?;
        }
        Ok(())
    }

    /// The shards that have an owner.
    pub async fn leased_shards(&self) -> Result<BTreeSet<u32>> {
        let number = |key: String| key.strip_prefix("shard.")?.parse::<u32>().ok();
        let shards = self
            .bucket
            .keys("shard.*")
            .await?
            .into_iter()
            .filter_map(number);
        let holders: Vec<(u32, Option<Holder>)> = stream::iter(shards)
            .map(
                |shard| async move { Ok::<_, Error>((shard, self.bucket.get(&key(shard)).await?)) },
            )
            .buffer_unordered(CONCURRENT_READS)
            .try_collect()
            .await?;
        // Read last, so that no session is missed for being newer than its reading.
        let sessions = holders
            .iter()
            .filter_map(|(_, holder)| holder.as_ref()?.session.clone());
        let mut live = BTreeSet::new();
        for session in BTreeSet::from_iter(sessions) {
            if self.bucket.get::<Holder>(&session).await?.is_some() {
                live.insert(session);
            }
        }
        let is_live = |holder: Holder| holder.session.is_none_or(|session| live.contains(&session));
        Ok(holders
            .into_iter()
            .filter_map(|(shard, holder)| holder.is_some_and(is_live).then_some(shard))
            .collect())
    }
}

fn key(shard: u32) -> String {
    format!("shard.{shard}")
}
