//! A key-value bucket of versioned JSON. Its leader answers every read.

use std::time::Duration;

use async_nats::HeaderMap;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::connection::Connection;
use super::stream::{Message, Stream};
use crate::format::encode;
use crate::{Error, Names, Result};

const CONCURRENT_READS: usize = 64;
const UPDATE_TRIES: usize = 20;

#[derive(Clone)]
pub(crate) struct Bucket {
    pub stream: Stream,
    key_prefix: String,
}

/// A key's value, and the revision that a write must name to replace it.
pub(crate) struct Entry<T> {
    pub value: Option<T>,
    pub revision: u64,
}

impl Bucket {
    /// The revision of a key that is not in the bucket.
    pub const ABSENT: u64 = 0;

    pub fn new(connection: &Connection, names: &Names, kind: &str) -> Self {
        Self {
            stream: Stream::new(connection, names.stream(kind)),
            key_prefix: names.key_prefix(kind),
        }
    }

    pub fn subject(&self, key: &str) -> String {
        format!("{}{key}", self.key_prefix)
    }

    pub fn key_of<'a>(&self, message: &'a Message) -> &'a str {
        let key = message.subject.strip_prefix(&self.key_prefix);
        key.unwrap_or_default()
    }

    pub async fn entry<T: DeserializeOwned>(&self, key: &str) -> Result<Entry<T>> {
        let Some(message) = self.stream.last(&self.subject(key)).await? else {
            return Ok(Entry {
                value: None,
                revision: Self::ABSENT,
            });
        };
        Ok(Entry {
            value: message.decode_entry()?,
            revision: message.sequence,
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        Ok(self.entry(key).await?.value)
    }

    /// The keys that match a pattern with NATS's wildcards.
    pub async fn keys(&self, pattern: &str) -> Result<Vec<String>> {
        let subjects = self.stream.subjects(&self.subject(pattern)).await?;
        Ok(subjects
            .keys()
            .filter_map(|subject| subject.strip_prefix(&self.key_prefix))
            .map(str::to_owned)
            .collect())
    }

    /// The values of the matching keys, in the order of the keys.
    pub async fn list<T: DeserializeOwned>(&self, pattern: &str) -> Result<Vec<T>> {
        let entries = self.entries(pattern).await?;
        Ok(entries.into_iter().map(|(_, value)| value).collect())
    }

    /// The matching keys in order, each with its value.
    pub async fn entries<T: DeserializeOwned>(&self, pattern: &str) -> Result<Vec<(String, T)>> {
        stream::iter(self.keys(pattern).await?)
            .map(|key| async move { Ok(self.get(&key).await?.map(|value| (key, value))) })
            .buffered(CONCURRENT_READS)
            .try_filter_map(future::ok)
            .try_collect()
            .await
    }

    /// The revision of the last write to any key.
    pub async fn last_revision(&self) -> Result<u64> {
        Ok(self.stream.state().await?.last_sequence)
    }

    /// Writes a value, whatever the key holds.
    pub async fn put<T: Serialize>(&self, key: &str, value: &T) -> Result<()> {
        self.write(key, value, HeaderMap::new()).await?;
        Ok(())
    }

    /// Writes a value that the server removes after `ttl`.
    pub async fn put_expiring<T: Serialize>(
        &self,
        key: &str,
        value: &T,
        ttl: Duration,
    ) -> Result<()> {
        let mut headers = HeaderMap::new();
        expire_after(ttl, &mut headers);
        self.write(key, value, headers).await?;
        Ok(())
    }

    /// Like [`Bucket::copy`], over what the key holds now. If the write is held up on its way, it
    /// cannot replace a later value.
    pub async fn copy_over(&self, key: &str, entry: &Message) -> Result<()> {
        let revision = self.entry::<IgnoredAny>(key).await?.revision;
        self.copy(key, entry, revision).await
    }

    /// Writes an entry's value under `key`, if that is at `revision`, to expire when the entry would.
    pub(super) async fn copy(&self, key: &str, entry: &Message, revision: u64) -> Result<()> {
        let mut headers = expecting(revision);
        if let Some(ttl) = entry.ttl {
            let age = Timestamp::now().duration_since(entry.time);
            let left = ttl.saturating_sub(age.try_into().unwrap_or_default());
            expire_after(left, &mut headers);
        }
        let written = self.publish(key, headers, entry.payload.clone());
        written.await.map(drop)
    }

    /// Removes one key, without the right to purge that [`Bucket::remove`] needs. It reads as absent
    /// at once, and its tombstone expires soon.
    pub async fn delete(&self, key: &str) -> Result<()> {
        let mut headers = HeaderMap::new();
        expire_after(Duration::ZERO, &mut headers);
        self.write_tombstone(key, headers).await
    }

    /// Like [`Bucket::delete`], for a key that is soon written again. Its tombstone stays, since a
    /// rollup takes the new value if the old one expires at that very moment.
    pub async fn clear(&self, key: &str) -> Result<()> {
        self.write_tombstone(key, HeaderMap::new()).await
    }

    async fn write_tombstone(&self, key: &str, mut headers: HeaderMap) -> Result<()> {
        headers.insert("KV-Operation", "DEL");
        match self.publish(key, headers, Bytes::new()).await {
            Err(Error::Full(_)) if self.get::<IgnoredAny>(key).await?.is_none() => Ok(()),
            // A purge needs no room. If it is not permitted, the lack of room is what to report.
            Err(full @ Error::Full(_)) => self.remove(key).await.or(Err(full)),
            written => written.map(drop),
        }
    }

    /// Writes a value if the key is still at `revision`, and returns its new revision. Otherwise it
    /// fails with [`Error::Conflict`].
    pub async fn swap<T: Serialize>(&self, key: &str, value: &T, revision: u64) -> Result<u64> {
        self.write(key, value, expecting(revision)).await
    }

    /// Like [`Bucket::swap`], for a value that outlasts the bucket's `max_age`.
    pub async fn swap_for_good<T: Serialize>(
        &self,
        key: &str,
        value: &T,
        revision: u64,
    ) -> Result<u64> {
        let mut headers = expecting(revision);
        headers.insert("Nats-TTL", "never");
        self.write(key, value, headers).await
    }

    /// Reads, changes and writes a value, and starts again if somebody else wrote in between.
    ///
    /// `change` returns the value to write, or `None` to leave the key alone. The result is what
    /// the key then holds.
    pub async fn update<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        change: impl FnMut(Option<&T>) -> Option<T>,
    ) -> Result<Option<T>> {
        Ok(self.update_with_ttl(key, |_| None, change).await?.value)
    }

    /// Like [`Bucket::update`], where `ttl` may give the new value a time after which it expires.
    /// It also gives the revision.
    pub async fn update_with_ttl<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        ttl: impl Fn(&T) -> Option<Duration>,
        mut change: impl FnMut(Option<&T>) -> Option<T>,
    ) -> Result<Entry<T>> {
        for _ in 0..UPDATE_TRIES {
            let entry = self.entry(key).await?;
            let Some(value) = change(entry.value.as_ref()) else {
                return Ok(entry);
            };
            let mut headers = expecting(entry.revision);
            if let Some(ttl) = ttl(&value) {
                expire_after(ttl, &mut headers);
            }
            match self.write(key, &value, headers).await {
                Ok(revision) => {
                    return Ok(Entry {
                        value: Some(value),
                        revision,
                    });
                }
                Err(Error::Conflict) => {}
                Err(error) => return Err(error),
            }
        }
        Err(Error::Conflict)
    }

    /// Removes the matching keys, and leaves no tombstone.
    pub async fn remove(&self, pattern: &str) -> Result<()> {
        self.stream.purge_present(&self.subject(pattern)).await
    }

    /// Removes the matching keys that have not been written since `revision`.
    pub async fn remove_through(&self, pattern: &str, revision: u64) -> Result<()> {
        let filter = self.subject(pattern);
        self.stream.purge(&filter, Some(revision)).await
    }

    /// Writes a value, if the conditions in `headers` hold, and returns its revision.
    pub async fn write<T: Serialize>(
        &self,
        key: &str,
        value: &T,
        headers: HeaderMap,
    ) -> Result<u64> {
        self.publish(key, headers, encode(value)?).await
    }

    async fn publish(&self, key: &str, mut headers: HeaderMap, payload: Bytes) -> Result<u64> {
        // A bucket with a history would keep the earlier values, and show one when this one expires.
        headers.insert("Nats-Rollup", "sub");
        let stored = self.stream.publish(self.subject(key), headers, payload);
        Ok(stored.await?.sequence)
    }
}

pub(super) fn expire_after(ttl: Duration, headers: &mut HeaderMap) {
    headers.insert("Nats-TTL", format!("{}s", ttl.as_secs().max(1)));
}

fn expecting(revision: u64) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert("Nats-Expected-Last-Subject-Sequence", revision.to_string());
    headers
}
