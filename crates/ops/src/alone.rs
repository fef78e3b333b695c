//! Keeps the commands that move stored data from running side by side. One would miss what the
//! other moves.

use std::time::Duration;

use handoff_core::timing::scaled;
use handoff_journal::{Journal, LEASE, while_held};
use tokio::time::{Instant, sleep};

use crate::{Error, Result};

const TRY_EVERY: Duration = Duration::from_millis(200);

/// Runs `work` while no other such command runs. It waits out the lease of one that was killed.
pub(crate) async fn alone<T>(
    journal: &Journal,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let deadline = Instant::now() + 2 * scaled(LEASE);
    let lease = loop {
        let acquired = journal.leases().acquire_command().await.map_err(|error| {
            Error::from(error).explain(|cause| {
                format!("{cause}. The NATS user needs the rights that nats/users.conf lists for this command")
            })
        });
        match acquired? {
            Some(lease) => break lease,
            None if Instant::now() < deadline => sleep(TRY_EVERY).await,
            None => {
                return Err(Error::conflict(
                    "another `handoff route rename` or `handoff erase` is running; wait for it",
                ));
            }
        }
    };
    let outcome = while_held(std::slice::from_ref(&lease), Box::pin(work)).await;
    lease.release().await;
    outcome.unwrap_or_else(|| {
        Err(Error::unavailable(
            "NATS was out of reach for too long; run this again",
        ))
    })
}
