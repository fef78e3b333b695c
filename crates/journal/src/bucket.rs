//! A key-value bucket of versioned JSON, read from its leader.

use std::time::Duration;

use async_nats::HeaderMap;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::stream::{Stream, encode};
use crate::{Connection, Error, Result};

const CONCURRENT_READS: usize = 64;
const CONTENDED_TRIES: usize = 20;

#[derive(Clone)]
pub(crate) struct Bucket {
    pub stream: Stream,
    prefix: String,
}

/// A key's value, and the revision that a write must name to replace it.
pub(crate) struct Read<T> {
    pub value: Option<T>,
    pub revision: u64,
}

impl Bucket {
    pub fn new(connection: &Connection, name: &str) -> Self {
        let stream = Stream {
            connection: connection.clone(),
            name: format!("KV_{name}"),
        };
        Self {
            stream,
            prefix: format!("$KV.{name}."),
        }
    }

    pub fn subject(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    pub async fn read<T: DeserializeOwned>(&self, key: &str) -> Result<Read<T>> {
        Ok(match self.stream.last(&self.subject(key)).await? {
            None => Read {
                value: None,
                revision: 0,
            },
            Some(message) if message.is_empty() => Read {
                value: None,
                revision: message.sequence,
            },
            Some(message) => Read {
                value: Some(message.decode()?),
                revision: message.sequence,
            },
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        Ok(self.read(key).await?.value)
    }

    pub async fn keys(&self, pattern: &str) -> Result<Vec<String>> {
        let subjects = self.stream.subjects(&self.subject(pattern)).await?;
        Ok(subjects
            .keys()
            .filter_map(|subject| subject.strip_prefix(&self.prefix))
            .map(str::to_owned)
            .collect())
    }

    pub async fn list<T: DeserializeOwned>(&self, pattern: &str) -> Result<Vec<T>> {
        let reads =
            stream::iter(self.keys(pattern).await?).map(|key| async move { self.get(&key).await });
        reads
            .buffered(CONCURRENT_READS)
            .try_filter_map(future::ok)
            .try_collect()
            .await
    }

    pub async fn put<T: Serialize>(&self, key: &str, value: &T) -> Result<u64> {
        Ok(self
            .stream
            .publish(self.subject(key), HeaderMap::new(), encode(value)?)
            .await?
            .sequence)
    }

    /// Writes only if the key is still at `revision`, where 0 is absent. The value may expire by itself.
    pub async fn swap<T: Serialize>(
        &self,
        key: &str,
        value: &T,
        revision: u64,
        ttl: Option<Duration>,
    ) -> Result<u64> {
        let mut headers = HeaderMap::new();
        headers.insert("Nats-Expected-Last-Subject-Sequence", revision.to_string());
        if let Some(ttl) = ttl {
            headers.insert("Nats-TTL", format!("{}s", ttl.as_secs().max(1)));
        }
        Ok(self
            .stream
            .publish(self.subject(key), headers, encode(value)?)
            .await?
            .sequence)
    }

    /// Reads, changes and writes, again if somebody else wrote between. `change` gives the value to write, or `None`
    /// to leave the key alone. The result is what the key then holds.
    pub async fn update<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        ttl: impl Fn(&T) -> Option<Duration>,
        mut change: impl FnMut(Option<&T>) -> Option<T>,
    ) -> Result<Option<T>> {
        for _ in 0..CONTENDED_TRIES {
            let read = self.read(key).await?;
            let Some(value) = change(read.value.as_ref()) else {
                return Ok(read.value);
            };
            match self.swap(key, &value, read.revision, ttl(&value)).await {
                Err(Error::Conflict) => {}
                written => return written.map(|_| Some(value)),
            }
        }
        Err(Error::Conflict)
    }

    /// Removes the matching keys and leaves no tombstone.
    pub async fn remove(&self, pattern: &str) -> Result<()> {
        self.stream.purge(&self.subject(pattern), None).await
    }
}
