//! One JetStream stream. Its leader answers every read here, since a replica's copy can be stale.

use std::collections::BTreeMap;
use std::time::Duration;

use async_nats::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::connection::Connection;
use crate::{Error, Result, format};

// JetStream's error codes.
const NO_MESSAGE: u64 = 10037;
const SEQUENCE_NOT_FOUND: u64 = 10043;
const DELETE_FAILED: u64 = 10057;

#[derive(Clone)]
pub(crate) struct Stream {
    pub connection: Connection,
    pub name: String,
}

/// A stored message.
pub(crate) struct Message {
    pub subject: String,
    pub sequence: u64,
    /// When it was stored, by the server's clock.
    pub time: Timestamp,
    pub payload: Bytes,
    /// How long after `time` it expires. Only a scan gives this.
    pub ttl: Option<Duration>,
}

/// The server's answer to a write.
#[derive(Deserialize)]
pub(crate) struct Stored {
    #[serde(rename = "seq")]
    pub sequence: u64,
    /// The stream already had a message with this id, and stored nothing.
    #[serde(default)]
    pub duplicate: bool,
}

#[derive(Deserialize)]
pub(crate) struct StreamInfo {
    pub created: Timestamp,
    /// Untyped, so that an update sends back the settings that this program does not know.
    #[serde(rename = "config")]
    pub settings: Value,
    pub state: StreamState,
    /// How many subjects match the request's filter, on all pages.
    #[serde(default, rename = "total")]
    total_subjects: usize,
}

/// How much a stream holds, and may hold.
#[derive(Clone, Debug, Deserialize)]
pub struct StreamState {
    pub messages: u64,
    #[serde(default, rename = "num_subjects")]
    pub subject_count: u64,
    pub bytes: u64,
    /// `u64::MAX` if there is no limit.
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
    /// How full it is, from 0 to 1.
    pub fn fill(&self) -> f64 {
        self.bytes as f64 / self.max_bytes as f64
    }
}

impl Stream {
    pub fn new(connection: &Connection, name: impl Into<String>) -> Self {
        Self {
            connection: connection.clone(),
            name: name.into(),
        }
    }

    /// Calls `$JS.API.<verb>.<stream>`.
    pub(super) async fn api<T: DeserializeOwned>(&self, verb: &str, body: Value) -> Result<T> {
        let verb = format!("{verb}.{}", self.name);
        self.connection.api(&verb, &self.name, body).await
    }

    /// The same, where only success matters.
    async fn command(&self, verb: &str, body: Value) -> Result<()> {
        self.api::<IgnoredAny>(verb, body).await?;
        Ok(())
    }

    pub async fn create(&self, settings: Value) -> Result<()> {
        self.command("STREAM.CREATE", settings).await
    }

    pub async fn update(&self, settings: Value) -> Result<()> {
        self.command("STREAM.UPDATE", settings).await
    }

    /// Deletes the whole stream.
    pub async fn delete(&self) -> Result<()> {
        self.command("STREAM.DELETE", Value::Null).await
    }

    pub async fn info(&self) -> Result<StreamInfo> {
        self.api("STREAM.INFO", Value::Null).await
    }

    pub async fn settings(&self) -> Result<Value> {
        Ok(self.info().await?.settings)
    }

    pub async fn state(&self) -> Result<StreamState> {
        let info = self.info().await?;
        Ok(StreamState {
            max_bytes: info.settings["max_bytes"].as_u64().unwrap_or(u64::MAX),
            ..info.state
        })
    }

    /// How many messages each matching subject has.
    pub async fn subjects(&self, filter: &str) -> Result<BTreeMap<String, u64>> {
        let mut subjects = BTreeMap::new();
        loop {
            let offset = subjects.len();
            let request = json!({"subjects_filter": filter, "offset": offset});
            let page: StreamInfo = self.api("STREAM.INFO", request).await?;
            subjects.extend(page.state.subjects);
            let added_nothing = subjects.len() == offset;
            if added_nothing || subjects.len() >= page.total_subjects {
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

    /// A sequence that no matching message is beyond. Neither answer is enough alone: without a
    /// leader a replica gives the state, and a message that is corrupt is not found.
    pub async fn end_of(&self, filter: &str) -> Result<u64> {
        let (state, last) = tokio::try_join!(self.state(), self.last(filter))?;
        Ok(last
            .map_or(0, |last| last.sequence)
            .max(state.last_sequence))
    }

    pub async fn first(&self, filter: &str) -> Result<Option<Message>> {
        self.first_after(0, filter).await
    }

    pub async fn first_after(&self, sequence: u64, filter: &str) -> Result<Option<Message>> {
        let request = json!({"seq": sequence + 1, "next_by_subj": filter});
        self.get(request).await
    }

    /// The first matching message that was stored at `time` or later.
    pub async fn first_since(&self, time: Timestamp, filter: &str) -> Result<Option<Message>> {
        let request = json!({"start_time": time, "next_by_subj": filter});
        self.get(request).await
    }

    async fn get(&self, request: Value) -> Result<Option<Message>> {
        #[derive(Deserialize)]
        struct Reply {
            message: Encoded,
        }

        #[derive(Deserialize)]
        struct Encoded {
            subject: String,
            seq: u64,
            time: Timestamp,
            #[serde(default)]
            data: String,
        }

        let message = match self.api::<Reply>("STREAM.MSG.GET", request).await {
            Ok(reply) => reply.message,
            Err(error) if error.code() == Some(NO_MESSAGE) => return Ok(None),
            Err(error) => return Err(error),
        };
        let payload = BASE64_STANDARD
            .decode(&message.data)
            .map_err(|error| Error::unreadable(&message.subject, error))?;
        Ok(Some(Message {
            subject: message.subject,
            sequence: message.seq,
            time: message.time,
            payload: payload.into(),
            ttl: None,
        }))
    }

    pub async fn publish(
        &self,
        subject: String,
        headers: HeaderMap,
        payload: Bytes,
    ) -> Result<Stored> {
        let Self { connection, name } = self;
        let epoch = connection.epoch();
        let stored = connection.request(subject, headers, payload, name).await;
        connection.note_write(name, epoch, &stored);
        stored
    }

    /// Removes one message. It is no error if the message is already gone.
    pub async fn remove(&self, sequence: u64) -> Result<()> {
        self.delete_message(sequence, false).await
    }

    /// The same, and has the server overwrite it. That rewrites a file of up to 8 MiB.
    pub async fn overwrite(&self, sequence: u64) -> Result<()> {
        self.delete_message(sequence, true).await
    }

    async fn delete_message(&self, sequence: u64, overwrite: bool) -> Result<()> {
        let request = json!({"seq": sequence, "no_erase": !overwrite});
        let Err(error) = self.command("STREAM.MSG.DELETE", request).await else {
            return Ok(());
        };
        let may_be_gone = matches!(error.code(), Some(SEQUENCE_NOT_FOUND | DELETE_FAILED));
        if may_be_gone && self.at(sequence).await?.is_none() {
            return Ok(());
        }
        Err(error)
    }

    /// Whether the server still counts a message at this sequence, which it can neither read nor
    /// remove. Only the text of its refusal to remove it tells.
    pub async fn has_corrupt(&self, sequence: u64) -> Result<bool> {
        if self.at(sequence).await?.is_some() {
            return Ok(false);
        }
        let request = json!({"seq": sequence, "no_erase": true});
        match self.command("STREAM.MSG.DELETE", request).await {
            Err(Error::Refused { description, .. }) => Ok(description.contains("corrupt")),
            removed => removed.map(|()| false),
        }
    }

    /// Removes the matching messages that are there now. If the request is held up on its way, it
    /// removes nothing newer.
    pub async fn purge_present(&self, filter: &str) -> Result<()> {
        self.purge(filter, Some(self.end_of(filter).await?)).await
    }

    /// Removes the matching messages: all of them, or those up to and including a sequence.
    pub async fn purge(&self, filter: &str, through: Option<u64>) -> Result<()> {
        self.purge_counting(filter, through).await.map(drop)
    }

    /// The same, and gives how many it removed.
    pub async fn purge_counting(&self, filter: &str, through: Option<u64>) -> Result<u64> {
        #[derive(Deserialize)]
        struct Reply {
            purged: u64,
        }

        // The server removes what is before `seq`, but takes both 0 and 1 to mean everything.
        let before = match through {
            Some(0) => return Ok(0),
            Some(through) => through + 1,
            None => 0,
        };
        let request = json!({"filter": filter, "seq": before});
        Ok(self.api::<Reply>("STREAM.PURGE", request).await?.purged)
    }
}

impl Message {
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        format::decode(&self.subject, &self.payload)
    }

    /// The value of a bucket's entry. `None` for the empty message that `nats kv del` leaves.
    pub fn decode_entry<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        if self.payload.is_empty() {
            return Ok(None);
        }
        self.decode().map(Some)
    }
}

/// Writes that are all [fenced on](fenced_on) one subject. They go one at a time, since a cluster
/// refuses such a write while it is storing another.
#[derive(Default)]
pub(crate) struct FencedWrites(tokio::sync::Mutex<()>);

impl FencedWrites {
    /// Fails with [`Error::Fenced`] if the fence does not hold.
    pub async fn send<T>(&self, write: impl Future<Output = Result<T>>) -> Result<T> {
        let _turn = self.0.lock().await;
        match write.await {
            Err(Error::Conflict) => Err(Error::Fenced),
            stored => stored,
        }
    }
}

/// Headers that make a write fail with [`Error::Conflict`] unless `sequence` is still the last on
/// `subject`. This is how a program that has been replaced is kept from writing.
pub(crate) fn fenced_on(subject: &str, sequence: u64) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert("Nats-Expected-Last-Subject-Sequence", sequence.to_string());
    headers.insert("Nats-Expected-Last-Subject-Sequence-Subject", subject);
    headers
}
