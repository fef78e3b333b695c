//! Reading records without holding live events up.
//!
//! A row must never be journaled on top of a later change. So the source's other readers wait while
//! a query runs, but only for a few seconds. After that they go on, and the records that they journal
//! are noted. Those records' rows lose their values, and workers read them again at delivery.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use handoff_core::timing::scaled;
use handoff_core::{Envelope, lock};
use tokio::task::JoinSet;
use tokio::time::timeout;

/// A reconcile and a follow-up can each take this long before live events have their turn.
const LONGEST_HOLD: Duration = Duration::from_secs(2);
/// Beyond this many, every record is taken to have been journaled.
const MOST_NOTED: usize = 200_000;

/// The slow reads of one source.
#[derive(Default)]
pub struct SlowReads(Mutex<Vec<Weak<Overtakers>>>);

/// The records that were journaled while one read ran.
#[derive(Default)]
pub struct Overtakers(Mutex<HashSet<String>>);

/// A read that goes on between its reader's turns. Dropping it ends the read.
pub struct SlowRead<T> {
    task: JoinSet<T>,
    outcome: Option<T>,
    overtakers: Arc<Overtakers>,
}

impl SlowReads {
    /// Starts a read, and gives it the time for which other readers may be held up.
    pub async fn start<T: Send + 'static>(
        &self,
        read: impl Future<Output = T> + Send + 'static,
    ) -> SlowRead<T> {
        let mut task = JoinSet::new();
        task.spawn(read);
        let mut read = SlowRead {
            task,
            outcome: None,
            overtakers: Arc::default(),
        };
        if timeout(scaled(LONGEST_HOLD), read.ended()).await.is_err() {
            lock(&self.0).push(Arc::downgrade(&read.overtakers));
        }
        read
    }

    /// Must hear of every envelope that the source journals.
    pub fn note(&self, envelope: &Envelope) {
        lock(&self.0).retain(|read| {
            let Some(overtakers) = read.upgrade() else {
                return false;
            };
            let mut ids = lock(&overtakers.0);
            if ids.len() < MOST_NOTED {
                ids.extend(envelope.record_id.clone());
            }
            true
        });
    }
}

impl<T: 'static> SlowRead<T> {
    /// It is safe to cancel.
    pub async fn ended(&mut self) {
        match self.task.join_next().await {
            Some(Ok(outcome)) => self.outcome = Some(outcome),
            Some(Err(crash)) if crash.is_panic() => std::panic::resume_unwind(crash.into_panic()),
            _ => {}
        }
    }

    /// What was read, once the read has ended.
    pub fn take(&mut self) -> Option<(T, Overtakers)> {
        let outcome = self.outcome.take()?;
        let ids = std::mem::take(&mut *lock(&self.overtakers.0));
        Some((outcome, Overtakers(ids.into())))
    }
}

impl Overtakers {
    /// Drops a row's values if they may be older than what the journal has.
    pub fn guard(&self, mut row: Envelope) -> Envelope {
        let ids = lock(&self.0);
        if ids.len() >= MOST_NOTED || row.record_id.as_ref().is_some_and(|id| ids.contains(id)) {
            row.become_refetch(row.event_key.clone());
        }
        row
    }
}
