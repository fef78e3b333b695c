//! `remember.forget_on`: tells a record that the target has lost from a target that answers every
//! call with 404. Forgetting in such an outage would later create each record a second time.
//!
//! So the answer must come twice, and the values are forgotten only once the create has worked.

use std::sync::Mutex;
use std::time::Instant;

use handoff_core::breaker::PATIENCE;
use handoff_core::failure::{Class, Effect, Failure};
use handoff_core::lock;
use handoff_core::timing::scaled;
use handoff_journal::Memory;

/// What a target says of a record that it was told to delete.
const GONE: [u16; 2] = [404, 410];

pub struct LostRecords {
    statuses: Vec<u16>,
    /// Since when the whole target has seemed to be at fault.
    doubted_since: Mutex<Option<Instant>>,
}

impl LostRecords {
    pub fn new(forget_on: &[u16]) -> Self {
        Self {
            statuses: forget_on.to_vec(),
            doubted_since: Mutex::default(),
        }
    }

    /// Whether this failure says that the target lacks the record that is remembered.
    pub fn is_loss(&self, failure: &Failure, memory: &Memory) -> bool {
        let means_loss = |status| {
            self.statuses.contains(&status) || memory.deleted_in_target && GONE.contains(&status)
        };
        !memory.values.is_empty()
            && failure.class == Class::Permanent
            && failure.call.effect == Effect::Refused
            && failure.call.status.is_some_and(means_loss)
    }

    /// Whether a create may follow a call that begins now. An outage could end between the two, so
    /// while there may be one, a create is tried only once in a while.
    pub fn may_create(&self, is_breaker_open: bool) -> bool {
        let mut since = lock(&self.doubted_since);
        if is_breaker_open {
            since.get_or_insert_with(Instant::now);
        }
        since.is_none_or(|since| since.elapsed() >= scaled(PATIENCE))
    }

    pub fn create_was_refused(&self) {
        *lock(&self.doubted_since) = Some(Instant::now());
    }

    pub fn target_works(&self) {
        *lock(&self.doubted_since) = None;
    }
}

/// Makes the event wait, without a case at first, until more is known.
pub fn unconfirmed(failure: Failure) -> Failure {
    Failure {
        is_ambiguous: true,
        ..failure
    }
    .with_effect(Effect::Lost)
}
