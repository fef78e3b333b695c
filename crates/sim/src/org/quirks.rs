//! How one object departs from the simple picture.

use serde::Deserialize;

use serde_json::Value;

use super::{Fields, Org};
use crate::Result;

/// An object's restrictions and rules. The default has none.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quirks {
    /// It is not selected for Change Data Capture, and raises no events. For `Contact`, updates of
    /// person accounts then leave out their `Person…` and `__pc` fields.
    pub unselected: bool,
    /// Fields that REST does not know, though nearly every object has them.
    pub lacks: Vec<String>,
    /// Fields that cannot be in a `WHERE`.
    pub unfilterable: Vec<String>,
    /// Fields that cannot be in an `ORDER BY`.
    pub unsortable: Vec<String>,
    /// A query must list ids, as on `ContentDocumentLink`.
    pub needs_id_filter: bool,
    /// Calls that it refuses with `INVALID_TYPE_FOR_OPERATION`.
    pub unsupported: Vec<crate::Call>,
    /// A query whose `WHERE` matches more rows gets `QUERY_TIMEOUT`, whatever its `LIMIT`.
    pub timeout_above_rows: Option<usize>,
    /// A query that would return more values, rows times fields, gets `QUERY_TIMEOUT`.
    pub timeout_above_values: Option<usize>,
    /// A query or a retrieve with more formula fields gets `QUERY_TOO_COMPLICATED`.
    pub most_formulas: Option<usize>,
    /// The owner that an assignment rule gives a record at every REST update that does not say
    /// `Sforce-Auto-Assign: FALSE`.
    pub assigns_to: Option<String>,
    /// A duplicate rule that only alerts matches every record, so a REST update needs
    /// `allowSave=true`.
    pub duplicate_alert: bool,
    /// Fields that a REST write may not leave empty.
    pub required: Vec<String>,
    /// A write matches an external id only in its own case.
    pub case_sensitive_keys: bool,
    /// Describe says that the user cannot create, edit or delete its records.
    pub read_only: bool,
    pub trigger: Trigger,
}

/// What a trigger does to each record of a REST write, in the same transaction.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Trigger {
    /// It sets these values, over any that were written.
    pub sets: Fields,
    /// It adds one to this field.
    pub counts_in: Option<String>,
    /// It fails if any field is given this value, and so fails the call's other records too.
    pub fails_on: Option<Value>,
}

impl Org {
    /// Changes an object's quirks: `sim.quirks("Case", |it| it.duplicate_alert = true)`.
    pub fn quirks(&self, entity: &str, change: impl FnOnce(&mut Quirks)) -> Result<()> {
        self.write(|state| {
            state
                .object(entity)
                .map(|object| change(&mut object.quirks))
        })
    }
}
