//! The `kafka` key, of a source and of a target.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{deserialize_from_str, positive};
use super::{Auth, Located, Period, Setting};

/// What the envelopes of a Kafka source have as their `topic`, before the topic's name.
pub const KAFKA_ORIGIN: &str = "kafka:";
const LONGEST_TOPIC: usize = 249;

/// Gives a struct the keys that say how to reach a cluster. With serde's `flatten`, errors would
/// lose their lines, and unknown keys would pass.
macro_rules! with_cluster {
    ($(#[$about:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        $(#[$about])*
        #[derive(Clone, Debug, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            /// Each is `host:port`, or several of those with commas between.
            brokers: Located<Vec<Setting>>,
            /// Left out, it is true if there is `sasl`, a `ca_file` or a `cert_file`.
            tls: Option<Located<bool>>,
            /// A PEM file of the certificate authorities to trust, in place of the system's.
            ca_file: Option<Setting>,
            /// A client certificate, with `key_file`.
            cert_file: Option<Setting>,
            key_file: Option<Setting>,
            sasl: Option<Sasl>,
            $($fields)*
        }

        impl $name {
            pub fn cluster(&self) -> KafkaCluster<'_> {
                KafkaCluster {
                    brokers: &self.brokers,
                    tls: self.tls.as_ref(),
                    ca_file: self.ca_file.as_ref(),
                    cert_file: self.cert_file.as_ref(),
                    key_file: self.key_file.as_ref(),
                    sasl: self.sasl.as_ref(),
                }
            }
        }
    };
}

with_cluster! {
    /// A Kafka topic of JSON or Avro messages.
    pub struct KafkaSource {
        pub topic: KafkaTopic,
        /// The consumer group that shows the source's lag. Left out: `<name>-<source>`.
        pub group: Option<Setting>,
        /// Needed to read Avro.
        pub schema_registry: Option<SchemaRegistry>,
    }
}

with_cluster! {
    /// A message for each event, keyed by its `sequenceKey`.
    pub struct KafkaTarget {
        /// It may hold `{{ jq }}`.
        pub topic: Setting,
        /// How long a message may take to be acknowledged, with the client's own retries.
        #[serde(default = "super::http::timeout", deserialize_with = "positive")]
        #[schemars(with = "Option<Period>")]
        pub timeout: Period,
        /// How long after its start a write with an unknown outcome can still land. The key's later
        /// events wait that long. The default is twice `timeout`.
        pub settle: Option<Period>,
    }
}

/// How to reach a cluster.
#[derive(Clone, Copy)]
pub struct KafkaCluster<'a> {
    pub brokers: &'a Located<Vec<Setting>>,
    pub tls: Option<&'a Located<bool>>,
    pub ca_file: Option<&'a Setting>,
    pub cert_file: Option<&'a Setting>,
    pub key_file: Option<&'a Setting>,
    pub sasl: Option<&'a Sasl>,
}

/// How to log in to the brokers.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sasl {
    pub mechanism: SaslMechanism,
    pub user: Setting,
    pub password: Setting,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
pub enum SaslMechanism {
    #[serde(rename = "PLAIN")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "SCRAM-SHA-512")]
    ScramSha512,
}

/// A schema registry with Confluent's API.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SchemaRegistry {
    pub url: Setting,
    pub auth: Option<Auth>,
    /// Trust this authority as well as the system's.
    pub ca_file: Option<Setting>,
}

/// The name of a Kafka topic.
#[derive(Clone, Debug, JsonSchema)]
pub struct KafkaTopic(String);

deserialize_from_str!(KafkaTopic);

impl KafkaTopic {
    pub const RULE: &str = "up to 249 letters, digits, dots, _ and -";

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn allows(character: char) -> bool {
        character.is_ascii_alphanumeric() || matches!(character, '.' | '_' | '-')
    }

    pub fn is_valid(name: &str) -> bool {
        let is_reserved = matches!(name, "" | "." | "..");
        !is_reserved && name.len() <= LONGEST_TOPIC && name.chars().all(Self::allows)
    }
}

impl FromStr for KafkaTopic {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !Self::is_valid(text) {
            return Err(format!("{text:?} is not a Kafka topic: use {}", Self::RULE));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for KafkaTopic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl KafkaCluster<'_> {
    /// What a program that was built without the `kafka` feature says of these settings.
    pub fn not_built_in(&self) -> super::ConfigError {
        self.brokers.error(
            "this build of Handoff has no Kafka client; \
             build it again without --no-default-features, or with --features kafka",
        )
    }
}
