//! One JetStream stream. Every read here is answered by its leader, since a replica's copy can be stale.

use std::collections::BTreeMap;

use async_nats::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use handoff_core::FORMAT_VERSION;
use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Connection, Error, Result};

const NO_MESSAGE: u64 = 10037;
const SEQUENCE_NOT_FOUND: u64 = 10043;
const DELETE_FAILED: u64 = 10057;

#[derive(Clone)]
pub(crate) struct Stream {
    pub connection: Connection,
    pub name: String,
}

#[derive(Deserialize)]
pub(crate) struct Message {
    pub subject: String,
    #[serde(rename = "seq")]
    pub sequence: u64,
    pub time: Timestamp,
    #[serde(default)]
    data: String,
}

#[derive(Deserialize)]
pub(crate) struct Stored {
    #[serde(rename = "seq")]
    pub sequence: u64,
    #[serde(default)]
    pub duplicate: bool,
}

#[derive(Deserialize)]
pub(crate) struct Info {
    pub config: Value,
    state: StreamState,
    #[serde(default)]
    total: usize,
}

#[derive(Clone, Debug, Deserialize)]
pub struct StreamState {
    pub messages: u64,
    pub bytes: u64,
    #[serde(skip)]
    pub max_bytes: u64,
    #[serde(rename = "first_seq")]
    pub first_sequence: u64,
    #[serde(rename = "last_seq")]
    pub last_sequence: u64,
    #[serde(default)]
    subjects: BTreeMap<String, u64>,
}

impl StreamState {
    /// From 0, empty, to 1, full.
    pub fn fill(&self) -> f64 {
        self.bytes as f64 / self.max_bytes as f64
    }
}

impl Stream {
    pub async fn api<T: DeserializeOwned>(&self, verb: &str, body: Value) -> Result<T> {
        self.connection
            .api(&format!("{verb}.{}", self.name), &self.name, body)
            .await
    }

    pub async fn info(&self) -> Result<Info> {
        self.api("STREAM.INFO", Value::Null).await
    }

    pub async fn state(&self) -> Result<StreamState> {
        let info = self.info().await?;
        Ok(StreamState {
            max_bytes: info.config["max_bytes"].as_u64().unwrap_or(u64::MAX),
            ..info.state
        })
    }

    /// How many messages each matching subject has.
    pub async fn subjects(&self, filter: &str) -> Result<BTreeMap<String, u64>> {
        let mut subjects = BTreeMap::new();
        loop {
            let known = subjects.len();
            let page: Info = self
                .api(
                    "STREAM.INFO",
                    json!({"subjects_filter": filter, "offset": known}),
                )
                .await?;
            subjects.extend(page.state.subjects);
            if subjects.len() >= page.total || subjects.len() == known {
                return Ok(subjects);
            }
        }
    }

    pub async fn at(&self, sequence: u64) -> Result<Option<Message>> {
        self.get(json!({"seq": sequence})).await
    }

    pub async fn last(&self, filter: &str) -> Result<Option<Message>> {
        self.get(json!({"last_by_subj": filter})).await
    }

    pub async fn after(&self, sequence: u64, filter: &str) -> Result<Option<Message>> {
        self.get(json!({"seq": sequence + 1, "next_by_subj": filter}))
            .await
    }

    pub async fn get(&self, which: Value) -> Result<Option<Message>> {
        #[derive(Deserialize)]
        struct Reply {
            message: Message,
        }

        match self.api::<Reply>("STREAM.MSG.GET", which).await {
            Err(Error::Refused {
                code: NO_MESSAGE, ..
            }) => Ok(None),
            reply => Ok(Some(reply?.message)),
        }
    }

    pub async fn publish(
        &self,
        subject: String,
        headers: HeaderMap,
        payload: Bytes,
    ) -> Result<Stored> {
        self.connection
            .request(subject, headers, payload, &self.name)
            .await
    }

    /// A message that is already gone is no error.
    pub async fn delete(&self, sequence: u64) -> Result<()> {
        match self
            .api::<IgnoredAny>(
                "STREAM.MSG.DELETE",
                json!({"seq": sequence, "no_erase": true}),
            )
            .await
        {
            Err(Error::Refused {
                code: SEQUENCE_NOT_FOUND | DELETE_FAILED,
                ..
            }) if self.at(sequence).await?.is_none() => Ok(()),
            deleted => deleted.map(drop),
        }
    }

    /// Removes the matching messages: all of them, or those up to and including a sequence.
    pub async fn purge(&self, filter: &str, through: Option<u64>) -> Result<()> {
        // To the server 0 means everything, and so does 1.
        let before = match through {
            Some(0) => return Ok(()),
            Some(through) => through + 1,
            None => 0,
        };
        self.api::<IgnoredAny>("STREAM.PURGE", json!({"filter": filter, "seq": before}))
            .await
            .map(drop)
    }
}

/// Headers that make a write fail unless `sequence` is still the last on `subject`.
pub(crate) fn fenced_on(subject: &str, sequence: u64) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert("Nats-Expected-Last-Subject-Sequence", sequence.to_string());
    headers.insert("Nats-Expected-Last-Subject-Sequence-Subject", subject);
    headers
}

/// A struct as JSON, with the format version as its first key.
pub(crate) fn encode<T: Serialize>(value: &T) -> Result<Bytes> {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        v: u32,
        #[serde(flatten)]
        value: &'a T,
    }

    to_json(&Versioned {
        v: FORMAT_VERSION,
        value,
    })
}

pub(crate) fn to_json<T: Serialize>(value: &T) -> Result<Bytes> {
    serde_json::to_vec(value)
        .map(Bytes::from)
        .map_err(|error| Error::Unsuitable(format!("cannot write JSON: {error}")))
}

pub(crate) fn check_version(what: &str, version: u32) -> Result<()> {
    if version > FORMAT_VERSION {
        let why = format!("a newer Handoff wrote it, in format {version}; upgrade this one");
        return Err(Error::Unsuitable(format!("cannot read {what}: {why}")));
    }
    Ok(())
}

impl Message {
    /// What `nats kv del` leaves behind.
    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        let bytes = BASE64_STANDARD
            .decode(&self.data)
            .map_err(|error| Error::unreadable(&self.subject, error))?;
        decode(&self.subject, &bytes)
    }
}

pub(crate) fn decode<T: DeserializeOwned>(subject: &str, bytes: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Version {
        v: u32,
    }

    let bad_json = |error| Error::bad_json(subject, &error);
    check_version(
        subject,
        serde_json::from_slice::<Version>(bytes)
            .map_err(bad_json)?
            .v,
    )?;
    serde_json::from_slice(bytes).map_err(bad_json)
}
