//! A shard that this worker owns, and the rule that stops its work when the lease runs out.

use std::pin::pin;
use std::task::Poll;

use handoff_journal::{Journal, Lease};

/// One shard, for as long as this worker holds its lease.
#[derive(Clone)]
pub(crate) struct OwnedShard {
    pub number: u32,
    pub lease: Lease,
    pub journal: Journal,
}

/// Runs `work` only while all of `leases` are held, and gives `None` if one runs out first.
///
/// The leases are checked every time that `work` wakes. So whatever it waited for, be it a rate
/// limit, a login or the end of a SIGSTOP, it takes no further step once another worker may own
/// the shard. The code inside needs no lease checks of its own.
pub(crate) async fn while_held<T>(leases: &[Lease], work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    std::future::poll_fn(|context| {
        if leases.iter().all(Lease::is_held) {
            work.as_mut().poll(context).map(Some)
        } else {
            Poll::Ready(None)
        }
    })
    .await
}
