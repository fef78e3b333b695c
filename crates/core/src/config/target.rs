//! A route's `to`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::positive;
use super::{Period, Setting};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    Http(Box<Http>),
    /// One line of JSON for each event.
    Stdout(Stdout),
}

impl Target {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Http(_) => "http",
            Self::Stdout(_) => "stdout",
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stdout {}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Http {
    pub url: Setting,
    #[serde(default)]
    pub headers: BTreeMap<String, Setting>,
    #[serde(default = "timeout", deserialize_with = "positive")]
    #[schemars(with = "Option<Period>")]
    pub timeout: Period,
    /// Trust this authority as well as the system's.
    pub ca_file: Option<Setting>,
}

fn timeout() -> Period {
    Period::seconds(30)
}
