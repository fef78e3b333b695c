//! A route's `to`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Http, KafkaTarget, Located, Nats, Postgres, SalesforceTarget, Setting};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    Http(Box<Http>),
    Kafka(Box<KafkaTarget>),
    Nats(Box<NatsTarget>),
    /// A mirror of the records, or a statement for each event.
    Postgres(Box<Postgres>),
    Salesforce(Box<Located<SalesforceTarget>>),
    /// One line of JSON for each event.
    Stdout(Stdout),
}

impl Target {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Http(_) => "http",
            Self::Kafka(_) => "kafka",
            Self::Nats(_) => "nats",
            Self::Postgres(_) => "postgres",
            Self::Salesforce(_) => "salesforce",
            Self::Stdout(_) => "stdout",
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stdout {}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NatsTarget {
    /// It may hold `{{ jq }}`, after its first part.
    pub subject: Setting,
    /// Left out, the server that has the journal.
    pub server: Option<Located<Nats>>,
}
