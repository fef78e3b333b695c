//! The one way that times are written: RFC 3339, milliseconds, `Z`. Also a `#[serde(with)]` module.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serializer};

use crate::config::Period;

pub fn format(time: Timestamp) -> String {
    format!("{time:.3}")
}

/// The seconds from `earlier` to `later`, or 0 if clocks that differ put them in the other order.
pub fn seconds_between(earlier: Timestamp, later: Timestamp) -> f64 {
    later.duration_since(earlier).as_millis().max(0) as f64 / 1000.0
}

/// An RFC 3339 time, a date (midnight UTC), or a length of time before now.
pub fn past_time(text: &str) -> Result<Timestamp, String> {
    if let Ok(time) = text.parse() {
        return Ok(time);
    }
    if let Ok(midnight) = format!("{text}T00:00:00Z").parse() {
        return Ok(midnight);
    }
    let period = text.parse::<Period>().ok();
    let time = period.and_then(|period| Timestamp::now().checked_sub(period.0).ok());
    time.ok_or_else(|| "write a time as 2h (ago), 2026-03-01 or 2026-03-01T09:30:00Z".to_owned())
}

pub fn serialize<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.3}"))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
    Timestamp::deserialize(deserializer)
}
