//! An entry of the `routes` section.

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{positive, yes};
use super::{Located, Name, Period, Start, Target};
use crate::hospital::{Policy, Rules};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// The sources whose events it delivers.
    pub from: Vec<Located<Name>>,
    pub to: Target,
    /// Where a route that is added to an existing journal begins.
    start: Option<Start>,
    on_failure: Option<Policy>,
    #[serde(default)]
    #[schemars(with = "Option<Retry>")]
    retry: Retry,
    /// HTTP statuses to treat as retryable.
    #[serde(default)]
    pub retry_on: Vec<u16>,
    /// HTTP statuses to treat as success.
    #[serde(default)]
    pub success_on: Vec<u16>,
    #[serde(default = "yes")]
    pub enabled: bool,
}

impl Route {
    pub fn start(&self) -> Start {
        self.start.unwrap_or_default()
    }

    pub fn rules(&self) -> Rules {
        Rules { policy: self.on_failure.unwrap_or(Policy::Block), retry: self.retry }
    }

    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.from.iter().map(|source| &*source.value)
    }
}

/// The schedule of a case with a retryable error.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// How long to keep trying. Outages do not count.
    #[serde(rename = "for")]
    pub budget: Period,
    #[serde(deserialize_with = "positive")]
    pub first: Period,
    #[serde(deserialize_with = "positive")]
    pub max: Period,
}

impl Default for Retry {
    fn default() -> Self {
        Self { budget: Period::seconds(24 * 3600), first: Period::seconds(5), max: Period::seconds(15 * 60) }
    }
}
