//! An entry of the `routes` section.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{positive, yes};
use super::{Expression, Located, Name, Period, Remember, Start, Target, Writeback};
use crate::hospital::{Policy, Rules};
use crate::{Envelope, Incomplete};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// The sources whose events it delivers.
    pub from: Vec<Located<Name>>,
    /// Only these entities' events. Left out, all.
    #[serde(default)]
    pub entities: Vec<String>,
    #[serde(default)]
    #[schemars(with = "Option<Record>")]
    pub record: Record,
    /// Only the events for which this holds.
    pub when: Option<Expression>,
    /// For each lookup that the route uses, its key. jq reads the answers as `$lookups`.
    #[serde(default)]
    pub lookups: BTreeMap<Name, Expression>,
    /// What to send. Left out, the envelope.
    pub transform: Option<Expression>,
    pub to: Target,
    pub remember: Option<Remember>,
    pub writeback: Option<Writeback>,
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
    pub fn is_mirror(&self) -> bool {
        matches!(&self.to, Target::Postgres(postgres) if postgres.sql.is_none())
    }

    pub fn start(&self) -> Start {
        self.start.unwrap_or(if self.is_mirror() {
            Start::Backfill
        } else {
            Start::Latest
        })
    }

    pub fn rules(&self) -> Rules {
        let default = if self.is_mirror() {
            Policy::Collapse
        } else {
            Policy::Block
        };
        Rules {
            policy: self.on_failure.unwrap_or(default),
            retry: self.retry,
        }
    }

    pub fn takes(&self, entity: &str) -> bool {
        self.entities.is_empty()
            || self
                .entities
                .iter()
                .any(|listed| listed.eq_ignore_ascii_case(entity))
    }

    /// What can be told without jq or Salesforce. An unreadable event might have been of any entity.
    pub fn concerns(&self, envelope: &Envelope) -> bool {
        envelope.incomplete == Some(Incomplete::Undecodable) || self.takes(&envelope.entity)
    }

    pub fn reads_answers(&self) -> bool {
        self.remember.is_some() || self.writeback.is_some()
    }

    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.from.iter().map(|source| &*source.value)
    }
}

/// What an event's `fields` are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Record {
    /// What the event carries.
    #[default]
    Changes,
    /// The whole record, read at delivery.
    Current,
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
        Self {
            budget: Period::seconds(24 * 3600),
            first: Period::seconds(5),
            max: Period::seconds(15 * 60),
        }
    }
}
