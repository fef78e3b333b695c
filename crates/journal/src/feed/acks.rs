//! Acknowledging a feed's events.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::{Request, Subject};
use handoff_core::lock;
use tokio::time::timeout;

use super::Delivery;
use super::ack_watermark::AckWatermark;
use crate::Connection;

const CONFIRM_TIMEOUT: Duration = Duration::from_secs(2);

/// Sends a [`Feed`](super::Feed)'s acks, even while the feed waits for its next event.
#[derive(Clone)]
pub struct Acks {
    connection: Connection,
    watermark: AckWatermark,
    window: usize,
    /// The subject of the last ack under the present claim.
    last: Arc<Mutex<Option<Subject>>>,
}

impl Acks {
    pub(super) fn new(connection: &Connection, watermark: &AckWatermark, window: usize) -> Self {
        Self {
            connection: connection.clone(),
            watermark: watermark.clone(),
            window,
            last: Arc::default(),
        }
    }

    /// Marks an event as finished. Events must be acknowledged in the order in which they came.
    ///
    /// It does not wait for the server. If the ack is lost, the feed recognises the event when it
    /// is redelivered, and acknowledges it again.
    pub async fn send(&self, delivery: &Delivery) {
        self.watermark.advance(delivery.event, self.window);
        *lock(&self.last) = Some(delivery.ack_subject.clone());
        self.publish(delivery.ack_subject.clone()).await;
    }

    /// Acknowledges again an event that was finished earlier.
    pub(super) async fn repeat(&self, subject: Subject) {
        lock(&self.last).get_or_insert_with(|| subject.clone());
        self.publish(subject).await;
    }

    async fn publish(&self, subject: Subject) {
        if let Err(error) = self.connection.ack(subject).await {
            tracing::debug!("an ack was not sent: {error}");
        }
    }

    /// Whether the server has every ack that has been sent so far. It takes them in order, so only
    /// the last is asked about. It does not answer for an ack from before a reset.
    pub async fn confirm(&self) -> bool {
        let Some(subject) = lock(&self.last).clone() else {
            return true;
        };
        let reply = self.connection.client.send_request(subject, Request::new());
        matches!(timeout(CONFIRM_TIMEOUT, reply).await, Ok(Ok(_)))
    }

    pub(super) fn forget_last(&self) {
        *lock(&self.last) = None;
    }
}
