//! One route's events in one shard, as the shard's owner takes them.

mod ack_watermark;
mod acks;
mod arrival;
mod claim;
mod envelope;
mod parsed;
mod replicas;
mod resume;

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::pull::BatchConfig;
use async_nats::{Message, StatusCode, Subject, Subscriber};
use futures_util::StreamExt;
use handoff_core::Envelope;
use handoff_core::timing::scaled;
use tokio::time::{Instant, timeout_at};

pub use self::ack_watermark::AckWatermark;
pub use self::acks::Acks;
use self::arrival::{Arrival, EventId, Received, Verdict};
pub use self::parsed::ParsedEvents;
use self::replicas::ReturnWatch;
use self::resume::{MOST_TRIES, Redeliveries};
use crate::nats::{Consumer, pull_limit};
use crate::{Connection, Journal, Lease, Outage, Result, RouteRecord};

/// A pull that is lost delays events by its length, so only a quiet consumer gets longer ones.
const PULL_LASTS: Duration = Duration::from_secs(3);
const SHORTEST_PULL: Duration = Duration::from_millis(10);
/// So many that no pull ends for that. The consumer's `max_ack_pending` paces the server.
const PULL_EVENTS: usize = 1_000_000;
/// How late the server may be in saying that a pull has expired.
const PULL_GRACE: Duration = Duration::from_secs(1);
/// How the server says that its next message is larger than what is left of a pull's bytes.
const TOO_LARGE: &str = "Message Size Exceeds MaxBytes";

/// An event from a [`Feed`]. It is redelivered until it is passed to [`Acks::send`].
pub struct Delivery {
    /// Its sequence in the journal.
    pub sequence: u64,
    pub envelope: Arc<Envelope>,
    /// The W3C trace context of its capture.
    pub traceparent: Option<String>,
    /// The size of its message.
    pub bytes: usize,
    event: EventId,
    ack_subject: Subject,
}

/// The most that a lane holds unacknowledged. One event is always allowed, whatever its size.
#[derive(Clone, Copy)]
pub struct WindowLimits {
    pub events: usize,
    pub bytes: usize,
}

/// What [`Feed::next`] came to.
pub enum Pulled {
    Event(Delivery),
    /// A few seconds have passed without an event.
    Quiet,
    /// The next event needs more room.
    NoRoom,
    /// The consumer has been reset, or a message has gone missing. Close the feed.
    OutOfStep,
}

/// Gives a shard's owner one route's events, in journal order.
///
/// An event that this process has finished is not given again merely because its ack was lost. It
/// is given again if somebody resets the consumer.
///
/// Errors name neither the route nor the shard, because the component that reports them does. The
/// same failure in many shards therefore has the same text.
pub struct Feed {
    journal: Journal,
    route: RouteRecord,
    shard: u32,
    consumer: Arc<Consumer>,
    lease: Lease,
    watermark: AckWatermark,
    limits: WindowLimits,
    acks: Acks,
    parsed: ParsedEvents,
    /// `None` when the consumer must be claimed before the next pull.
    claim: Option<Claim>,
    /// Somebody else has reset the consumer during this claim.
    was_reset: bool,
    /// How many more claims may try to do without a reset.
    resumes_left: u32,
    /// The ack floor at the last claim without a reset.
    claimed_floor: Option<u64>,
}

/// The state of pulling since the consumer was last claimed.
struct Claim {
    /// New for each claim, so that nothing arrives from an earlier claim's pull.
    inbox: String,
    messages: Subscriber,
    /// The connection's epoch when the claim was made.
    epoch: u64,
    pull: Option<Pull>,
    received: Received,
    /// The next event is larger than this much room.
    too_little: usize,
    /// The most events to ask for in a pull.
    most_events: usize,
    /// Acks have been sent again since the last new event.
    has_repeated_acks: bool,
    /// The last pull brought nothing.
    is_quiet: bool,
    is_replicated: bool,
    /// There is one if a replica may have missed the last reset.
    return_watch: Option<ReturnWatch>,
    /// These come before any new pull.
    redeliveries: Redeliveries,
}

/// A pull request that the server is still serving.
struct Pull {
    expires: Instant,
    events_left: usize,
    /// `None` if it has no limit in bytes.
    bytes_left: Option<usize>,
    is_empty: bool,
    /// The last event that had been finished when it began.
    last_finished: Option<EventId>,
}

/// What a pull brings.
enum Reply {
    Message(Message),
    Expired,
    NoRoom,
}

impl Feed {
    /// Pass the same `watermark` to each feed that this process makes for the route and shard.
    pub fn new(
        journal: &Journal,
        route: RouteRecord,
        shard: u32,
        lease: Lease,
        watermark: AckWatermark,
        parsed: ParsedEvents,
        limits: WindowLimits,
    ) -> Self {
        let consumer = Arc::new(Consumer {
            label: "its consumer".to_owned(),
            ..journal.consumers().consumer(&route.name, shard)
        });
        Self {
            acks: Acks::new(&consumer, &watermark, limits.events),
            journal: journal.clone(),
            route,
            shard,
            consumer,
            lease,
            watermark,
            parsed,
            limits,
            claim: None,
            was_reset: false,
            resumes_left: MOST_TRIES,
            claimed_floor: None,
        }
    }

    pub fn acks(&self) -> Acks {
        self.acks.clone()
    }

    /// Waits for the next event. `room` is what the events that the caller holds have left of the
    /// limit in bytes.
    ///
    /// After an error or a cancellation, the feed must be [closed](Feed::close) before the next call.
    pub async fn next(&mut self, room: usize) -> Result<Pulled> {
        let mut claim = match self.claim.take() {
            Some(claim) => claim,
            None => match Box::pin(self.claim_consumer()).await? {
                Some(claim) => claim,
                None => return Ok(Pulled::OutOfStep),
            },
        };
        let pulled = self.next_under(&mut claim, room).await?;
        self.claim = Some(claim);
        Ok(pulled)
    }

    /// Gives up the events that are not acknowledged. The next call to [`Feed::next`] claims the
    /// consumer again, and goes on from the first of them.
    ///
    /// It waits until the server has the last ack, so that the next owner repeats nothing.
    pub async fn close(&mut self) {
        self.claim = None;
        if std::mem::take(&mut self.was_reset) {
            self.watermark.forget();
            self.resumes_left = 0;
        } else if self.lease.is_held() && self.connection().is_connected() {
            self.acks.confirm().await;
        }
        self.acks.forget_last();
    }

    async fn next_under(&mut self, claim: &mut Claim, room: usize) -> Result<Pulled> {
        loop {
            // After a reconnect the server may have forgotten acks, which takes a new claim to judge.
            if self.connection().epoch() != claim.epoch {
                return Ok(Pulled::OutOfStep);
            }
            if let Some(watch) = &mut claim.return_watch
                && Box::pin(watch.all_are_back(&self.consumer)).await
            {
                self.resumes_left = 0;
                return Ok(Pulled::OutOfStep);
            }
            let (message, info) = match claim.redeliveries.pop_front() {
                // They were counted in the order in which they came.
                Some((message, mut info)) => {
                    info.consumer_sequence = claim.received.messages + 1;
                    (message, info)
                }
                None => match self.receive(claim, room).await? {
                    Reply::Message(message) => self.consumer.read(message)?,
                    Reply::Expired => return Ok(Pulled::Quiet),
                    Reply::NoRoom => return Ok(Pulled::NoRoom),
                },
            };
            if self.connection().epoch() != claim.epoch {
                return Err(Outage::PullInterrupted.into());
            }
            let event = EventId {
                sequence: info.stream_sequence,
                stored_at: info.stored_at,
            };
            let arrival = Arrival {
                event,
                consumer_sequence: info.consumer_sequence,
                is_redelivery: info.is_redelivery,
            };
            let verdict = arrival::classify(&arrival, claim.received, self.watermark.finished());
            claim.received.messages += 1;
            self.watermark.received(event.sequence);
            claim.received.newest = claim.received.newest.max(event.sequence);
            match verdict {
                Verdict::New => {
                    // The caller knows nothing of those events, and one may have this event's key.
                    if std::mem::take(&mut claim.has_repeated_acks) && !self.acks.confirm().await {
                        return Ok(Pulled::OutOfStep);
                    }
                    self.watermark
                        .new_event(event.sequence, self.connection().is_connected());
                    let envelope = self.parsed.read(&message, event)?;
                    return Ok(Pulled::Event(Delivery::new(
                        &message,
                        envelope,
                        event,
                        info.ack_subject,
                    )));
                }
                Verdict::LostAck => {
                    claim.has_repeated_acks = true;
                    self.acks.publish(event.sequence, info.ack_subject).await;
                }
                Verdict::Duplicate => {}
                // A claim's reset can arrive after it has timed out. A cluster applies it a moment
                // after it has read the floor, and so goes back over the events in between.
                Verdict::Reset
                    if claim.is_replicated && self.watermark.is_under_way(event.sequence) =>
                {
                    return Ok(Pulled::OutOfStep);
                }
                Verdict::Reset | Verdict::Gap => {
                    self.was_reset = verdict == Verdict::Reset;
                    return Ok(Pulled::OutOfStep);
                }
            }
        }
    }

    /// Waits for the pull's next reply, and starts a pull if none is running.
    async fn receive(&self, claim: &mut Claim, room: usize) -> Result<Reply> {
        loop {
            let mut pull = match claim.pull.take() {
                Some(pull) => pull,
                None => match self.start_pull(claim, room).await? {
                    Some(pull) => pull,
                    None => return Ok(Reply::NoRoom),
                },
            };
            let deadline = pull.expires + PULL_GRACE;
            let Ok(Some(reply)) = timeout_at(deadline, claim.messages.next()).await else {
                return Err(self.consumer.pull_unanswered());
            };
            match reply.status {
                None | Some(StatusCode::OK) => {
                    claim.too_little = 0;
                    claim.is_quiet = false;
                    claim.pull = pull.count(&reply).then_some(pull);
                    return Ok(Reply::Message(reply));
                }
                Some(StatusCode::TIMEOUT) => {
                    claim.is_quiet = pull.is_empty;
                    if pull.is_empty {
                        self.watermark.quiet(pull.last_finished);
                    }
                    return Ok(Reply::Expired);
                }
                Some(_) if reply.description.as_deref() == Some(TOO_LARGE) => {
                    claim.too_little = pull.bytes_left.unwrap_or_default();
                }
                Some(status) => match pull_limit(&reply) {
                    Some(limit) => claim.most_events = limit,
                    None => return Err(self.consumer.pull_ended(status, reply.description)),
                },
            }
        }
    }

    /// `None` if the caller must make more room first.
    async fn start_pull(&self, claim: &Claim, room: usize) -> Result<Option<Pull>> {
        let limits = self.limits;
        let fits = room > claim.too_little;
        let (events, bytes) = if limits.events == 1 {
            (claim.most_events, None)
        } else if fits && room >= limits.bytes / 4 {
            (claim.most_events, Some(room))
        } else if room == limits.bytes {
            (1, None)
        } else {
            return Ok(None);
        };
        let longest = if claim.is_quiet {
            Duration::MAX
        } else {
            scaled(PULL_LASTS)
        };
        let inbox = claim.inbox.clone();
        let expires = self.pull(inbox, events, bytes, longest).await?;
        let last_finished = self.watermark.finished().map(|finished| finished.last);
        Ok(Some(Pull {
            expires,
            events_left: events,
            bytes_left: bytes,
            is_empty: true,
            last_finished,
        }))
    }

    /// Asks for events, and gives the time at which the request expires.
    async fn pull(
        &self,
        inbox: String,
        events: usize,
        bytes: Option<usize>,
        longest: Duration,
    ) -> Result<Instant> {
        self.lease.check()?;
        // A pull that outlasted the lease could take events from the next owner.
        let lasts = longest.min(self.lease.time_left().max(SHORTEST_PULL));
        let request = BatchConfig {
            batch: events,
            max_bytes: bytes.unwrap_or(0),
            expires: Some(lasts),
            ..BatchConfig::default()
        };
        let expires = Instant::now() + lasts;
        self.watermark.pulling_until(expires);
        self.consumer.pull(inbox, &request).await?;
        Ok(expires)
    }

    fn connection(&self) -> &Connection {
        self.journal.connection()
    }
}

impl Pull {
    /// Counts a message, and says whether more may come. The server ends a pull without a word when
    /// one of its limits is met exactly.
    fn count(&mut self, message: &Message) -> bool {
        self.is_empty = false;
        self.events_left -= 1;
        self.bytes_left = self
            .bytes_left
            .map(|left| left.saturating_sub(message.length));
        self.events_left > 0 && self.bytes_left != Some(0)
    }
}

impl Delivery {
    fn new(
        message: &Message,
        envelope: Arc<Envelope>,
        event: EventId,
        ack_subject: Subject,
    ) -> Self {
        let headers = message.headers.as_ref();
        let traceparent = headers.and_then(|headers| headers.get("traceparent"));
        Self {
            sequence: event.sequence,
            envelope,
            traceparent: traceparent.map(ToString::to_string),
            bytes: message.length,
            event,
            ack_subject,
        }
    }
}
