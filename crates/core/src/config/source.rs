//! An entry of the `sources` section.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::de::{MapAccess, SeqAccess};
use serde::{Deserialize, Deserializer};

use super::values::{Shapes, deserialize_from_str, whole_list, whole_map, yes};
use super::{ApiName, ConfigError, Located, Period};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub topic: Topic,
    /// The objects that a topic with several carries, for reconciles.
    #[serde(default)]
    pub objects: Vec<ApiName>,
    /// Where the source begins, the first time that it runs.
    #[serde(default)]
    pub start: Start,
    /// Which events are delivered in order.
    #[serde(default)]
    pub key: Key,
    /// Which field values are stored in NATS.
    #[serde(default)]
    pub payload: Payload,
    /// Fields that are never stored, logged or delivered.
    #[serde(default)]
    pub exclude: Vec<ApiName>,
    /// How often to read what has changed, in case an event was lost. 0 is never.
    pub reconcile: Option<Period>,
    #[serde(default = "yes")]
    pub enabled: bool,
}

impl Source {
    /// The objects that a reconcile reads. Empty if the topic has several and the file does not list them.
    pub fn objects(&self) -> Vec<String> {
        self.topic.object().into_iter().chain(self.objects.iter().map(ApiName::to_string)).collect()
    }

    /// Whether its events are changes to Salesforce records.
    pub fn has_records(&self) -> bool {
        self.topic.0.starts_with("/data/")
    }
}

impl Located<Source> {
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        if self.topic.object().is_some() && !self.objects.is_empty() {
            return Err(self.error("objects is only for a topic with several, and this one names its own"));
        }
        let reads_all = self.start == Start::Backfill || self.reconcile.is_some_and(|every| !every.0.is_zero());
        if reads_all && self.objects().is_empty() {
            return Err(
                self.error("to backfill or reconcile this topic, list what it carries: objects: [Account, Contact]")
            );
        }
        if let Key::Parents(parents) = &self.key {
            let is_excluded = |field: &&ApiName| self.exclude.iter().any(|name| name.eq_ignore_ascii_case(field));
            if let Some(field) = parents.values().find(is_excluded) {
                return Err(self.error(format!("{field} is a key, which is stored, so it cannot be excluded")));
            }
        }
        Ok(())
    }
}

/// A Pub/Sub topic, such as `/data/AccountChangeEvent`.
#[derive(Clone, Debug, PartialEq, JsonSchema)]
pub struct Topic(String);

deserialize_from_str!(Topic);

impl Topic {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The object of a topic that carries only one.
    pub fn object(&self) -> Option<String> {
        let name = self.0.strip_prefix("/data/")?.strip_suffix("ChangeEvent")?;
        Some(if name.ends_with("__") { format!("{name}c") } else { name.to_owned() })
    }
}

impl FromStr for Topic {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_prefix("/data/").map(ApiName::from_str) {
            Some(Ok(_)) => Ok(Self(text.to_owned())),
            _ => Err(format!("{text:?} is not a topic, such as /data/AccountChangeEvent or /data/ChangeEvents")),
        }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    /// From now.
    #[default]
    Latest,
    /// From the oldest event that is still kept.
    Earliest,
    /// Every existing record, and from now.
    Backfill,
}

#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
#[schemars(rename_all = "lowercase")]
pub enum Key {
    #[default]
    Record,
    Global,
    /// For each object, the field that names its parent. Other objects go by record.
    #[schemars(untagged)]
    Parents(BTreeMap<ApiName, ApiName>),
}

impl Key {
    /// The same for settings that put events in the same lanes.
    pub fn rule(&self) -> String {
        match self {
            Self::Record => "record".to_owned(),
            Self::Global => "global".to_owned(),
            Self::Parents(parents) => {
                let pairs: BTreeSet<String> =
                    parents.iter().map(|(object, field)| format!("{object}.{field}").to_lowercase()).collect();
                crate::keys::digest(pairs.iter().map(String::as_str))[..8].to_owned()
            }
        }
    }

    /// The field that names the parent of an object's records, if they have one.
    pub fn parent_field(&self, object: &str) -> Option<&str> {
        let Self::Parents(parents) = self else { return None };
        parents.iter().find(|(child, _)| child.eq_ignore_ascii_case(object)).map(|(_, field)| &**field)
    }
}

impl Shapes for Key {
    const EXPECTED: &'static str = "record, global, or a map such as {OpportunityLineItem: OpportunityId}";

    fn word(word: &str) -> Option<Self> {
        match word {
            "record" => Some(Self::Record),
            "global" => Some(Self::Global),
            _ => None,
        }
    }

    fn map<'de, A: MapAccess<'de>>(map: A) -> Result<Self, A::Error> {
        whole_map(map).map(Self::Parents)
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::read(deserializer)
    }
}

#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
#[schemars(rename_all = "lowercase")]
pub enum Payload {
    #[default]
    Full,
    Ids,
    #[schemars(untagged)]
    Only(Vec<ApiName>),
}

impl Shapes for Payload {
    const EXPECTED: &'static str = "full, ids, or a list of fields";

    fn word(word: &str) -> Option<Self> {
        match word {
            "full" => Some(Self::Full),
            "ids" => Some(Self::Ids),
            _ => None,
        }
    }

    fn list<'de, A: SeqAccess<'de>>(list: A) -> Result<Self, A::Error> {
        whole_list(list).map(Self::Only)
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::read(deserializer)
    }
}
