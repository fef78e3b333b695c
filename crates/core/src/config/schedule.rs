//! When a poll runs.

use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use super::values::parsed;
use super::{ConfigError, Located, Period, Setting};

const SHORTEST: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub enum Schedule {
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
            (every, None, None) => Ok(Self::Every(
                every.map_or(Duration::from_mins(5), |every| every.0),
            )),
            (None, Some(cron), timezone) => {
                let zone = |name: Setting| {
                    TimeZone::get(&name.resolve()?).map_err(|error| name.error(error))
                };
                let schedule = Self::Cron(cron.value, timezone.map_or(Ok(TimeZone::UTC), zone)?);
                match schedule.after(Timestamp::now()) {
                    Some(_) => Ok(schedule),
                    None => Err(cron
                        .place
                        .error("this cron schedule names no time that is still to come")),
                }
            }
        }
    }

    /// When the run is due that follows one which began at `last`.
    pub fn after(&self, last: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Every(every) => last.checked_add(*every).ok(),
            Self::Cron(cron, zone) => {
                let last = Timestamp::from_second(last.as_second())
                    .ok()?
                    .to_zoned_datetime(zone.clone());
                cron.0
                    .find_next_occurrence(&last, false)
                    .ok()
                    .map(|next| next.timestamp())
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
