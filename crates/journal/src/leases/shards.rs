//! Shards' leases. A worker renews one lease, its *session*, and its shards' keys only name that.

use std::collections::BTreeSet;

use handoff_core::keys;

use super::renewal::LeaseValue;
use super::{Lease, LeaseStore};
use crate::{Error, Result};

/// How a session's key begins.
const SESSION: &str = "shard.session-";
/// JetStream's error code for a message with an expiry, in a stream that allows none.
const NO_MESSAGE_TTL: u64 = 10166;

impl LeaseStore {
    /// The lease that all of one worker's shards depend on. When it ends, they are free.
    pub async fn open_session(&self, owner: &str) -> Result<Lease> {
        let key = format!("{SESSION}{}", keys::random_id());
        let session = Lease::acquire(&self.bucket, &key, owner).await?;
        session.ok_or(Error::Conflict)
    }

    pub(super) async fn session_keys(&self) -> Result<Vec<String>> {
        let mut keys = self.bucket.keys("shard.*").await?;
        keys.retain(|key| key.starts_with(SESSION));
        Ok(keys)
    }

    /// The ids of the workers that may own shards.
    pub(crate) async fn session_owners(&self) -> Result<Vec<String>> {
        let mut owners = Vec::new();
        for key in self.session_keys().await? {
            let session = self.bucket.get::<LeaseValue>(&key).await?;
            owners.extend(session.map(|session| session.owner));
        }
        Ok(owners)
    }

    /// `None` while the shard has an owner.
    pub async fn acquire_shard(&self, shard: u32, session: &Lease) -> Result<Option<Lease>> {
        let key = key(shard);
        let entry = self.bucket.entry::<LeaseValue>(&key).await?;
        if let Some(holder) = entry.value {
            // A session is older than its shards' keys and never comes back, so absent means ended.
            let session = holder.session.as_deref().unwrap_or(&key);
            if self.bucket.get::<LeaseValue>(session).await?.is_some() {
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
        let entry = self.bucket.entry::<LeaseValue>(&key).await?;
        let named = entry.value.and_then(|holder| holder.session);
        if named.as_deref() == Some(session.key()) {
            self.bucket.remove_through(&key, entry.revision).await?;
        }
        Ok(())
    }

    /// The shards that have an owner.
    pub async fn leased_shards(&self) -> Result<BTreeSet<u32>> {
        let entries = self.bucket.entries::<LeaseValue>("shard.*").await?;
        let numbered = |(key, holder): (String, LeaseValue)| {
            Some((key.strip_prefix("shard.")?.parse().ok()?, holder))
        };
        let holders: Vec<(u32, LeaseValue)> = entries.into_iter().filter_map(numbered).collect();
        // Read again, and last, so that no session is missed for being newer than its reading.
        let sessions = holders
            .iter()
            .filter_map(|(_, holder)| holder.session.clone());
        let mut live = BTreeSet::new();
        for session in BTreeSet::from_iter(sessions) {
            if self.bucket.get::<LeaseValue>(&session).await?.is_some() {
                live.insert(session);
            }
        }
        let is_live =
            |holder: LeaseValue| holder.session.is_none_or(|session| live.contains(&session));
        Ok(holders
            .into_iter()
            .filter_map(|(shard, holder)| is_live(holder).then_some(shard))
            .collect())
    }
}

fn key(shard: u32) -> String {
    format!("shard.{shard}")
}
