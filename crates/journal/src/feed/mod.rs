//! One route's events in one shard, as the shard's owner takes them.

mod ack_watermark;
mod arrival;
mod envelope;

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::pull::BatchConfig;
use async_nats::{Message, Request, StatusCode, Subject, Subscriber};
use futures_util::StreamExt;
use handoff_core::Envelope;
use handoff_core::timing::scaled;
use tokio::time::{Instant, timeout, timeout_at};

pub use self::ack_watermark::AckWatermark;
use self::arrival::{Arrival, EventId, Verdict};
use crate::consumers::Claimed;
use crate::nats::Consumer;
use crate::{Connection, Journal, Lease, Outage, Result, RouteRecord};

const PULL_LASTS: Duration = Duration::from_secs(3);
/// So many that only time ends a pull. The server still sends one event at a time, each when it has
/// the ack of the one before.
const PULL_EVENTS: usize = 1_000_000;
/// How late the server may be in saying that a pull has expired.
const PULL_GRACE: Duration = Duration::from_secs(1);
const LAST_ACK_TIMEOUT: Duration = Duration::from_secs(1);

/// An event from a [`Feed`]. It is redelivered until it is passed to [`Feed::ack`].
pub struct Delivery {
    /// Its sequence in the journal.
    pub sequence: u64,
    pub envelope: Arc<Envelope>,
    /// The W3C trace context of its capture.
    pub traceparent: Option<String>,
    event: EventId,
    ack_subject: Subject,
}

/// Gives a shard's owner one route's events, in journal order and one at a time.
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
    consumer: Consumer,
    lease: Lease,
    watermark: AckWatermark,
    /// `None` when the consumer must be claimed before the next pull.
    claim: Option<Claim>,
    last_ack: Option<Subject>,
}

/// The state of pulling since the consumer was last claimed. An error or a reconnect ends it.
struct Claim {
    /// New for each claim, so that nothing arrives from an earlier claim's pull.
    inbox: String,
    messages: Subscriber,
    /// The connection's epoch when the claim was made.
    epoch: u64,
    pull: Option<Pull>,
    /// Whether no message has arrived yet, and no pull has expired empty.
    is_fresh: bool,
}

/// A pull request that the server is still serving.
struct Pull {
    expires: Instant,
    is_empty: bool,
}

impl Feed {
    /// Pass the same `watermark` to each feed that this process makes for the route and shard.
    pub fn new(
        journal: &Journal,
        route: RouteRecord,
        shard: u32,
        lease: Lease,
        watermark: AckWatermark,
    ) -> Self {
        let consumer = Consumer {
            label: "its consumer".to_owned(),
            ..journal.consumers().consumer(&route.name, shard)
        };
        Self {
            journal: journal.clone(),
            route,
            shard,
            consumer,
            lease,
            watermark,
            claim: None,
            last_ack: None,
        }
    }

    /// The next event, or `None` after a few seconds without one.
    ///
    /// It may be called again after an error or a cancellation. It then claims the consumer again,
    /// and goes on from the first unacknowledged event.
    pub async fn next(&mut self) -> Result<Option<Delivery>> {
        // The claim is put back only on success.
        let epoch = self.connection().epoch();
        let mut claim = match self.claim.take() {
            Some(claim) if claim.epoch == epoch => claim,
            _ => self.claim_consumer(epoch).await?,
        };
        let delivery = self.next_under(&mut claim).await?;
        self.claim = Some(claim);
        Ok(delivery)
    }

    /// Marks an event as finished, and does not wait for the server to confirm it. If the ack is
    /// lost, the feed recognises the event when it is redelivered, and acknowledges it again.
    pub async fn ack(&mut self, delivery: Delivery) -> Result<()> {
        let epoch = self.claim.as_ref().map(|claim| claim.epoch);
        self.watermark.advance(delivery.event, epoch);
        self.send_ack(delivery.ack_subject).await
    }

    /// Waits until the server has the last ack, so that the next owner does not repeat that event.
    pub async fn close(mut self) {
        self.claim = None;
        let Some(ack_subject) = self.last_ack.take() else {
            return;
        };
        if self.lease.is_held() {
            let client = &self.connection().client;
            let confirmation = client.send_request(ack_subject, Request::new());
            // The server does not answer an ack from before a reset, so silence is no error.
            drop(timeout(LAST_ACK_TIMEOUT, confirmation).await);
        }
    }

    async fn next_under(&mut self, claim: &mut Claim) -> Result<Option<Delivery>> {
        loop {
            let Some(message) = self.receive(claim).await? else {
                return Ok(None);
            };
            // After a reconnect the server may have forgotten acks, so a new claim is needed.
            if self.connection().epoch() != claim.epoch {
                return Err(Outage::PullInterrupted.into());
            }

            let (message, info) = self.consumer.read(message)?;
            let arrival = Arrival {
                event: EventId {
                    sequence: info.stream_sequence,
                    stored_at: info.stored_at,
                },
                consumer_sequence: info.consumer_sequence,
                is_redelivery: info.is_redelivery,
                follows_claim: claim.is_fresh,
                epoch: claim.epoch,
            };
            claim.is_fresh = false;
            match arrival::classify(&arrival, self.watermark.last_finished()) {
                Verdict::LostAck => self.send_ack(info.ack_subject).await?,
                Verdict::New | Verdict::Reset => {
                    return Delivery::new(&message, arrival.event, info.ack_subject).map(Some);
                }
            }
        }
    }

    async fn claim_consumer(&self, epoch: u64) -> Result<Claim> {
        self.lease.confirm().await?;
        self.watermark.use_lease(&self.lease);
        let consumers = self.journal.consumers();
        let claimed = consumers.claim(&self.consumer, &self.route, self.shard);
        if claimed.await? == Claimed::AtRecordedFloor {
            self.watermark.doubt_acks();
        }
        let inbox = self.connection().client.new_inbox();
        Ok(Claim {
            messages: self.connection().subscribe(inbox.clone()).await?,
            inbox,
            epoch,
            pull: None,
            is_fresh: true,
        })
    }

    /// Waits for a message, starting a pull if none is running. `None` when the pull expires.
    async fn receive(&self, claim: &mut Claim) -> Result<Option<Message>> {
        let mut pull = match claim.pull.take() {
            Some(pull) => pull,
            None => self.start_pull(&claim.inbox).await?,
        };
        let deadline = pull.expires + PULL_GRACE;
        let Ok(Some(reply)) = timeout_at(deadline, claim.messages.next()).await else {
            return Err(self.consumer.pull_unanswered());
        };
        match reply.status {
            None | Some(StatusCode::OK) => {
                pull.is_empty = false;
                claim.pull = Some(pull);
                Ok(Some(reply))
            }
            Some(StatusCode::TIMEOUT) => {
                // If the server had forgotten any acks, it would have redelivered those events.
                if pull.is_empty {
                    claim.is_fresh = false;
                    self.watermark.confirm_acks(claim.epoch);
                }
                Ok(None)
            }
            Some(status) => Err(self.consumer.pull_ended(status, reply.description)),
        }
    }

    async fn start_pull(&self, inbox: &str) -> Result<Pull> {
        self.lease.check()?;
        let lasts = scaled(PULL_LASTS).min(self.lease.term().longest_pull());
        let request = BatchConfig {
            batch: PULL_EVENTS,
            expires: Some(lasts),
            ..BatchConfig::default()
        };
        self.consumer.pull(inbox.to_owned(), &request).await?;
        Ok(Pull {
            expires: Instant::now() + lasts,
            is_empty: true,
        })
    }

    async fn send_ack(&mut self, ack_subject: Subject) -> Result<()> {
        self.last_ack = Some(ack_subject.clone());
        self.connection().ack(ack_subject).await
    }

    fn connection(&self) -> &Connection {
        self.journal.connection()
    }
}

impl Delivery {
    fn new(message: &Message, event: EventId, ack_subject: Subject) -> Result<Self> {
        let envelope = envelope::read(message, event.sequence)?;
        let headers = message.headers.as_ref();
        let traceparent = headers.and_then(|headers| headers.get("traceparent"));
        Ok(Self {
            sequence: event.sequence,
            envelope: Arc::new(envelope),
            traceparent: traceparent.map(ToString::to_string),
            event,
            ack_subject,
        })
    }
}
