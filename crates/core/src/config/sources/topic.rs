//! The `topic` key: change events or platform events from Salesforce's Pub/Sub API.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;

use crate::config::ApiName;
use crate::config::values::deserialize_from_str;

/// A Pub/Sub topic, such as `/data/AccountChangeEvent` or `/event/Order_Shipped__e`.
#[derive(Clone, Debug, PartialEq, JsonSchema)]
pub struct Topic(String);

deserialize_from_str!(Topic);

impl Topic {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The object of a change event topic that carries only one.
    pub fn object(&self) -> Option<String> {
        let name = self.0.strip_prefix("/data/")?.strip_suffix("ChangeEvent")?;
        let is_custom = name.ends_with("__");
        let suffix = if is_custom { "c" } else { "" };
        Some(format!("{name}{suffix}"))
    }

    /// Whether it is a custom channel, which can enrich its events with more fields.
    pub fn is_channel(&self) -> bool {
        self.0.ends_with("__chn")
    }

    /// The name of a platform event, or of a channel of them.
    pub fn event(&self) -> Option<&str> {
        self.0.strip_prefix("/event/")
    }
}

impl FromStr for Topic {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.strip_prefix("/data/").or(text.strip_prefix("/event/"));
        match name.map(ApiName::from_str) {
            Some(Ok(_)) => Ok(Self(text.to_owned())),
            _ => Err(format!(
                "{text:?} is not a topic, such as /data/AccountChangeEvent or /event/Order_Shipped__e"
            )),
        }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
