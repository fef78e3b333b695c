//! What this process remembers of the acks that it has sent.

use std::sync::{Arc, Mutex};

use handoff_core::lock;

use super::arrival::{EventId, Finished};
use crate::Lease;
use crate::leases::LastRevision;

/// The last event that this process finished for one route in one shard. Clones share it.
///
/// A single server that is killed forgets its last acks, even those that it confirmed. With this, a
/// [`Feed`](crate::Feed) does not deliver those events twice. Keep it for longer than any feed or
/// lease, since the outage that loses acks usually ends those too.
#[derive(Clone, Default)]
pub struct AckWatermark(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    last_finished: Option<Finished>,
    /// The revision of the lease that the shard was last held under.
    lease_revision: Option<LastRevision>,
}

impl AckWatermark {
    pub(super) fn last_finished(&self) -> Option<Finished> {
        lock(&self.0).last_finished
    }

    /// An event has been finished, and its ack is being sent in this epoch of the connection.
    pub(super) fn advance(&self, event: EventId, epoch: Option<u64>) {
        lock(&self.0).last_finished = Some(Finished {
            event,
            acked_in_epoch: epoch,
        });
    }

    /// In this epoch of the connection, the server has shown that it has every ack.
    pub(super) fn confirm_acks(&self, epoch: u64) {
        self.set_epoch(Some(epoch));
    }

    /// The consumer has been made again, so it may lack acks though the connection never broke.
    pub(super) fn doubt_acks(&self) {
        self.set_epoch(None);
    }

    fn set_epoch(&self, epoch: Option<u64>) {
        if let Some(finished) = &mut lock(&self.0).last_finished {
            finished.acked_in_epoch = epoch;
        }
    }

    /// Notes the lease that the shard is now held under, and forgets the last event if the server
    /// has been restored from an older copy since the previous lease.
    ///
    /// The hospital of such a server has gone back too. An event that was finished by being parked
    /// may no longer be parked, so all that the server redelivers must be handled again.
    pub(super) fn use_lease(&self, lease: &Lease) {
        let mut state = lock(&self.0);
        let current = lease.last_revision();
        let Some(previous) = state.lease_revision.replace(current.clone()) else {
            return;
        };
        if previous.is_of_same_lease(current) {
            return;
        }
        if previous.get().shows_rollback(lease.token()) {
            state.last_finished = None;
        }
    }
}
