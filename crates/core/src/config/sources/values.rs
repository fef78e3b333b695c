//! The values of the settings that all kinds of source share.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::de::{MapAccess, SeqAccess};
use serde::{Deserialize, Deserializer};

use crate::config::ApiName;
use crate::config::values::{Shapes, whole_list, whole_map};

/// Where reading begins, the first time.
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

impl Start {
    /// As the file spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Latest => "latest",
            Self::Earliest => "earliest",
            Self::Backfill => "backfill",
        }
    }
}

/// What gives an event its sequence key. Events with the same one are delivered in order.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
#[schemars(rename_all = "lowercase")]
pub enum Key {
    #[default]
    Record,
    Global,
    /// For each object, the field that names its parent. Other objects go by record.
    #[schemars(untagged)]
    Parents(BTreeMap<ApiName, ApiName>),
    /// For events that are not record changes.
    #[schemars(untagged)]
    Value(Pick),
}

impl Key {
    /// Identifies this setting in stores. Settings that give the same sequence keys have the same rule.
    pub fn rule(&self) -> String {
        match self {
            Self::Record => "record".to_owned(),
            Self::Global => "global".to_owned(),
            Self::Value(pick) => crate::keys::digest([pick.as_str()])[..8].to_owned(),
            Self::Parents(parents) => {
                let pairs: BTreeSet<String> = parents
                    .iter()
                    .map(|(object, field)| format!("{object}.{field}").to_lowercase())
                    .collect();
                crate::keys::digest(pairs.iter().map(String::as_str))[..8].to_owned()
            }
        }
    }

    /// The field that names the parent of an object's records, if they have one.
    pub fn parent_field(&self, object: &str) -> Option<&str> {
        let Self::Parents(parents) = self else {
            return None;
        };
        parents
            .iter()
            .find(|(child, _)| child.eq_ignore_ascii_case(object))
            .map(|(_, field)| &**field)
    }
}

impl Shapes for Key {
    const EXPECTED: &'static str =
        "record, global, a field, or a map such as {OpportunityLineItem: OpportunityId}";

    fn word(word: &str) -> Option<Self> {
        match word {
            "record" => Some(Self::Record),
            "global" => Some(Self::Global),
            _ => Some(Self::Value(Pick(word.to_owned()))),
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

/// Which field values are stored: all, none, or those listed.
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

/// A value of each message: a field's name, or a jq expression.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Pick(pub(super) String);

impl Pick {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The text, if it is a bare word and so no expression.
    pub fn word(&self) -> Option<&str> {
        let is_word = self
            .0
            .chars()
            .all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'));
        (is_word && !self.0.is_empty()).then_some(&self.0)
    }
}
