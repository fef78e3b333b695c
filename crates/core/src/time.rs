//! The one way that times are written: RFC 3339, milliseconds, `Z`. Also a `#[serde(with)]` module.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serializer};

pub fn format(time: Timestamp) -> String {
    format!("{time:.3}")
}

/// The seconds from `earlier` to `later`, or 0 if clocks that differ put them in the other order.
pub fn seconds_between(earlier: Timestamp, later: Timestamp) -> f64 {
    later.duration_since(earlier).as_millis().max(0) as f64 / 1000.0
}

pub fn serialize<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.3}"))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
    Timestamp::deserialize(deserializer)
}
