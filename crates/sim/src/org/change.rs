//! A change to records, as it is asked for and as the history remembers it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Fields;

/// What a change does to its records.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Undelete,
    /// Removes a record from the Recycle Bin, which raises no event.
    Purge,
}

/// Which event a change raises.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Announcement {
    #[default]
    Full,
    /// Updated long text arrives as a unified diff.
    Diff,
    /// A `GAP_` event, with no values.
    Gap,
    /// No event at all.
    Silent,
}

/// A change to commit: start with an operation, such as [`Change::update`], and add options.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    pub(crate) operation: Operation,
    #[serde(default)]
    pub(crate) entity: String,
    #[serde(default)]
    pub(crate) ids: Vec<String>,
    #[serde(default)]
    pub(crate) fields: Value,
    #[serde(default)]
    pub(crate) event: Announcement,
    pub(crate) at: Option<Timestamp>,
    pub(crate) stamp: Option<Timestamp>,
    #[serde(default)]
    pub(crate) origin: String,
    /// Replaces the random key of its transaction, so that an org can be rebuilt with equal events.
    pub(crate) transaction_key: Option<String>,
}

impl Change {
    pub fn create(entity: &str, fields: Value) -> Self {
        Self {
            entity: entity.into(),
            ids: Vec::new(),
            fields,
            ..Self::of(Operation::Create, "")
        }
    }

    /// A null clears its field.
    pub fn update(id: &str, fields: Value) -> Self {
        Self {
            fields,
            ..Self::of(Operation::Update, id)
        }
    }

    pub fn delete(id: &str) -> Self {
        Self::of(Operation::Delete, id)
    }

    pub fn undelete(id: &str) -> Self {
        Self::of(Operation::Undelete, id)
    }

    pub fn purge(id: &str) -> Self {
        Self::of(Operation::Purge, id)
    }

    /// Makes the same update or delete to one more record, in one merged event.
    pub fn and(mut self, id: &str) -> Self {
        self.ids.push(id.into());
        self
    }

    pub fn diff(self) -> Self {
        Self {
            event: Announcement::Diff,
            ..self
        }
    }

    pub fn gap(self) -> Self {
        Self {
            event: Announcement::Gap,
            ..self
        }
    }

    pub fn silent(self) -> Self {
        Self {
            event: Announcement::Silent,
            ..self
        }
    }

    /// Sets the commit time, and with it SystemModstamp.
    pub fn at(self, time: Timestamp) -> Self {
        Self {
            at: Some(time),
            ..self
        }
    }

    /// Sets SystemModstamp alone, as a slow transaction does.
    pub fn stamped(self, time: Timestamp) -> Self {
        Self {
            stamp: Some(time),
            ..self
        }
    }

    pub fn origin(self, origin: &str) -> Self {
        Self {
            origin: origin.into(),
            ..self
        }
    }

    fn of(operation: Operation, id: &str) -> Self {
        Self {
            operation,
            entity: String::new(),
            ids: vec![id.into()],
            fields: Value::Null,
            event: Announcement::Full,
            at: None,
            stamp: None,
            origin: String::new(),
            transaction_key: None,
        }
    }
}

/// One change to one record.
#[derive(Debug, Clone, Serialize)]
pub struct HistoryEntry {
    pub entity: String,
    pub record_id: String,
    pub operation: Operation,
    /// What an update changed, with null for cleared; every populated field of a create or an
    /// undelete.
    pub fields: Fields,
    pub event: Announcement,
    pub transaction_key: String,
    pub sequence_number: i64,
    pub committed_at: Timestamp,
    pub origin: String,
    /// In base64, if there was an event.
    pub replay_id: Option<String>,
}
