//! Reading and counting many messages at once. Any replica may answer, so this is for reports and decides nothing.

use async_nats::{Message, StatusCode};
use bytes::Bytes;
use futures_util::StreamExt;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::connect::REQUEST_TIMEOUT;
use crate::stream::{Stream, decode};
use crate::{Error, Result};

/// The server holds up writes while it gathers a batch.
const BATCH_MESSAGES: u64 = 1000;
const BATCH_BYTES: u64 = 2 << 20;
const END_OF_BATCH: u16 = 204;

pub(crate) struct Scanned {
    pub subject: String,
    pub sequence: u64,
    pub time: Timestamp,
    pub payload: Bytes,
}

impl Stream {
    /// Shows `visit` every matching message after a sequence, in order, and gives the last sequence that it saw.
    pub async fn scan(
        &self,
        mut after: u64,
        filter: &str,
        mut visit: impl FnMut(Scanned) -> Result<()>,
    ) -> Result<u64> {
        loop {
            let (messages, pending) = self.batch(after, filter, BATCH_MESSAGES).await?;
            let is_last = pending == 0 || messages.is_empty();
            for message in messages {
                after = message.sequence;
                visit(message)?;
            }
            if is_last {
                return Ok(after);
            }
        }
    }

    /// How many matching messages follow a sequence.
    pub async fn count(&self, after: u64, filter: &str) -> Result<u64> {
        let (messages, pending) = self.batch(after, filter, 1).await?;
        Ok(messages.len() as u64 + pending)
    }

    /// Some messages, and how many more there are.
    async fn batch(&self, after: u64, filter: &str, most: u64) -> Result<(Vec<Scanned>, u64)> {
        let client = &self.connection.client;
        let (inbox, subject) = (
            client.new_inbox(),
            format!("$JS.API.DIRECT.GET.{}", self.name),
        );
        let mut replies = client
            .subscribe(inbox.clone())
            .await
            .map_err(Error::unavailable)?;
        let request = json!({"seq": after + 1, "next_by_subj": filter, "batch": most, "max_bytes": BATCH_BYTES});
        client
            .publish_with_reply(subject, inbox, request.to_string().into())
            .await
            .map_err(Error::unavailable)?;
        let mut messages = Vec::new();
        loop {
            let Ok(Some(reply)) = tokio::time::timeout(REQUEST_TIMEOUT, replies.next()).await
            else {
                return Err(Error::Unavailable(format!(
                    "no reply from {} in {REQUEST_TIMEOUT:?}",
                    self.name
                )));
            };
            match reply.status {
                None | Some(StatusCode::OK) => messages.push(Scanned {
                    subject: self.header(&reply, "Nats-Subject")?,
                    sequence: self.header(&reply, "Nats-Sequence")?,
                    time: self.header(&reply, "Nats-Time-Stamp")?,
                    payload: reply.payload,
                }),
                Some(StatusCode::NOT_FOUND) => return Ok((messages, 0)),
                Some(status) if status.as_u16() == END_OF_BATCH => {
                    return Ok((messages, self.header(&reply, "Nats-Num-Pending")?));
                }
                Some(status) => {
                    return Err(Error::Unavailable(format!(
                        "reading {} gave {status}",
                        self.name
                    )));
                }
            }
        }
    }

    /// The server's own headers follow any of the same name that the message has.
    fn header<T: std::str::FromStr>(&self, reply: &Message, name: &str) -> Result<T> {
        let value = reply
            .headers
            .as_ref()
            .and_then(|headers| headers.get_last(name)?.as_str().parse().ok());
        value.ok_or_else(|| {
            Error::unreadable(
                format!("the server's reply about {}", self.name),
                format!("no {name}"),
            )
        })
    }
}

impl Scanned {
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        decode(&self.subject, &self.payload)
    }
}
