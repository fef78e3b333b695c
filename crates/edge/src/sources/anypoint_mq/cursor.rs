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
    /// The identities of journaled messages that may still be in the queue, with when each was
    /// journaled. Such a message can come again long after NATS has forgotten its event key. That key
    /// would not do here: under the setting `id`, a later message can have the same.
    unacked: BTreeMap<String, Timestamp>,
    /// The time to live of the latest message.
    pub time_to_live: Option<Duration>,
}

impl SourceCursor for MqCursor {
    const KEY: &'static str = "anypointMq";
}

impl MqCursor {
    /// For an event that was found in the journal, which does not say what its message's identity is.
    pub fn note_event(&mut self, event_key: &str) {
        self.unacked.insert(event_key.to_owned(), Timestamp::now());
    }

    /// False if the message has been journaled before.
    pub fn note_message(&mut self, identity: &str, event_key: &str) -> bool {
        let as_event = self.unacked.remove(event_key);
        let as_message = self.unacked.insert(identity.to_owned(), Timestamp::now());
        as_event.or(as_message).is_none()
    }

    /// Forgets these messages, and those that are too old to come again.
    pub fn note_acked(&mut self, identities: &[String]) {
        let mut times = Vec::from_iter(self.unacked.values().copied());
        times.sort_unstable();
        let first_kept = times.iter().rev().nth(MOST_UNACKED).copied();
        let oldest = first_kept.max(Some(before(Timestamp::now(), LONGEST_LIFE)));
        self.unacked
            .retain(|key, journaled| Some(*journaled) >= oldest && !identities.contains(key));
    }

    /// Messages that were published before this time have expired by now.
    pub fn expired_before(&self, now: Timestamp) -> Timestamp {
        let life = self.time_to_live.and_then(|life| life.try_into().ok());
        before(now, life.unwrap_or(LONGEST_LIFE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_message_is_a_repeat() {
        let mut cursor = MqCursor::default();
        cursor.note_event("order 7");
        assert!(!cursor.note_message("first", "order 7"));
        assert!(!cursor.note_message("first", "order 7"));
        assert!(cursor.note_message("second", "order 7"));
    }
}
