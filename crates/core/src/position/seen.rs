//! What a poll remembers of one row.

use serde::{Deserialize, Serialize};

/// A polled row's last known state. It holds hashes and no values, and is stored as a list of
/// three to keep positions small.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct SeenRow {
    /// The hash of what identifies the row.
    pub row: String,
    /// The hash of its values. Empty for a row that is not remembered.
    pub state: String,
    /// The revision of the row's entry in the state bucket that this was read from or replaces.
    pub revision: u64,
}

type Stored = (String, String, u64);

impl From<Stored> for SeenRow {
    fn from((row, state, revision): Stored) -> Self {
        Self {
            row,
            state,
            revision,
        }
    }
}

impl From<SeenRow> for Stored {
    fn from(seen: SeenRow) -> Self {
        (seen.row, seen.state, seen.revision)
    }
}
