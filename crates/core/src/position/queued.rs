//! How far a queue's stream has been journaled.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Queued {
    /// When the stream was made. One that is made again counts its messages from 1.
    pub created: Timestamp,
    /// For each subject filter that the source has had, the last sequence journaled under it.
    pub through: BTreeMap<String, u64>,
    /// When the stream stored the newest of those messages.
    pub newest: Timestamp,
}

impl Queued {
    pub fn after(&self, filter: &str) -> u64 {
        self.through.get(filter).copied().unwrap_or(0)
    }

    pub fn has(&self, subject: &str, sequence: u64) -> bool {
        self.through
            .iter()
            .any(|(filter, through)| sequence <= *through && takes(filter, subject))
    }
}

fn takes(filter: &str, subject: &str) -> bool {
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
                .all(|filter| takes(filter, "a.b.c"))
        );
        assert!(
            !["*", "a.*", "a.b", "a.b.c.>", "a.b.c.d", "b.>"]
                .iter()
                .any(|filter| takes(filter, "a.b.c"))
        );
    }
}
