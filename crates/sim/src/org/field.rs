//! Field types, the parts of compound fields, and the one form in which each type's values are
//! stored.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use serde::Deserialize;
use serde_json::Value;

use super::id;

/// Values by flat REST name.
pub type Fields = BTreeMap<String, Value>;

/// A field's type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Text,
    LongText,
    Email,
    Phone,
    Url,
    Picklist,
    MultiPicklist,
    Reference,
    Boolean,
    Integer,
    Double,
    Currency,
    Percent,
    Date,
    DateTime,
    Time,
    Address,
    Location,
    PersonName,
    /// An Account's name in an org with person accounts. Events have a business's name, and only
    /// the parts of a person's.
    SwitchableName,
    /// Only in events: the checked ones of the checkboxes whose names begin with this field's.
    NameList,
    /// The record's `Name` in capitals. It is in the event schema, but no event carries it.
    Formula,
}

/// A field as events know it: a compound is one field.
#[derive(Debug, Clone)]
pub struct Field {
    pub name: String,
    pub kind: Kind,
    pub parts: Vec<Part>,
    /// Whether the event schema has it. If not, only REST does.
    pub in_schema: bool,
}

/// One part of a compound field, such as an address's city.
#[derive(Debug, Clone)]
pub struct Part {
    pub name: &'static str,
    pub flat_name: String,
    pub kind: Kind,
}

impl Field {
    pub fn new(name: &str, kind: Kind) -> Self {
        let names: &[&str] = match kind {
            Kind::Address => &[
                "Street",
                "City",
                "State",
                "PostalCode",
                "Country",
                "Latitude",
                "Longitude",
                "GeocodeAccuracy",
            ],
            Kind::Location => &["Latitude", "Longitude"],
            Kind::PersonName | Kind::SwitchableName => &["Salutation", "FirstName", "LastName"],
            _ => &[],
        };
        let parts = names.iter().map(|part| Part {
            name: part,
            flat_name: match name.strip_suffix("__c") {
                Some(stem) => format!("{stem}__{part}__s"),
                None => format!("{}{part}", name.strip_suffix("Address").unwrap_or_default()),
            },
            kind: if matches!(*part, "Latitude" | "Longitude") {
                Kind::Double
            } else {
                Kind::Text
            },
        });
        Self {
            name: name.into(),
            kind,
            parts: parts.collect(),
            in_schema: true,
        }
    }

    /// Whether `values` has any part of this compound field.
    pub fn has_part_in(&self, values: &Fields) -> bool {
        self.parts
            .iter()
            .any(|part| values.contains_key(&part.flat_name))
    }

    pub fn list(fields: &[(&str, Kind)]) -> Vec<Self> {
        fields
            .iter()
            .map(|(name, kind)| Self::new(name, *kind))
            .collect()
    }
}

impl Kind {
    /// The stored form of a value, or `None` if it is not of this kind.
    pub(crate) fn store(self, value: &Value) -> Option<Value> {
        if value.is_null() || value == "" {
            return Some(if self == Self::Boolean {
                false.into()
            } else {
                Value::Null
            });
        }
        Some(match self {
            Self::Boolean => value.as_bool()?.into(),
            Self::Integer => i32::try_from(value.as_i64()?).ok()?.into(),
            Self::Double | Self::Currency | Self::Percent => value.as_f64()?.into(),
            Self::Date => value.as_str()?.parse::<Date>().ok()?.to_string().into(),
            Self::DateTime => datetime_text(value.as_str()?.parse().ok()?).into(),
            Self::Time => {
                let time: Time = value.as_str()?.trim_end_matches('Z').parse().ok()?;
                format!("{time:.3}Z").into()
            }
            Self::Reference => id::normalize(value.as_str()?)?.into(),
            _ if value.is_number() || value.is_boolean() => value.to_string().into(),
            _ => value.as_str()?.into(),
        })
    }

    /// The most characters that REST accepts; 0 for what is not text.
    pub(crate) fn length(self) -> usize {
        match self {
            Self::Text | Self::Url | Self::Picklist | Self::PersonName | Self::SwitchableName => {
                255
            }
            Self::LongText => 32_000,
            Self::Email => 80,
            Self::Phone => 40,
            Self::MultiPicklist => 4099,
            Self::Reference => 18,
            Self::Formula => 1300,
            _ => 0,
        }
    }
}

/// A time in its stored form, which sorts in time order.
pub fn datetime_text(time: Timestamp) -> String {
    format!("{time:.3}")
}

pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
