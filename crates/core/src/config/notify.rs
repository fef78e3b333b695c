//! The `notify` section.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::positive;
use super::{Period, Setting};

/// A webhook that is told about new cases, outages and lost positions.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Notify {
    /// A webhook that takes a POST.
    pub url: Setting,
    #[serde(default)]
    #[schemars(with = "Option<NotifyFormat>")]
    pub format: NotifyFormat,
    #[serde(default)]
    pub headers: BTreeMap<String, Setting>,
    pub ca_file: Option<Setting>,
    /// Each program sends at most one message in this time.
    #[serde(default = "every", deserialize_with = "positive")]
    #[schemars(with = "Option<Period>")]
    pub every: Period,
}

/// The body that the webhook gets.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NotifyFormat {
    /// `{"text": ...}`, which most chat services take.
    #[default]
    Slack,
    /// The text, with the installation's `name` and each notification's details.
    Json,
}

fn every() -> Period {
    Period::seconds(60)
}
