//! Noticing a server that is connected, and yet stores nothing.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use handoff_core::lock;
use tokio::time::Instant;

use super::connection::{Connection, STORE_FAILED};
use crate::{Error, Full, Outage, Result};

/// Whoever has a write to make tries again sooner than this, so an older failure is over.
const REMEMBERED: Duration = Duration::from_secs(12);

/// Writes to one of the stores keep failing, through a fault of the server's.
#[derive(Clone, Debug)]
pub struct WriteFailure {
    pub cause: String,
    /// The server refuses because of its own limit. Otherwise its disk may be at fault: after an
    /// error from that, it neither stores nor answers until it is restarted.
    pub is_over_limit: bool,
}

/// By store, the failures since its last successful write.
#[derive(Clone, Default)]
pub(super) struct WriteFailures(Arc<Mutex<HashMap<String, Streak>>>);

struct Streak {
    failure: WriteFailure,
    is_repeated: bool,
    at: Instant,
    epoch: u64,
}

impl Streak {
    fn is_current(&self, epoch: u64) -> bool {
        self.epoch == epoch && self.at.elapsed() < REMEMBERED
    }
}

impl Connection {
    /// `None` unless some store's last writes have failed, on a connection that is still up.
    pub fn write_failure(&self) -> Option<WriteFailure> {
        self.check_connected().ok()?;
        let streaks = lock(&self.write_failures.0);
        let lasting = |streak: &&Streak| streak.is_repeated && streak.is_current(self.epoch());
        let failures = streaks.values().filter(lasting).map(|it| &it.failure);
        failures.min_by_key(|failure| &failure.cause).cloned()
    }

    /// `epoch` is the connection's when the write was sent.
    pub(super) fn note_write<T>(&self, store: &str, epoch: u64, outcome: &Result<T>) {
        let mut streaks = lock(&self.write_failures.0);
        let Err(error) = outcome else {
            streaks.remove(store);
            return;
        };
        let is_over_limit = matches!(error, Error::Full(Full::Server));
        let is_unanswered = matches!(error, Error::Unavailable(Outage::NoReply { .. }));
        if is_over_limit || is_unanswered || error.code() == Some(STORE_FAILED) {
            let streak = Streak {
                failure: WriteFailure {
                    cause: error.to_string(),
                    is_over_limit,
                },
                is_repeated: streaks.get(store).is_some_and(|it| it.is_current(epoch)),
                at: Instant::now(),
                epoch,
            };
            streaks.insert(store.to_owned(), streak);
        }
    }
}
