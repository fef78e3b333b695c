//! How far a queue's stream has been journaled.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::SourceCursor;

/// The cursor of a `queue` source. The journal crate moves the NATS consumer to match it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueueCursor {
    /// When the stream was made. One that is made again counts its messages from 1.
    pub created: Timestamp,
    /// For each subject filter that the source has had, the last sequence journaled under it.
    pub through: BTreeMap<String, u64>,
    /// When the stream stored the newest of those messages.
    pub newest: Timestamp,
}

impl SourceCursor for QueueCursor {
    const KEY: &'static str = "queue";
}

impl QueueCursor {
    /// The stream sequence after which reading goes on, under this subject filter.
    pub fn after(&self, filter: &str) -> u64 {
        self.through.get(filter).copied().unwrap_or(0)
    }

    /// Whether this message is journaled, under any filter that the source has had.
    pub fn has(&self, subject: &str, sequence: u64) -> bool {
        self.through
            .iter()
            .any(|(filter, through)| sequence <= *through && filter_matches(filter, subject))
    }
}

/// Whether a NATS subject filter, which may have wildcards, matches the subject.
fn filter_matches(filter: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    for wanted in filter.split('.') {
        match tokens.next() {
            Some(_) if wanted == ">" => return true,
            Some(token) if wanted == "*" || wanted == token => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_takes_what_the_server_would() {
        assert!(
            [">", "a.>", "a.*.c", "a.b.c"]
                .iter()
                .all(|filter| filter_matches(filter, "a.b.c"))
        );
        assert!(
            !["*", "a.*", "a.b", "a.b.c.>", "a.b.c.d", "b.>"]
                .iter()
                .any(|filter| filter_matches(filter, "a.b.c"))
        );
    }
}
