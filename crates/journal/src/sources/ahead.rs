//! Events that the journal holds beyond their source's position.
//!
//! An edge that dies between an event and its position leaves some. The source then sends them
//! again, perhaps long after the server has forgotten their ids.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::nats::Stream;

/// The keys of such events. They are stored with each position until the source has passed them.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct EventsAhead(pub BTreeSet<String>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Keyed {
    event_key: String,
}

impl EventsAhead {
    /// Adds the events that match `filter` and follow the position at this sequence.
    pub async fn find(&mut self, journal: &Stream, filter: &str, mut after: u64) -> Result<()> {
        while let Some(message) = journal.first_after(after, filter).await? {
            after = message.sequence;
            // Whatever else somebody has put there, the source will not send it again.
            if let Ok(Keyed { event_key }) = serde_json::from_slice(&message.payload) {
                self.0.insert(event_key);
            }
        }
        Ok(())
    }

    /// Whether this event from the source is in the journal already.
    pub fn take(&mut self, event_key: &str) -> bool {
        let is_ahead = self.0.remove(event_key);
        // A source resumes with those events, so after any other, the rest will never come.
        if !is_ahead {
            self.0.clear();
        }
        is_ahead
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
