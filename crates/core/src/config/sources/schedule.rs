//! When a poll runs.

use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::values::parsed;
use crate::config::{ConfigError, Located, Period, Setting};

const SHORTEST: Duration = Duration::from_millis(100);
const DEFAULT_EVERY: Duration = Duration::from_mins(5);

/// When a poll runs.
#[derive(Clone, Debug)]
pub enum Schedule {
    /// From the start of one run to the start of the next.
    Every(Duration),
    Cron(Cron, TimeZone),
}

/// Five fields, or six with seconds first, such as `*/10 6-18 * * MON-FRI`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Cron(
    #[serde(deserialize_with = "pattern")]
    #[schemars(with = "String")]
    Box<croner::Cron>,
);

fn pattern<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Box<croner::Cron>, D::Error> {
    struct Pattern(croner::Cron);

    impl FromStr for Pattern {
        type Err = String;

        fn from_str(text: &str) -> Result<Self, String> {
            text.parse().map(Self).map_err(|error| {
                format!("this is no cron schedule, such as \"0 * * * *\": {error}")
            })
        }
    }

    parsed(deserializer).map(|Pattern(cron)| Box::new(cron))
}

impl Schedule {
    pub(super) fn new(
        every: Option<Located<Period>>,
        cron: Option<Located<Cron>>,
        timezone: Option<Setting>,
    ) -> Result<Self, ConfigError> {
        match (every, cron, timezone) {
            (Some(_), Some(cron), _) => {
                Err(cron.error("every and cron are two schedules; keep one"))
            }
            (_, None, Some(timezone)) => Err(timezone.error("timezone is only for cron")),
            (Some(every), None, None) if every.0 < SHORTEST => {
                Err(every.error("every must be 100ms or more"))
            }
            (Some(every), None, None) => Ok(Self::Every(every.0)),
            (None, None, None) => Ok(Self::Every(DEFAULT_EVERY)),
            (None, Some(cron), timezone) => Self::from_cron(cron, timezone),
        }
    }

    fn from_cron(cron: Located<Cron>, timezone: Option<Setting>) -> Result<Self, ConfigError> {
        let zone = match timezone {
            Some(name) => TimeZone::get(&name.resolve()?).map_err(|error| name.error(error))?,
            None => TimeZone::UTC,
        };
        let schedule = Self::Cron(cron.value, zone);
        if schedule.after(Timestamp::now()).is_none() {
            let problem = "this cron schedule names no time that is still to come";
            return Err(cron.place.error(problem));
        }
        Ok(schedule)
    }

    /// When the run is due that follows one which began at `last`.
    pub fn after(&self, last: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Every(every) => last.checked_add(*every).ok(),
            Self::Cron(cron, zone) => {
                let whole_second = Timestamp::from_second(last.as_second()).ok()?;
                let local = whole_second.to_zoned_datetime(zone.clone());
                let next = cron.0.find_next_occurrence(&local, false).ok()?;
                Some(next.timestamp())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cron_schedule_keeps_local_time_when_the_clocks_change() {
        let oslo = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let schedule = Schedule::Cron(Cron(Box::new("0 6 * * *".parse().unwrap())), oslo);
        let after = |last: &str| schedule.after(last.parse().unwrap()).unwrap().to_string();
        assert_eq!(after("2026-03-27T05:00:00.25Z"), "2026-03-28T05:00:00Z");
        assert_eq!(after("2026-03-28T05:00:00.25Z"), "2026-03-29T04:00:00Z");
    }
}
