//! Keeps the commands that move stored data or a route's position from running side by side. One
//! would miss or undo what the other moves.

use std::time::Duration;

use handoff_core::timing::scaled;
use handoff_journal::{Journal, LEASE, Lease, while_held};
use tokio::time::{Instant, sleep};

use crate::{Error, Result};

const TRY_EVERY: Duration = Duration::from_millis(200);

/// Runs `work` while no other such command runs.
pub(crate) async fn alone<T>(
    journal: &Journal,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    Turn::wait(journal).await?.run(work).await
}

/// The right to be the only such command.
pub(crate) struct Turn(Lease);

impl Turn {
    /// Waits long enough for the lease of a command that was killed to end.
    pub async fn wait(journal: &Journal) -> Result<Self> {
        let deadline = Instant::now() + 2 * scaled(LEASE);
        loop {
            let acquired = journal.leases().acquire_command().await.map_err(|error| {
                Error::from(error).explain(|cause| {
                    format!("{cause}. The NATS user needs the rights that nats/users.conf lists for this command")
                })
            });
            match acquired? {
                Some(lease) => return Ok(Self(lease)),
                None if Instant::now() < deadline => sleep(TRY_EVERY).await,
                None => {
                    return Err(Error::conflict(
                        "another `handoff replay`, `route rename` or `erase` is running; wait for it",
                    ));
                }
            }
        }
    }

    pub async fn run<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = while_held(std::slice::from_ref(&self.0), Box::pin(work)).await;
        self.0.release().await;
        outcome.unwrap_or_else(|| {
            Err(Error::unavailable(
                "NATS was out of reach for too long; run this again",
            ))
        })
    }
}
