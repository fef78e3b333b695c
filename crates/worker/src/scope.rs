//! The variables that a route's jq expressions can read.

use serde::Deserialize;
use serde_json::Value;

/// The variables of every expression whose input is the envelope, in the order in which the
/// pipeline learns them.
pub const VARIABLES: [&str; 3] = ["remembered", "parent", "lookups"];

/// The values of `$remembered`, `$parent` and `$lookups` for one event.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scope {
    pub remembered: Value,
    pub parent: Value,
    pub lookups: Value,
}

impl Scope {
    /// The values, in the order in which expressions take them.
    pub fn variables(&self) -> [&Value; 3] {
        [&self.remembered, &self.parent, &self.lookups]
    }
}

/// As in jq, every value is true but null and false.
pub fn is_truthy(value: &Value) -> bool {
    !matches!(value, Value::Null | Value::Bool(false))
}
