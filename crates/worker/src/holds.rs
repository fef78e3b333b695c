//! Keeps a key's later events back while a call for one of its events may still land.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use handoff_core::hospital::{Hold, ParkedIndex};
use handoff_core::lock;
use handoff_journal::{NoteShard, Result};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

/// Places holds in one lane. A batch that is sent again needs this for each of its events' lanes.
pub(crate) struct Holder {
    pub index: Arc<Mutex<ParkedIndex>>,
    pub store: NoteShard,
    /// How long after its start a call can land.
    pub settle: Duration,
    /// Once this is cancelled, the lane may no longer see new holds.
    pub end: CancellationToken,
}

impl Holder {
    /// Holds the key in memory, and gives the hold to [store](Holder::store) if one is needed.
    /// `event` is the hash of the key of the call's event.
    pub fn place(&self, sequence_key: &str, event: u64, began: Timestamp) -> Option<Hold> {
        let hold = Hold {
            sequence_key: sequence_key.to_owned(),
            event,
            until: began.checked_add(self.settle).unwrap_or(Timestamp::MAX),
        };
        let is_new = lock(&self.index).add_hold(&hold, Timestamp::now());
        is_new.then_some(hold)
    }

    pub async fn store(&self, hold: &Hold) -> Result<()> {
        self.store.put_hold(hold).await
    }
}
