//! The `queue` key: JSON messages from a JetStream stream.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::values::deserialize_from_str;
use crate::config::{Located, Name};

const LONGEST_SUBJECT: usize = 255;

/// A JetStream stream of JSON messages.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    /// A JetStream stream on the journal's server. Handoff does not make it.
    pub stream: Located<Name>,
    /// Take only the messages with this subject, which may have wildcards.
    pub subject: Option<Subject>,
}

/// A NATS subject, such as `jobs.invoices.>`.
#[derive(Clone, Debug, JsonSchema)]
pub struct Subject(String);

deserialize_from_str!(Subject);

impl Subject {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Subject {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_literal = |token: &str| {
            !token.is_empty() && !token.contains(|c: char| c <= ' ' || matches!(c, '*' | '>'))
        };
        let before_tail = text.strip_suffix(".>").unwrap_or(text);
        let mut tokens = before_tail.split('.');
        let is_valid = text == ">" || tokens.all(|token| token == "*" || is_literal(token));
        if !is_valid || text.len() > LONGEST_SUBJECT {
            return Err(format!(
                "{text:?} is not a NATS subject, such as jobs.invoices or jobs.*.new or jobs.>"
            ));
        }
        Ok(Self(text.to_owned()))
    }
}
