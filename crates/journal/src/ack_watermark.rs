//! The last event that this process finished in one shard of one route. A lone server that is killed forgets its last
//! acks, so this outlives feeds and lapsed leases.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use handoff_core::lock;

use crate::Lease;

/// The time is part of it because a journal that is restored from a copy uses sequences again.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Mark {
    pub sequence: u64,
    pub stored_at: u64,
}

#[derive(Clone, Default)]
pub struct AckWatermark(Arc<Mutex<Memory>>);

#[derive(Default)]
struct Memory {
    last: Option<Mark>,
    /// How often the process had connected when the server was last known to have every ack.
    connects: u64,
    lease_revision: Arc<AtomicU64>,
}

impl AckWatermark {
    pub(crate) fn note(&self, mark: Mark, connects: u64) {
        let mut memory = lock(&self.0);
        (memory.last, memory.connects) = (Some(mark), connects);
    }

    pub(crate) fn confirm_at(&self, connects: u64) {
        lock(&self.0).connects = connects;
    }

    /// A lease that is no newer than the last one comes from a server that has been restored from an older copy. Its
    /// hospital has gone back too, so all that it sends again must be taken again.
    pub(crate) fn pass_to(&self, lease: &Lease) {
        let mut memory = lock(&self.0);
        let earlier = std::mem::replace(&mut memory.lease_revision, lease.revision().clone());
        if !Arc::ptr_eq(&earlier, lease.revision()) && lease.token() <= earlier.load(Relaxed) {
            memory.last = None;
        }
    }

    /// Whether an event comes again only because its ack was lost.
    pub(crate) fn covers(&self, mark: Mark, is_redelivery: bool, connects: u64) -> bool {
        let memory = lock(&self.0);
        let Some(last) = memory.last else {
            return false;
        };
        let is_behind = mark.sequence <= last.sequence && mark.stored_at <= last.stored_at;
        mark == last && is_redelivery || is_behind && connects != memory.connects
    }
}
