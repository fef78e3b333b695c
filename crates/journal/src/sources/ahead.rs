//! Events that the journal holds beyond their source's position.
//!
//! An edge that dies between an event and its position leaves some. The source then sends them
//! again, perhaps long after the server has forgotten their ids.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::nats::Stream;

/// A source resumes with such events, but one with partitions may send others first. Those that have
/// not come after this long never will.
const MAY_FOLLOW_FOR: Duration = Duration::from_mins(10);

/// The keys of such events. They are stored with each position until the source has passed them.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct EventsAhead {
    pub keys: BTreeSet<String>,
    /// When the source first sent an event that is none of them.
    #[serde(skip)]
    overtaken_at: Option<Instant>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Keyed {
    event_key: String,
}

/// The keys of the events that match `filter`, and lie between the ends of `span`.
pub(super) async fn keys_within(
    journal: &Stream,
    filter: &str,
    mut span: Range<u64>,
) -> Result<Vec<String>> {
    let mut keys = Vec::new();
    while let Some(message) = journal.first_after(span.start, filter).await?
        && message.sequence < span.end
    {
        span.start = message.sequence;
        // Whatever else somebody has put there, the source will not send it again.
        if let Ok(Keyed { event_key }) = serde_json::from_slice(&message.payload) {
            keys.push(event_key);
        }
    }
    Ok(keys)
}

impl EventsAhead {
    /// Whether this event from the source is in the journal already.
    pub fn take(&mut self, event_key: &str) -> bool {
        let is_ahead = self.keys.remove(event_key);
        if !is_ahead
            && !self.keys.is_empty()
            && self.overtaken_at.get_or_insert_with(Instant::now).elapsed() > MAY_FOLLOW_FOR
        {
            self.keys.clear();
        }
        is_ahead
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_known_though_another_partitions_comes_first() {
        let mut ahead: EventsAhead = serde_json::from_str(r#"["a","b"]"#).unwrap();
        let known = ["other", "b", "b"].map(|key| ahead.take(key));
        assert_eq!(known, [false, true, false]);
        assert_eq!(serde_json::to_string(&ahead).unwrap(), r#"["a"]"#);
    }
}
