//! Acknowledging a feed's events.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::{Request, Subject};
use handoff_core::lock;
use tokio::time::timeout;

use super::Delivery;
use super::ack_watermark::AckWatermark;
use crate::nats::Consumer;

const CONFIRM_TIMEOUT: Duration = Duration::from_secs(2);

/// Sends a [`Feed`](super::Feed)'s acks, even while the feed waits for its next event.
#[derive(Clone)]
pub struct Acks {
    consumer: Arc<Consumer>,
    watermark: AckWatermark,
    window: usize,
    /// The sequence and the subject of the newest ack under the present claim.
    last: Arc<Mutex<Option<(u64, Subject)>>>,
}

impl Acks {
    pub(super) fn new(consumer: &Arc<Consumer>, watermark: &AckWatermark, window: usize) -> Self {
        Self {
            consumer: consumer.clone(),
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
        self.publish(delivery.sequence, delivery.ack_subject.clone())
            .await;
    }

    /// Sends an ack, perhaps for an event that was finished earlier.
    pub(super) async fn publish(&self, sequence: u64, subject: Subject) {
        {
            let mut last = lock(&self.last);
            if last.as_ref().is_none_or(|(last, _)| *last <= sequence) {
                *last = Some((sequence, subject.clone()));
            }
        }
        if let Err(error) = self.consumer.stream.connection.ack(subject).await {
            tracing::debug!("an ack was not sent: {error}");
        }
    }

    /// Whether the server has every ack that has been sent so far. It takes them in order, so only
    /// the last is asked about. It does not answer for an ack from before a reset.
    pub async fn confirm(&self) -> bool {
        let Some((sequence, subject)) = lock(&self.last).clone() else {
            return true;
        };
        let connection = &self.consumer.stream.connection;
        let reply = connection.client.send_request(subject, Request::new());
        if !matches!(timeout(CONFIRM_TIMEOUT, reply).await, Ok(Ok(_))) {
            return false;
        }
        if self.window == 1 || connection.is_to_lone_server() {
            return true;
        }
        // An earlier ack may have gone to a leader that was stepping down.
        let state = self.consumer.state().await;
        state.is_ok_and(|state| state.is_some_and(|state| state.floor() >= sequence))
    }

    pub(super) fn forget_last(&self) {
        *lock(&self.last) = None;
    }
}
