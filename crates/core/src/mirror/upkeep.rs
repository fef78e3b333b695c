//! What the worker that looks after a mirror remembers, and what it has under way.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Progress, Report};

/// Only the owner of shard 0 writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Upkeep {
    /// Each table as it was last seen, by `source/object`. `None` until the first look.
    pub tables: Option<BTreeMap<String, TableShape>>,
    pub refills: Vec<Refill>,
    /// The object from whose table excluded fields are being cleared.
    pub clearing: Option<String>,
    /// For each source, its [`sweep_mark`](crate::position::Reconciles::sweep_mark) when extra rows
    /// were last looked for.
    pub swept: BTreeMap<String, String>,
    /// When the mirror last compared all of its values with the org.
    pub verified_at: Option<Timestamp>,
    pub verifying: Option<Progress>,
    /// What the mirror last found by itself.
    pub report: Option<Report>,
    /// Why tables cannot be looked after.
    pub problems: Vec<String>,
    /// Why the last try at verifying failed.
    pub cannot_verify: Option<String>,
}

/// Enough about a table to tell that it has lost values, or never had them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TableShape {
    /// Changes when the table is truncated, rewritten or made again.
    pub storage: String,
    pub has_rows: bool,
    /// By field, the number of its column. A column that is made again has another.
    pub columns: BTreeMap<String, i16>,
    /// The highest number of any column.
    pub last_column: i16,
    /// The columns of excluded fields that have been emptied.
    pub cleared: BTreeSet<String>,
}

/// A read of all of an object's records for the mirror, until its rows have been delivered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refill {
    pub source: String,
    pub object: String,

    /// Such as `the column of Score__c is new`.
    pub cause: String,
    /// How many records have been read.
    pub read: u64,
    /// About how many there are, if the org says.
    pub total: Option<u64>,
    /// Once all are read, the journal sequence that the route must reach.
    pub through: Option<u64>,
}

impl Upkeep {
    /// Makes [`Self::has_swept`] false, whatever the source's mark is.
    pub fn owe_sweep(&mut self, source: &str) {
        self.swept.insert(source.to_owned(), "owed".to_owned());
    }

    /// Whether extra rows have been looked for since the source got this mark.
    pub fn has_swept(&self, source: &str, mark: &str) -> bool {
        self.swept.get(source).map_or("", String::as_str) == mark
    }
}

impl TableShape {
    /// Why a table that was like `earlier` has to be filled again, if it has to.
    pub fn needs_refill_since(&self, earlier: &Self) -> Option<String> {
        if self.storage != earlier.storage {
            return Some("its table was truncated, dropped or rewritten".to_owned());
        }
        if earlier.has_rows && !self.has_rows {
            return Some("its table has become empty".to_owned());
        }
        let mut new = self
            .columns
            .iter()
            .filter(|(field, number)| earlier.columns.get(*field) != Some(number));
        let (first, _) = new.next()?;
        Some(match new.count() {
            0 => format!("the column of {first} is new"),
            more => format!("the columns of {first} and {more} more are new"),
        })
    }
}
