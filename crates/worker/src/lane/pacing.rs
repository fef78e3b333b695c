//! Keeps the delivery loop from parking behind a key faster than the retry loop releases.
//!
//! Parking is the quicker of the two. Unchecked, a key with a backlog in the journal would never
//! leave the hospital, and all of that backlog would take the slow way.

use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout_at};

/// So at most as many events again are parked as were waiting.
const RELEASES_PER_PARKING: u32 = 2;
/// Releases are saved up to this number, so that light traffic never waits.
const MOST_SAVED: u32 = 256;
/// A retry loop that has released nothing for this long is not waited for.
const STALLED: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Pacing {
    releases: watch::Sender<Releases>,
    /// Lets events go on in the order in which they came.
    line: Mutex<()>,
}

#[derive(Clone, Copy, Default)]
struct Releases {
    saved: u32,
    last: Option<Instant>,
}

impl Pacing {
    /// The retry loop has delivered an event.
    pub fn note_release(&self) {
        self.releases.send_modify(|releases| {
            releases.saved = MOST_SAVED.min(releases.saved + 1);
            releases.last = Some(Instant::now());
        });
    }

    /// The retry loop has done something, after which a key may no longer be catching up.
    pub fn note_step(&self) {
        self.releases.send_modify(|_| {});
    }

    /// Returns once one more event may be parked behind a key, or the key has caught up.
    pub async fn wait(&self, is_catching_up: impl Fn() -> bool) {
        let _first_in_line = self.line.lock().await;
        let mut releases = self.releases.subscribe();
        while is_catching_up() {
            let Releases { saved, last } = *releases.borrow();
            if saved >= RELEASES_PER_PARKING {
                let spend = |releases: &mut Releases| releases.saved -= RELEASES_PER_PARKING;
                return self.releases.send_modify(spend);
            }
            let Some(last) = last else { return };
            if timeout_at(last + STALLED, releases.changed())
                .await
                .is_err()
            {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_journal_waits_only_for_a_retry_loop_that_is_releasing() {
        let pacing = Pacing::default();
        let waits = |is_catching_up| pacing.wait(move || is_catching_up).now_or_never().is_none();
        assert!(!waits(true));
        (0..3).for_each(|_| pacing.note_release());
        assert_eq!(
            [waits(true), waits(true), waits(false)],
            [false, true, false]
        );

        let stall = |releases: &mut Releases| releases.last = Some(Instant::now() - STALLED);
        pacing.releases.send_modify(stall);
        assert!(
            tokio::time::timeout(STALLED / 2, pacing.wait(|| true))
                .await
                .is_ok()
        );
    }
}
