//! What an Anypoint MQ source remembers. The queue itself knows which messages are still to come.

use std::collections::BTreeMap;
use std::time::Duration;

use handoff_core::position::{SourceCursor, before};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// No queue keeps a message for longer.
const LONGEST_LIFE: SignedDuration = SignedDuration::from_hours(14 * 24);
/// Keeps the position small. Each crash leaves the keys of one batch at most.
const MOST_UNACKED: usize = 500;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MqCursor {
    /// The event keys of journaled messages that may still be in the queue, with when each was
    /// journaled. Such a message can come again long after NATS has forgotten its key.
    unacked: BTreeMap<String, Timestamp>,
    /// The time to live of the latest message.
    pub time_to_live: Option<Duration>,
}

impl SourceCursor for MqCursor {
    const KEY: &'static str = "anypointMq";
}

impl MqCursor {
    /// False if the event had been noted before.
    pub fn note_journaled(&mut self, event_key: &str) -> bool {
        let earlier = self.unacked.insert(event_key.to_owned(), Timestamp::now());
        earlier.is_none()
    }

    /// Forgets these events, and those whose messages are too old to come again.
    pub fn note_acked(&mut self, event_keys: &[String]) {
        let mut times = Vec::from_iter(self.unacked.values().copied());
        times.sort_unstable();
        let first_kept = times.iter().rev().nth(MOST_UNACKED).copied();
        let oldest = first_kept.max(Some(before(Timestamp::now(), LONGEST_LIFE)));
        self.unacked
            .retain(|key, journaled| Some(*journaled) >= oldest && !event_keys.contains(key));
    }

    /// Messages that were published before this time have expired by now.
    pub fn expired_before(&self, now: Timestamp) -> Timestamp {
        let life = self.time_to_live.and_then(|life| life.try_into().ok());
        before(now, life.unwrap_or(LONGEST_LIFE))
    }
}
