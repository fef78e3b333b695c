//! One Subscribe stream: credit, keepalives and the faults that strike open streams.

use std::collections::{HashMap, VecDeque};

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde::Serialize;
use tokio::sync::mpsc::Sender;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tonic::{Status, Streaming};

use super::wire::{ConsumerEvent, FetchRequest, FetchResponse, ReplayPreset};
use super::{Service, StreamError};
use crate::Org;
use crate::events::replay_id;
use crate::org::State;

const MAX_CREDIT: usize = 100;
/// A response takes no further event once it is this large, so that it fits a 3 MB buffer.
const RESPONSE_BYTES: usize = 1 << 20;

/// The org's open streams, and a record of the subscriptions so far.
#[derive(Default)]
pub struct Streams {
    /// By rpc id.
    open: HashMap<String, StreamMode>,
    requests: Vec<SubscribeRequest>,
    sent: u64,
    pub cuts: watch::Sender<()>,
}

/// What an open stream does next.
#[derive(Clone, Copy, PartialEq)]
enum StreamMode {
    Send,
    Silent,
    End(StreamError),
}

/// How an accepted subscription began.
#[derive(Debug, Clone, Serialize)]
pub struct SubscribeRequest {
    pub topic: String,
    /// `LATEST`, `EARLIEST` or `CUSTOM`.
    pub preset: &'static str,
    /// In base64.
    pub replay_id: String,
}

impl Org {
    /// Ends every open stream with this error.
    pub fn end_streams(&self, error: StreamError) {
        self.set_stream_modes(StreamMode::End(error));
    }

    /// The streams that are open now stay open, and never send again. New ones work.
    pub fn silence_streams(&self) {
        self.set_stream_modes(StreamMode::Silent);
    }

    /// Closes every Pub/Sub connection, with no status.
    pub fn cut_streams(&self) {
        self.silence_streams();
        self.lock().streams.cuts.send_replace(());
    }

    /// How many streams are open and neither silenced nor ending.
    pub fn open_streams(&self) -> usize {
        self.lock()
            .streams
            .open
            .values()
            .filter(|mode| **mode == StreamMode::Send)
            .count()
    }

    pub fn subscriptions(&self) -> Vec<SubscribeRequest> {
        self.lock().streams.requests.clone()
    }

    /// How many events all streams have been sent, replays included.
    pub fn events_sent(&self) -> u64 {
        self.lock().streams.sent
    }

    fn set_stream_modes(&self, mode: StreamMode) {
        self.write(|state| {
            for open in state.streams.open.values_mut() {
                *open = mode;
            }
        });
    }
}

type Responses = Sender<Result<FetchResponse, Status>>;

pub async fn serve(
    service: Service,
    rpc_id: String,
    requests: Streaming<FetchRequest>,
    responses: Responses,
) {
    let ending = tokio::select! {
        ending = send_responses(&service, &rpc_id, requests, &responses) => ending,
        () = responses.closed() => Ok(()),
    };
    service.org.lock().streams.open.remove(&rpc_id);
    if let Err(error) = ending {
        // A client that has gone needs no error.
        let _ = responses
            .send(Err(error.status("Subscribe", &rpc_id)))
            .await;
    }
}

/// Sends events and keepalives until the stream ends.
async fn send_responses(
    service: &Service,
    rpc_id: &str,
    mut requests: Streaming<FetchRequest>,
    responses: &Responses,
) -> Result<(), StreamError> {
    let Ok(Some(first)) = requests.message().await else {
        return Ok(());
    };
    let mut writes = service.org.writes();
    let mut subscription = Subscription::open(&mut service.org.lock(), rpc_id, &first)?;
    let mut last_response = Instant::now();
    loop {
        let quiet = last_response.elapsed();
        let response =
            subscription.next_response(&mut service.org.lock(), quiet >= service.keepalive)?;
        if let Some(response) = response {
            if responses.send(Ok(response)).await.is_err() {
                return Ok(());
            }
            last_response = Instant::now();
            continue;
        }
        let quiet_limit = if subscription.credit == 0 {
            service.idle_close
        } else {
            service.keepalive
        };
        if subscription.credit == 0 && quiet >= quiet_limit {
            return Ok(());
        }
        tokio::select! {
            request = requests.message() => match request {
                Ok(Some(request)) => subscription.add_credit(&request)?,
                _ => return Ok(()),
            },
            _ = writes.changed() => {}
            // A keepalive that is overdue is being withheld, and only a write can change that.
            () = sleep_until(last_response + quiet_limit), if quiet < quiet_limit => {}
        }
    }
}

struct Subscription {
    rpc_id: String,
    topic: String,
    /// The last position in the log that has been looked at.
    position: u64,
    /// Read from the log but not yet sent.
    ready: VecDeque<ConsumerEvent>,
    credit: usize,
}

impl Subscription {
    fn open(state: &mut State, rpc_id: &str, request: &FetchRequest) -> Result<Self, StreamError> {
        if let Some(error) = state.faults.refuse_subscriptions {
            return Err(error);
        }
        state.topic(&request.topic_name)?;
        let position = match request.replay_preset() {
            ReplayPreset::Latest => state.bus.latest,
            ReplayPreset::Earliest => state.bus.earliest,
            ReplayPreset::Custom if request.replay_id.is_empty() => {
                return Err(StreamError::ReplayIdMissing);
            }
            ReplayPreset::Custom => state
                .bus
                .position_of(&request.replay_id)
                .ok_or(StreamError::ReplayIdCorrupted)?,
        };
        let topic = request.topic_name.clone();
        let mut subscription = Self {
            rpc_id: rpc_id.into(),
            topic: topic.clone(),
            position,
            ready: VecDeque::new(),
            credit: 0,
        };
        subscription.add_credit(request)?;
        state.streams.open.insert(rpc_id.into(), StreamMode::Send);
        let preset = request.replay_preset().as_str_name();
        let replay_id = BASE64_STANDARD.encode(&request.replay_id);
        state.streams.requests.push(SubscribeRequest {
            topic,
            preset,
            replay_id,
        });
        Ok(subscription)
    }

    fn add_credit(&mut self, request: &FetchRequest) -> Result<(), StreamError> {
        if !request.topic_name.is_empty() && request.topic_name != self.topic {
            return Err(StreamError::TopicMismatch);
        }
        let credit = usize::try_from(request.num_requested)
            .ok()
            .filter(|credit| *credit > 0);
        self.credit = MAX_CREDIT.min(self.credit + credit.ok_or(StreamError::InvalidCredit)?);
        Ok(())
    }

    fn next_response(
        &mut self,
        state: &mut State,
        keepalive_due: bool,
    ) -> Result<Option<FetchResponse>, StreamError> {
        match state.streams.open.get(&self.rpc_id) {
            Some(StreamMode::Send) => {}
            Some(StreamMode::End(error)) => return Err(*error),
            _ => return Ok(None),
        }
        if self.position < state.bus.expired {
            return Err(StreamError::ReplayIdCorrupted);
        }
        let limits = [state.faults.events_per_response, state.faults.events_left];
        let limit = limits.into_iter().flatten().fold(self.credit, usize::min);
        if limit == 0 {
            return Ok(None);
        }
        let events = self.take(state, limit);
        let latest_replay_id = match events.last() {
            Some(last) => last.replay_id.clone(),
            None if keepalive_due && !state.faults.no_keepalives => replay_id(state.bus.latest),
            None => return Ok(None),
        };
        self.credit -= events.len();
        state.streams.sent += events.len() as u64;
        state.faults.events_left = state.faults.events_left.map(|left| left - events.len());
        let rpc_id = self.rpc_id.clone();
        let pending_num_requested = self.credit as i32;
        Ok(Some(FetchResponse {
            events,
            latest_replay_id,
            rpc_id,
            pending_num_requested,
        }))
    }

    fn take(&mut self, state: &State, limit: usize) -> Vec<ConsumerEvent> {
        let mut unread = state.bus.after(self.position);
        let mut events = Vec::new();
        let mut bytes = 0;
        while events.len() < limit && bytes < RESPONSE_BYTES {
            if let Some(event) = self.ready.pop_front() {
                bytes += event.encoded_len();
                events.push(event);
            } else if let Some(stored) = unread.next() {
                self.position = stored.position;
                self.ready
                    .extend(state.bus.deliveries(&self.topic, stored, &state.objects));
            } else {
                break;
            }
        }
        events
    }
}
