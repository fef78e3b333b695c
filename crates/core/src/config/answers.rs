//! What a route does with its target's answers: `remember` and `writeback`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ApiName, Expression, Located, Name, Period};

/// Values to keep from the target's response, such as the id that it gave the record.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remember {
    /// A jq expression over the target's response for each value to keep. Later events of the
    /// record read the values as `$remembered`.
    #[serde(default)]
    pub values: BTreeMap<String, Expression>,
    /// For each name, the Salesforce field that has its value when nothing is remembered yet.
    /// Correcting the field links the record anew.
    #[serde(default)]
    pub seed: BTreeMap<String, ApiName>,
    /// The record whose remembered values are `$parent`. By default it is the record that the
    /// sequence key names, on this route.
    pub parent: Option<Parent>,
    /// HTTP statuses, such as 404, which mean that the target has lost the record. It is then
    /// created again.
    #[serde(default)]
    pub forget_on: Vec<u16>,
    /// How long a deleted record's values are kept. The default is 30d more than `journal.retention`.
    pub keep_deleted: Option<Period>,
}

/// A parent record that another route delivers.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Parent {
    /// The field that names the parent record.
    pub field: ApiName,
    /// The route that delivers the parent. An event waits until it has.
    pub route: Located<Name>,
}

/// Fields to write to the Salesforce record after a delivery.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Writeback {
    /// The object to write to. The default is the event's entity.
    pub object: Option<ApiName>,
    /// Fields to write after a success, each a jq expression over the target's response.
    #[serde(default)]
    pub on_success: BTreeMap<ApiName, Expression>,
    /// Fields to write after a failure, each a jq expression over `{error, response, case}`.
    #[serde(default)]
    pub on_failure: BTreeMap<ApiName, Expression>,
    /// Run the org's assignment rules, which can give the record another owner.
    #[serde(default)]
    pub assignment_rules: bool,
    /// Let a duplicate rule that only alerts refuse the write. One that blocks always does.
    #[serde(default)]
    pub duplicate_alerts: bool,
}

impl Writeback {
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.on_success
            .keys()
            .chain(self.on_failure.keys())
            .map(|name| &**name)
    }
}
