//! Reading and counting many messages at once. Any replica may answer, and its copy can be stale,
//! so use this for reports and never to decide order or ownership.

use std::str::FromStr;
use std::time::Duration;

use async_nats::StatusCode;
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::connection::{REQUEST_TIMEOUT, no_reply};
use super::stream::{Message, Stream};
use crate::{Error, Outage, Result};

/// Batches are kept small, because the server holds up writes while it gathers one.
const BATCH_MESSAGES: u64 = 1000;
const BATCH_BYTES: u64 = 2 << 20;
const END_OF_BATCH: u16 = 204;

#[derive(Default)]
struct Batch {
    messages: Vec<Message>,
    /// How many matching messages follow these.
    remaining: u64,
}

impl Stream {
    /// Calls `visit` with every matching message after a sequence, in order. Returns the sequence
    /// to go on from next time.
    pub async fn scan(
        &self,
        mut after: u64,
        filter: &str,
        mut visit: impl FnMut(Message) -> Result<()>,
    ) -> Result<u64> {
        loop {
            let batch = self.read_batch(after, filter, BATCH_MESSAGES).await?;
            let is_last = batch.remaining == 0 || batch.messages.is_empty();
            for message in batch.messages {
                after = message.sequence;
                visit(message)?;
            }
            if is_last {
                return Ok(after);
            }
        }
    }

    /// Like [`Stream::scan`] of every subject, but it leaves out nothing that was stored before the call.
    pub async fn scan_whole(
        &self,
        mut after: u64,
        mut visit: impl FnMut(Message) -> Result<()>,
    ) -> Result<u64> {
        let last = self.end_of(">").await?;
        while after < last {
            let page = self.page(after).await?;
            after = page.last().map_or(last, |message| message.sequence);
            page.into_iter().try_for_each(&mut visit)?;
        }
        Ok(after)
    }

    /// The next messages. There are none only if the leader has none.
    pub(super) async fn page(&self, after: u64) -> Result<Vec<Message>> {
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        while Instant::now() < deadline {
            let page = self.read_batch(after, ">", BATCH_MESSAGES).await?.messages;
            if !page.is_empty() || self.first_after(after, ">").await?.is_none() {
                return Ok(page);
            }
        }
        Err(no_reply(&self.name).into())
    }

    /// How many matching messages follow a sequence.
    pub async fn count(&self, after: u64, filter: &str) -> Result<u64> {
        let batch = self.read_batch(after, filter, 1).await?;
        Ok(batch.messages.len() as u64 + batch.remaining)
    }

    /// The sequences of the next readable messages that match. It reads little beyond `until`.
    pub async fn sequences(&self, after: u64, until: u64, filter: &str) -> Result<Vec<u64>> {
        let limit = until.saturating_sub(after).clamp(1, BATCH_MESSAGES);
        let batch = self.read_batch(after, filter, limit).await?;
        Ok(batch.messages.iter().map(|it| it.sequence).collect())
    }

    /// A subject's last message before a sequence.
    pub async fn last_before(&self, sequence: u64, subject: &str) -> Result<Option<Message>> {
        if sequence <= 1 {
            return Ok(None);
        }
        let request = json!({"multi_last": [subject], "up_to_seq": sequence - 1});
        Ok(self.direct_get(request).await?.messages.pop())
    }

    async fn read_batch(&self, after: u64, filter: &str, limit: u64) -> Result<Batch> {
        let request = json!({
            "seq": after + 1,
            "next_by_subj": filter,
            "batch": limit,
            "max_bytes": BATCH_BYTES,
        });
        self.direct_get(request).await
    }

    async fn direct_get(&self, request: Value) -> Result<Batch> {
        let client = &self.connection.client;
        let inbox = client.new_inbox();
        let mut replies = self.connection.subscribe(inbox.clone()).await?;
        let subject = format!("$JS.API.DIRECT.GET.{}", self.name);
        client
            .publish_with_reply(
                self.connection.in_domain(subject),
                inbox,
                request.to_string().into(),
            )
            .await
            .map_err(Error::client)?;

        let mut batch = Batch::default();
        while let Ok(Some(reply)) = timeout(REQUEST_TIMEOUT, replies.next()).await {
            match reply.status {
                None | Some(StatusCode::OK) => batch.messages.push(Message {
                    subject: self.server_header(&reply, "Nats-Subject")?,
                    sequence: self.server_header(&reply, "Nats-Sequence")?,
                    time: self.server_header(&reply, "Nats-Time-Stamp")?,
                    ttl: ttl_of(&reply),
                    payload: reply.payload,
                }),
                Some(StatusCode::NOT_FOUND) => return Ok(batch),
                Some(status) if status.as_u16() == END_OF_BATCH => {
                    batch.remaining = self.server_header(&reply, "Nats-Num-Pending")?;
                    return Ok(batch);
                }
                Some(status) => {
                    let store = self.name.clone();
                    return Err(Outage::ReadFailed { store, status }.into());
                }
            }
        }
        Err(no_reply(&self.name).into())
    }

    /// The stored message may have a header of the same name. The server's own comes last.
    fn server_header<T: FromStr>(&self, reply: &async_nats::Message, name: &str) -> Result<T> {
        let headers = reply.headers.as_ref();
        let header = headers.and_then(|headers| headers.get_last(name));
        let value = header.and_then(|header| header.as_str().parse().ok());
        value.ok_or_else(|| {
            let what = format!("the server's reply about {}", self.name);
            Error::unreadable(what, format!("no {name}"))
        })
    }
}

/// Handoff writes it in whole seconds.
fn ttl_of(reply: &async_nats::Message) -> Option<Duration> {
    let ttl = reply.headers.as_ref()?.get("Nats-TTL")?.as_str();
    ttl.strip_suffix('s')?.parse().ok().map(Duration::from_secs)
}
