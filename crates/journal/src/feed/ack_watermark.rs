//! What this process remembers of the acks that it has sent.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use handoff_core::lock;
use tokio::time::Instant;

use super::arrival::{EventId, Finished};
use crate::leases::LastRevision;
use crate::{ConsumerState, Lease};

/// A server that has run for this long since an ack has written it to disk.
const ACKS_ARE_WRITTEN: Duration = Duration::from_secs(3);
/// Allows for the time that a pull and a reply take to travel.
const TRAVEL: Duration = Duration::from_millis(500);

/// The last events that this process finished for one route in one shard. Clones share it.
///
/// A single server that is killed forgets its last acks, even those that it confirmed. With this, a
/// [`Feed`](crate::Feed) does not deliver those events twice. Keep it for longer than any feed or
/// lease, since the outage that loses acks usually ends those too.
#[derive(Clone, Default)]
pub struct AckWatermark(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    finished: Option<Finished>,
    /// The sequences of the last few of them, whose acks may not have reached the server.
    under_way: VecDeque<u64>,
    /// The server has the acks through this sequence on disk.
    written_through: u64,
    /// The last finished sequence at some time. It becomes `written_through` once that is long ago.
    next_written: Option<(u64, Instant)>,
    /// A message has arrived since this process last began to claim the consumer.
    has_received: bool,
    /// The consumer has gone back, and has yet to send this sequence again. A quiet pull then shows
    /// nothing, since its new leader's journal may still be catching up.
    awaited: Option<u64>,

    /// When this process's last pull expires.
    pulling_until: Option<Instant>,
    /// The server that the consumer was last claimed through. A restart gives it a new id.
    server_id: String,
    /// The lease that the shard was last held under.
    lease: Option<UsedLease>,
}

struct UsedLease {
    tenure: String,
    token: u64,
    session: LastRevision,
}

/// What a feed found when it claimed its consumer.
pub(super) struct Circumstances {
    pub server_id: String,
    /// The consumer has been made again, at a floor that may be old.
    pub is_remade: bool,
    /// How long ago the consumer last sent a message to anybody, if the server knows.
    pub last_sent: Option<Duration>,
}

impl AckWatermark {
    pub(super) fn finished(&self) -> Option<Finished> {
        lock(&self.0).finished
    }

    /// The sequence through which a feed may pass over events, whatever the server's floor.
    pub fn finished_through(&self) -> u64 {
        self.finished().map_or(0, |finished| finished.last.sequence)
    }

    /// An event has been finished, and its ack is being sent.
    pub(super) fn advance(&self, event: EventId, window: usize) {
        let mut state = lock(&self.0);
        state.finished = Some(Finished {
            last: event,
            unacked_from: None,
        });
        // A lost ack frees no place, but does not stop the events after it from passing either.
        if state.under_way.len() >= 2 * window {
            state.under_way.pop_front();
        }
        state.under_way.push_back(event.sequence);
    }

    /// Whether this is one of the last few events that were finished, since the consumer was last quiet.
    pub(super) fn is_under_way(&self, sequence: u64) -> bool {
        lock(&self.0).under_way.contains(&sequence)
    }

    pub(super) fn received(&self, sequence: u64) {
        let mut state = lock(&self.0);
        state.has_received = true;
        state.awaited.take_if(|awaited| *awaited <= sequence);
    }

    /// Notices why the consumer may have gone back, before the claim's own reset hides that.
    pub(super) fn before_claim(&self, consumer: Option<&ConsumerState>, server_id: &str) {
        let mut state = lock(&self.0);
        let has_received = std::mem::take(&mut state.has_received);
        // A server that has restarted may only have forgotten what it sent.
        if has_received
            && state.server_id == server_id
            && consumer.is_some_and(ConsumerState::is_fresh)
        {
            state.forget();
        }
        // A reset would have left it without acks. This is a leader that missed an earlier claim.
        if let Some(consumer) = consumer.filter(|it| it.is_replicated() && it.finished() > 0)
            && let Some(finished) = &mut state.finished
            && consumer.floor() < finished.last.sequence
        {
            let from = consumer.floor() + 1;
            finished.unacked_from = Some(finished.unacked_from.map_or(from, |it| it.min(from)));
            state.awaited = Some(finished.last.sequence);
        }
    }

    pub(super) fn pulling_until(&self, expires: Instant) {
        lock(&self.0).pulling_until = Some(expires);
    }

    /// An event has arrived that is to be delivered, so the server lacks no earlier ack.
    pub(super) fn new_event(&self, sequence: u64, is_connected: bool) {
        let mut state = lock(&self.0);
        let Some(finished) = &mut state.finished else {
            return;
        };
        finished.unacked_from = None;
        let last = finished.last.sequence;
        if sequence <= last {
            return state.forget();
        }
        let now = Instant::now();
        match state.next_written {
            Some((_, since)) if !is_connected || now < since + ACKS_ARE_WRITTEN => {}
            earlier => {
                state.written_through =
                    earlier.map_or(state.written_through, |(through, _)| through);
                state.next_written = Some((last, now));
            }
        }
    }

    /// A whole pull has brought nothing. Had the server lacked an ack at the claim, it would have
    /// sent that event again. `last_before` is the last event that was finished before the pull.
    pub(super) fn quiet(&self, last_before: Option<EventId>) {
        let mut state = lock(&self.0);
        if state.awaited.is_some() {
            return;
        }
        let Some(finished) = &mut state.finished else {
            return;
        };
        finished.unacked_from = None;
        if let Some(last) = last_before.filter(|last| *last == finished.last) {
            state.written_through = last.sequence;
            state.next_written = None;
            state.under_way.clear();
        }
    }

    /// What has been finished so far is to be delivered again.
    pub(super) fn forget(&self) {
        lock(&self.0).forget();
    }

    /// Works out which acks the server may lack.
    pub(super) fn claimed(&self, found: Circumstances) {
        let mut state = lock(&self.0);
        let has_restarted = state.server_id != found.server_id;
        state.server_id = found.server_id;
        // Another owner has been here. If the consumer is behind now, that is a replay's doing.
        if let (Some(last_sent), Some(until)) = (found.last_sent, state.pulling_until)
            && last_sent + TRAVEL < until.elapsed()
        {
            return state.forget();
        }
        let doubts = [
            found.is_remade.then_some(0),
            has_restarted.then_some(state.written_through + 1),
            state.under_way.front().copied(),
        ];
        if let Some(finished) = &mut state.finished {
            finished.unacked_from = doubts
                .into_iter()
                .chain([finished.unacked_from])
                .flatten()
                .min();
        }
    }

    /// Notes the lease that the shard is now held under, and forgets all if the server has been
    /// restored from an older copy since the previous lease.
    ///
    /// The hospital of such a server has gone back too. An event that was finished by being parked
    /// may no longer be parked, so all that the server redelivers must be handled again.
    pub(super) fn use_lease(&self, lease: &Lease) {
        let mut state = lock(&self.0);
        let session = lease.last_revision();
        let current = UsedLease {
            tenure: lease.tenure().to_owned(),
            token: lease.token(),
            session: session.clone(),
        };
        let previous = state.lease.replace(current);
        let Some(previous) = previous.filter(|previous| previous.tenure != lease.tenure()) else {
            return;
        };
        let is_new_session = !previous.session.is_of_same_lease(session);
        if lease.token() <= previous.token
            || is_new_session && previous.session.get().shows_rollback(lease.token())
        {
            state.forget();
        }
    }
}

impl State {
    fn forget(&mut self) {
        self.finished = None;
        self.awaited = None;
        self.under_way.clear();
        self.written_through = 0;
        self.next_written = None;
    }
}
