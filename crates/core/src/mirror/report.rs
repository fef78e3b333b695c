//! What comes of comparing a mirror with the org. It names records and columns, and holds no value.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::text::count;

/// For each object, a report lists this many rows of each kind. It counts them all.
const ROWS_LISTED: u64 = 1000;
/// For each object, the copy in NATS lists this many.
const ROWS_STORED: usize = 10;

/// The result of one verification.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub route: String,
    /// When it ended.
    #[serde(with = "crate::time")]
    pub at: Timestamp,
    /// Whether it tried to mend what it found.
    pub fix: bool,
    /// Why the mirror could not catch up with the org, if it could not. Some differences may then
    /// be changes that are still on their way.
    pub behind: Option<String>,
    pub objects: Vec<ObjectReport>,
}

/// How one object's table compares with the org.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectReport {
    pub object: String,
    /// How many of the org's records were read. One that changes meanwhile may count twice.
    pub compared: u64,
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    /// For each column that differs, in how many rows.
    pub columns: BTreeMap<String, u64>,
    /// The first rows that were found.
    pub rows: Vec<Difference>,
    /// How many rows still differed at the end. Without mending, that is all that were found.
    pub remaining: u64,
    /// Extra rows that stay until an operator agrees, because so many look like lost access.
    pub withheld: u64,
    /// Why the object could not be compared to its end.
    pub error: Option<String>,
}

/// A row that is not as the org has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    pub id: String,
    pub kind: DifferenceKind,
    /// Those that differ. A `different` row has none if the table cannot hold the record's values.
    pub columns: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DifferenceKind {
    /// The org has the record, and the table lacks it or flags it as deleted.
    Missing,
    /// The table has the row, and the org does not return it.
    Extra,
    Different,
}

/// How far a verification has got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub object: String,
    pub step: Step,
    /// How many of the object's records have been read.
    pub compared: u64,
    /// About how many there are, if the org says.
    pub total: Option<u64>,
}

/// What a verification is doing now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    #[default]
    Comparing,
    FindingExtraRows,
    WaitingForDelivery,
    WaitingForApiCalls,
    Mending,
}

impl Report {
    /// Whether every table was equal to the org at the end.
    pub fn is_equal(&self) -> bool {
        let is_equal = |object: &ObjectReport| object.remaining == 0 && object.error.is_none();
        self.objects.iter().all(is_equal)
    }

    pub fn found(&self) -> u64 {
        self.objects.iter().map(ObjectReport::found).sum()
    }

    pub fn remaining(&self) -> u64 {
        self.objects.iter().map(|object| object.remaining).sum()
    }

    /// A copy that is small enough to store.
    pub fn abridged(&self) -> Self {
        let mut copy = self.clone();
        for object in &mut copy.objects {
            object.rows.truncate(ROWS_STORED);
        }
        copy
    }
}

impl ObjectReport {
    pub fn found(&self) -> u64 {
        self.missing + self.extra + self.different
    }

    pub fn add(&mut self, difference: Difference) {
        let of_its_kind = match difference.kind {
            DifferenceKind::Missing => &mut self.missing,
            DifferenceKind::Extra => &mut self.extra,
            DifferenceKind::Different => &mut self.different,
        };
        *of_its_kind += 1;
        for column in &difference.columns {
            *self.columns.entry(column.clone()).or_default() += 1;
        }
        if *of_its_kind <= ROWS_LISTED {
            self.rows.push(difference);
        }
    }
}

impl Display for DifferenceKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl Display for Step {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Comparing => "comparing",
            Self::FindingExtraRows => "looking for extra rows",
            Self::WaitingForDelivery => "waiting for changes that are on their way",
            Self::WaitingForApiCalls => "waiting for API calls (salesforce.api_share)",
            Self::Mending => "mending",
        })
    }
}

impl Display for Progress {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let read = match self.total {
            Some(total) => format!("{} of about {}", self.compared, count(total, "record")),
            None => count(self.compared, "record"),
        };
        write!(formatter, "{}, {read} read, {}", self.object, self.step)
    }
}
