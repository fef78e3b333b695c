//! How long a lease lasts, and the timings that follow from that.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

/// How long the leases bucket keeps a key that is not written again. Tests shorten it with
/// [`handoff_core::timing::scaled`].
pub const LEASE: Duration = Duration::from_secs(10);

/// The timings of one lease. All are fractions of the time for which the bucket really keeps it, so
/// a program cannot trust a lease for too long, whatever settings it was started with.
#[derive(Clone, Copy)]
pub(crate) struct Term(Duration);

/// The end of a lease by both clocks, since the monotonic one stops while the host is suspended.
#[derive(Clone, Copy)]
pub(super) struct Deadline {
    pub monotonic: Instant,
    wall: SystemTime,
}

impl Term {
    /// A `max_age` of zero means that the bucket keeps keys for ever.
    pub(super) fn within(max_age: Duration) -> Self {
        if max_age.is_zero() {
            Self(LEASE)
        } else {
            Self(max_age.min(LEASE))
        }
    }

    /// Until when a write that is sent now can be trusted. That is a little before the server
    /// forgets it, since clocks run at different speeds.
    pub(super) fn deadline_from_now(self) -> Deadline {
        let trusted = self.0 * 9 / 10;
        Deadline {
            monotonic: Instant::now() + trusted,
            wall: SystemTime::now() + trusted,
        }
    }

    pub(super) fn renew_every(self) -> Duration {
        self.0 / 5
    }

    pub(super) fn retry_every(self) -> Duration {
        self.0 / 40
    }
}

impl Deadline {
    pub fn has_passed(self) -> bool {
        Instant::now() >= self.monotonic || SystemTime::now() >= self.wall
    }
}
