//! The one way that times are written: RFC 3339, milliseconds, `Z`. Also a `#[serde(with)]` module.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serializer};

pub fn format(time: Timestamp) -> String {
    format!("{time:.3}")
}

pub fn serialize<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.3}"))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
    Timestamp::deserialize(deserializer)
}
