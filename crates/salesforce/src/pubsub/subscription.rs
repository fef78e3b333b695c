//! One Subscribe stream. Salesforce sends only as many events as have been requested; the number
//! requested and not yet received is the stream's *credit*.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Response, Status, Streaming};

use super::wire::{FetchRequest, FetchResponse, ReplayPreset};
use super::{request, status};
use crate::auth::Session;
use crate::{Error, ErrorKind, Org};

/// The most events that can be requested at once. Salesforce silently ignores any more.
pub const MAX_CREDIT: u32 = 100;

/// Where a subscription begins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Start {
    Latest,
    Earliest,
    /// After the event with this replay id.
    After(Bytes),
}

/// An event as Salesforce sent it, with its Avro payload still encoded.
#[derive(Clone)]
pub struct RawEvent {
    pub id: String,
    pub schema_id: String,
    pub payload: Bytes,
    pub replay_id: Bytes,
}

/// One response. Without events, it is a keepalive.
pub struct Fetched {
    pub events: Vec<RawEvent>,
    /// May be empty.
    pub latest_replay_id: Bytes,
}

/// An open stream of one topic's events. Dropping it closes the stream.
pub struct Subscription {
    topic: String,
    session: Arc<Session>,
    /// It cannot grow without limit: each request adds credit, and credit is capped.
    requests: mpsc::UnboundedSender<FetchRequest>,
    /// The call itself, which may not return until the first response.
    opening: JoinSet<Result<Response<Streaming<FetchResponse>>, Status>>,
    responses: Option<Streaming<FetchResponse>>,
    /// Events that have been requested and not yet received.
    outstanding: u32,
    /// Counts towards the org's deliveries.
    received: Arc<AtomicU64>,
    silence_timeout: Duration,
    waiting_since: Instant,
}

impl Org {
    /// Logs in if need be, and sends the first request, for at least one event. It does not wait
    /// for an answer, so a refusal comes from [`Subscription::next`].
    pub async fn subscribe(
        &self,
        topic: &str,
        start: Start,
        credit: u32,
    ) -> Result<Subscription, Error> {
        let session = self.session().await?;
        let (requests, to_send) = mpsc::unbounded_channel();
        let call = request(&session, UnboundedReceiverStream::new(to_send))?;
        let mut client = self.pubsub()?.connect();
        let mut opening = JoinSet::new();
        opening.spawn(async move { client.subscribe(call).await });
        let mut subscription = Subscription {
            topic: topic.to_owned(),
            session,
            requests,
            opening,
            responses: None,
            outstanding: 0,
            received: self.pubsub()?.received.clone(),
            silence_timeout: self.pubsub()?.silence_timeout,
            waiting_since: Instant::now(),
        };
        let (preset, replay_id) = match start {
            Start::Latest => (ReplayPreset::Latest, Bytes::new()),
            Start::Earliest => (ReplayPreset::Earliest, Bytes::new()),
            Start::After(replay_id) => (ReplayPreset::Custom, replay_id),
        };
        let first_request = FetchRequest {
            replay_preset: preset.into(),
            replay_id,
            ..Default::default()
        };
        subscription.top_up(credit.max(1), first_request);
        Ok(subscription)
    }
}

impl Subscription {
    /// Waits for the next response. Credit is raised to `credit` before the wait and again after
    /// it, so that Salesforce prepares more events while the caller stores these.
    ///
    /// It is safe to cancel, and cancelling does not restart the silence timeout. Any error ends
    /// the subscription.
    pub async fn next(&mut self, credit: u32) -> Result<Fetched, Error> {
        self.top_up(credit, FetchRequest::default());
        let time_left = self
            .silence_timeout
            .saturating_sub(self.waiting_since.elapsed());
        let outcome = tokio::time::timeout(time_left, self.receive())
            .await
            .unwrap_or_else(|_| {
                Err(Status::deadline_exceeded(format!(
                    "the stream was silent for {:?}",
                    self.silence_timeout
                )))
            });
        let response = outcome.map_err(|status| self.fail(&status))?;
        self.waiting_since = Instant::now();
        let received = response.events.len().try_into().unwrap_or(u32::MAX);
        self.outstanding = self.outstanding.saturating_sub(received);
        self.received.fetch_add(received.into(), Relaxed);
        self.top_up(credit, FetchRequest::default());
        let events = response.events.into_iter().map(|consumed| {
            let event = consumed.event.unwrap_or_default();
            RawEvent {
                id: event.id,
                schema_id: event.schema_id,
                payload: event.payload,
                replay_id: consumed.replay_id,
            }
        });
        // A copy, since a position that is kept should not keep the whole response's buffer.
        Ok(Fetched {
            events: events.collect(),
            latest_replay_id: Bytes::copy_from_slice(&response.latest_replay_id),
        })
    }

    async fn receive(&mut self) -> Result<FetchResponse, Status> {
        if let Some(Ok(opened)) = self.opening.join_next().await {
            self.responses = Some(opened?.into_inner());
        }
        let closed = || Status::unavailable("the stream was closed");
        let responses = self.responses.as_mut().ok_or_else(closed)?;
        responses.message().await?.ok_or_else(closed)
    }

    /// Sends `request` for as many events as bring the outstanding credit up to `credit`.
    fn top_up(&mut self, credit: u32, request: FetchRequest) {
        let more = credit.min(MAX_CREDIT).saturating_sub(self.outstanding);
        if more == 0 {
            return;
        }
        if self.outstanding == 0 {
            self.waiting_since = Instant::now();
        }
        self.outstanding += more;
        // If the stream is gone, its responses say why.
        let request = FetchRequest {
            topic_name: self.topic.clone(),
            num_requested: more.cast_signed(),
            ..request
        };
        self.requests.send(request).ok();
    }

    fn fail(&mut self, status: &Status) -> Error {
        self.opening.abort_all();
        self.responses = None;
        let error = status::error(&self.topic, status);
        if matches!(error.kind(), ErrorKind::SessionEnded | ErrorKind::Migrated) {
            self.session.end();
        }
        error
    }
}
