//! Batches whose outcome is unknown. Each is kept until it has been sent again, whole.
//!
//! Its events come back one by one, from their lanes or from the hospital. The first to come sends
//! the batch, and the others collect their replies.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use handoff_core::breaker::PATIENCE;
use handoff_core::failure::Failure;
use handoff_core::timing::scaled;
use handoff_core::{Envelope, lock};
use handoff_journal::Lease;

use super::super::contract::Reply;
use super::super::delivery::Delivery;

/// A batch is sent this often before one of its events is suspected.
const TRIES: u32 = 3;
/// An event that comes back later than this after a failure sends the batch again.
const FAILURE_IS_FRESH: Duration = Duration::from_secs(1);

/// By sequence key, the batch that the key's event was in.
pub(super) struct UnsettledBatches<Job>(Mutex<HashMap<String, Member<Job>>>);

struct Member<Job> {
    batch: Arc<UnsettledBatch<Job>>,
    place: usize,
    event: Arc<Envelope>,
    lease: Lease,
}

pub(super) struct UnsettledBatch<Job> {
    pub jobs: Vec<Job>,
    /// Held while the batch is being sent.
    pub outcome: tokio::sync::Mutex<BatchOutcome>,
    /// It was refused, or one of its events must not be sent again. Each then goes by itself.
    is_dissolved: AtomicBool,
}

/// What came of the last time that a batch was sent.
pub(super) struct BatchOutcome {
    /// The replies that have not been collected, by place.
    replies: Vec<Option<Reply>>,
    is_final: bool,
    failures: u32,
    first_failure: Instant,
    last_failure: Instant,
}

impl<Job> Default for UnsettledBatches<Job> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Job> UnsettledBatches<Job> {
    pub fn add(&self, jobs: Vec<Job>, delivery_of: impl Fn(&Job) -> &Delivery) {
        let now = Instant::now();
        let outcome = BatchOutcome {
            replies: Vec::new(),
            is_final: false,
            failures: 1,
            first_failure: now,
            last_failure: now,
        };
        let batch = Arc::new(UnsettledBatch {
            jobs,
            outcome: outcome.into(),
            is_dissolved: false.into(),
        });
        let mut members = lock(&self.0);
        members.retain(|_, member| member.lease.is_held());
        for (place, delivery) in batch.jobs.iter().map(delivery_of).enumerate() {
            let member = Member {
                batch: batch.clone(),
                place,
                event: delivery.envelope.clone(),
                lease: delivery.shard.lease.clone(),
            };
            members.insert(delivery.envelope.sequence_key.clone(), member);
        }
    }

    /// The event's batch, and its place in it.
    pub fn find(&self, event: &Envelope) -> Option<(Arc<UnsettledBatch<Job>>, usize)> {
        let mut members = lock(&self.0);
        let member = members.get(&event.sequence_key)?;
        if member.event.event_key == event.event_key {
            return Some((member.batch.clone(), member.place));
        }
        // The key has moved on, and its old event would land on top of the new one.
        members.remove(&event.sequence_key)?.batch.dissolve();
        None
    }

    pub fn leave(&self, batch: &Arc<UnsettledBatch<Job>>, event: &Envelope) {
        let mut members = lock(&self.0);
        if members
            .get(&event.sequence_key)
            .is_some_and(|member| Arc::ptr_eq(&member.batch, batch))
        {
            members.remove(&event.sequence_key);
        }
    }

    /// Dissolves each batch that has such an event.
    pub fn dissolve_where(&self, is_unwanted: impl Fn(&Envelope) -> bool) {
        for (_, member) in lock(&self.0).extract_if(|_, member| is_unwanted(&member.event)) {
            member.batch.dissolve();
        }
    }

    /// Dissolves the batch that this key's event is in, and says whether there was one.
    pub fn dissolve(&self, sequence_key: &str) -> bool {
        let member = lock(&self.0).remove(sequence_key);
        member.inspect(|member| member.batch.dissolve()).is_some()
    }
}

impl<Job> UnsettledBatch<Job> {
    pub fn dissolve(&self) {
        self.is_dissolved.store(true, Relaxed);
    }

    pub fn is_dissolved(&self) -> bool {
        self.is_dissolved.load(Relaxed)
    }
}

impl BatchOutcome {
    pub fn is_final(&self) -> bool {
        self.is_final
    }

    /// Whether the batch need not be sent for the event in this place.
    pub fn has_reply_for(&self, place: usize) -> bool {
        let is_uncollected = self.replies.get(place).is_some_and(Option::is_some);
        self.is_final || is_uncollected && self.last_failure.elapsed() < FAILURE_IS_FRESH
    }

    pub fn take_reply(&mut self, place: usize) -> Option<Reply> {
        self.has_reply_for(place)
            .then(|| self.replies.get_mut(place)?.take())
            .flatten()
    }

    pub fn settle(&mut self, replies: Vec<Reply>) {
        self.replies = replies.into_iter().map(Some).collect();
        self.is_final = true;
    }

    pub fn fail(&mut self, failure: &Failure, events: usize) {
        self.replies = (0..events)
            .map(|_| Some(Err(failure.clone().into())))
            .collect();
        self.failures += 1;
        self.last_failure = Instant::now();
    }

    /// Whether the failure that has just come makes the batch itself the likely cause.
    pub fn has_failed_too_often(&self, last_success: Option<Instant>) -> bool {
        let is_singled_out = last_success > Some(self.first_failure);
        self.failures + 1 >= TRIES
            && (is_singled_out || self.first_failure.elapsed() >= scaled(PATIENCE))
    }
}
