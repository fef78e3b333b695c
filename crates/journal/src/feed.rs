//! A shard's events for one route, one at a time, as its owner takes them.

use std::sync::Arc;
use std::time::Duration;

use async_nats::{Message, Request, StatusCode, Subject, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use handoff_core::timing::scaled;
use handoff_core::{ChangeType, Envelope, Incomplete, keys};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::ack_watermark::{AckWatermark, Mark};
use crate::stream::check_version;
use crate::{Error, Journal, Lease, Result, RouteRecord, names};

const PULL_LASTS: Duration = Duration::from_secs(3);
const PULL_GRACE: Duration = Duration::from_secs(1);
/// A count of connections that no client has.
const NEVER: u64 = u64::MAX;

pub struct Delivery {
    pub sequence: u64,
    pub envelope: Arc<Envelope>,
    pub traceparent: Option<String>,
    receipt: Receipt,
}

struct Receipt {
    subject: Subject,
    mark: Mark,
}

pub struct Feed {
    journal: Journal,
    route: RouteRecord,
    shard: u32,
    lease: Lease,
    finished: AckWatermark,
    inbox: Option<Inbox>,
    last_ack: Option<Subject>,
}

/// The subscription that has served since the consumer was last claimed.
struct Inbox {
    subject: String,
    messages: Subscriber,
    connects: u64,
    pull_ends: Option<Instant>,
    pull_served: bool,
    is_unused: bool,
}

/// The server's account of a delivery, from its reply subject.
struct Account {
    mark: Mark,
    deliveries: u64,
    consumer_sequence: u64,
}

impl Feed {
    pub fn new(
        journal: &Journal,
        route: RouteRecord,
        shard: u32,
        lease: Lease,
        finished: AckWatermark,
    ) -> Self {
        Self {
            journal: journal.clone(),
            route,
            shard,
            lease,
            finished,
            inbox: None,
            last_ack: None,
        }
    }

    /// The next event, or `None` after a few quiet seconds. After an error or a cancellation it starts afresh.
    pub async fn next(&mut self) -> Result<Option<Delivery>> {
        let connects = self.journal.connection().connects();
        let mut inbox = match self.inbox.take().filter(|inbox| inbox.connects == connects) {
            Some(inbox) => inbox,
            None => self.claim(connects).await?,
        };
        let delivery = loop {
            let Some(message) = self.receive(&mut inbox).await? else {
                // Had the server forgotten acks, it would have sent those events by now.
                if !std::mem::take(&mut inbox.pull_served) {
                    inbox.is_unused = false;
                    self.finished.confirm_at(connects);
                }
                break None;
            };
            // A pull that waited out a reconnection is answered by a server that may have forgotten acks.
            if self.journal.connection().connects() != connects {
                return Err(Error::Unavailable(
                    "the connection was lost during a pull".to_owned(),
                ));
            }
            let unexpected =
                || Error::unreadable(message.subject.as_str(), "it did not come from a consumer");
            let subject = message.reply.clone().ok_or_else(unexpected)?;
            let account = Account::parse(&subject).ok_or_else(unexpected)?;
            inbox.pull_served = true;
            let follows_claim = std::mem::take(&mut inbox.is_unused);
            let somebody_reset = account.consumer_sequence == 1 && !follows_claim;
            let is_redelivery = follows_claim || account.deliveries > 1;
            if !somebody_reset && self.finished.covers(account.mark, is_redelivery, connects) {
                self.send_ack(subject).await?;
                continue;
            }
            let traceparent = message
                .headers
                .as_ref()
                .and_then(|headers| headers.get("traceparent"));
            break Some(Delivery {
                sequence: account.mark.sequence,
                envelope: read_envelope(&message, account.mark)?.into(),
                traceparent: traceparent.map(ToString::to_string),
                receipt: Receipt {
                    subject,
                    mark: account.mark,
                },
            });
        };
        self.inbox = Some(inbox);
        Ok(delivery)
    }

    /// Needs no reply: the next event's arrival confirms it, and a lost one is made up for.
    pub async fn ack(&mut self, delivery: Delivery) -> Result<()> {
        let connects = self.inbox.as_ref().map_or(0, |inbox| inbox.connects);
        self.finished.note(delivery.receipt.mark, connects);
        self.send_ack(delivery.receipt.subject).await
    }

    /// Waits until the server has the last ack, so that the next owner does not repeat that event.
    pub async fn close(mut self) {
        self.inbox = None;
        if let Some(subject) = self.last_ack.take().filter(|_| self.lease.is_held()) {
            // An ack from before a reset gets no reply, which is no error.
            let confirmed = self
                .journal
                .0
                .connection
                .client
                .send_request(subject, Request::new());
            drop(tokio::time::timeout(PULL_GRACE, confirmed).await);
        }
    }

    async fn send_ack(&mut self, subject: Subject) -> Result<()> {
        self.last_ack = Some(subject.clone());
        self.journal
            .0
            .connection
            .client
            .publish(subject, Bytes::new())
            .await
            .map_err(Error::unavailable)
    }

    async fn claim(&self, connects: u64) -> Result<Inbox> {
        self.lease.confirm().await?;
        self.finished.pass_to(&self.lease);
        if self
            .journal
            .consumers()
            .claim(&self.route, self.shard)
            .await?
        {
            // A deleted consumer has forgotten acks just as a killed server has.
            self.finished.confirm_at(NEVER);
        }
        let client = &self.journal.0.connection.client;
        let subject = client.new_inbox();
        let messages = client
            .subscribe(subject.clone())
            .await
            .map_err(Error::unavailable)?;
        Ok(Inbox {
            subject,
            messages,
            connects,
            pull_ends: None,
            pull_served: false,
            is_unused: true,
        })
    }

    /// One pull serves many events, as the server sends the next when it has the ack of the last.
    async fn receive(&self, inbox: &mut Inbox) -> Result<Option<Message>> {
        let consumer = || names::consumer(&self.route.name, self.shard);
        let ends = match inbox.pull_ends {
            Some(ends) => ends,
            None => {
                self.lease.check()?;
                let lasts = scaled(PULL_LASTS).min(self.lease.term().longest_pull());
                let subject = format!(
                    "$JS.API.CONSUMER.MSG.NEXT.{}.{}",
                    self.journal.0.journal.name,
                    consumer()
                );
                let pull =
                    json!({"batch": 1_000_000, "expires": lasts.as_nanos() as u64}).to_string();
                let client = &self.journal.0.connection.client;
                client
                    .publish_with_reply(subject, inbox.subject.clone(), pull.into())
                    .await
                    .map_err(Error::unavailable)?;
                *inbox.pull_ends.insert(Instant::now() + lasts)
            }
        };
        let Ok(Some(message)) = timeout_at(ends + PULL_GRACE, inbox.messages.next()).await else {
            return Err(Error::Unavailable(format!(
                "consumer {} did not answer a pull",
                consumer()
            )));
        };
        match message.status {
            None | Some(StatusCode::OK) => Ok(Some(message)),
            Some(StatusCode::TIMEOUT) => {
                inbox.pull_ends = None;
                Ok(None)
            }
            Some(status) => Err(Error::Unavailable(format!(
                "consumer {}: {status} {}",
                consumer(),
                message.description.unwrap_or_default()
            ))),
        }
    }
}

impl Account {
    /// The subject ends `<deliveries>.<stream sequence>.<consumer sequence>.<time>.<pending>`, in both of its forms.
    fn parse(subject: &str) -> Option<Self> {
        let tokens: Vec<&str> = subject.split('.').collect();
        let first = if tokens.len() == 9 { 4 } else { 6 };
        let number = |offset: usize| tokens.get(first + offset)?.parse().ok();
        Some(Self {
            deliveries: number(0)?,
            mark: Mark {
                sequence: number(1)?,
                stored_at: number(3)?,
            },
            consumer_sequence: number(2)?,
        })
    }
}

/// A message that somebody else put in the journal becomes an undecodable event, so that it holds nothing up.
fn read_envelope(message: &Message, mark: Mark) -> Result<Envelope> {
    #[derive(serde::Deserialize)]
    struct Version {
        v: u32,
    }

    let error = match serde_json::from_slice::<Envelope>(&message.payload) {
        Ok(envelope) => return check_version(&message.subject, envelope.v).map(|()| envelope),
        Err(error) => error,
    };
    if let Ok(Version { v }) = serde_json::from_slice(&message.payload) {
        check_version(&message.subject, v)?;
    }
    let mut tokens = message.subject.rsplit('.');
    let (entity, source) = (
        tokens.next().unwrap_or_default(),
        tokens.next().unwrap_or_default(),
    );
    let key = keys::digest([message.subject.as_str(), &mark.sequence.to_string()]);
    Ok(Envelope {
        incomplete: Some(Incomplete::Undecodable),
        problem: Some(Error::bad_json("the journal's message", &error).to_string()),
        ..Envelope::new(key, source, "", entity, ChangeType::Event)
    })
}
