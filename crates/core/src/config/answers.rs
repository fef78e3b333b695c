//! What a route does with its target's answers: `remember` and `writeback`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ApiName, Expression, Located, Name};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remember {
    /// What to keep of the answer, by name. jq reads them as `$remembered`.
    #[serde(default)]
    pub values: BTreeMap<String, Expression>,
    /// For each name, the Salesforce field that has its value when nothing is remembered yet.
    #[serde(default)]
    pub seed: BTreeMap<String, ApiName>,
    /// Whose values `$parent` is. Left out, they are this route's for the record that the sequence key names.
    pub parent: Option<Parent>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Parent {
    /// The field that names the parent record.
    pub field: ApiName,
    /// The route that delivers the parent. An event waits until it has.
    pub route: Located<Name>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Writeback {
    /// Left out, the event's entity.
    pub object: Option<ApiName>,
    /// Fields to write, each from jq over the target's answer.
    #[serde(default)]
    pub on_success: BTreeMap<ApiName, Expression>,
    /// Fields to write, each from jq over the failure.
    #[serde(default)]
    pub on_failure: BTreeMap<ApiName, Expression>,
}

impl Writeback {
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.on_success
            .keys()
            .chain(self.on_failure.keys())
            .map(|name| &**name)
    }
}
