//! An event's fields as JSON text. A mirror only passes them on, and parsing them into values would
//! be a third of its work.

use std::borrow::Cow;
use std::fmt;

use handoff_core::failure::Failure;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

const USUAL_FIELDS: usize = 32;

/// Each field's name and value, in the event's order.
#[derive(Default)]
pub(super) struct FieldTexts<'a>(Vec<(Name<'a>, &'a RawValue)>);

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> FieldTexts<'a> {
    pub fn of(json: &'a str) -> Result<Self, Failure> {
        serde_json::Deserializer::from_str(json)
            .deserialize_map(Self(Vec::with_capacity(USUAL_FIELDS)))
            .map_err(|_| Failure::permanent("the event's fields are not a JSON object"))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &'a str)> {
        self.0.iter().map(|(name, value)| (&*name.0, value.get()))
    }
}

impl<'a> Visitor<'a> for FieldTexts<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<Map: MapAccess<'a>>(mut self, mut map: Map) -> Result<Self, Map::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}
