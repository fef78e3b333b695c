//! The `poll` key: a Salesforce object or a JSON API that is read on a schedule.

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::Deserialize;

use super::http_poll::HttpPoll;
use super::schedule::{Cron, Schedule};
use crate::config::{ApiName, ConfigError, Located, Period, Setting};
use crate::position::OVERLAP;

/// A source that is read on a schedule.
#[derive(Clone, Debug)]
pub struct Poll<T> {
    /// What is polled.
    pub of: T,
    pub schedule: Schedule,
    /// How far before the watermark each run begins, to find rows that show up late.
    pub overlap: SignedDuration,
}

/// The two kinds of source that the `poll` key can describe.
pub(super) enum PollKind {
    Object(Poll<ApiName>),
    Http(Box<Poll<HttpPoll>>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Poll")]
pub(super) struct WrittenPoll {
    /// A Salesforce object.
    object: Option<ApiName>,
    /// A JSON API.
    http: Option<HttpPoll>,
    /// From the start of one run to the start of the next. Left out: 5m.
    every: Option<Located<Period>>,
    /// In place of `every`.
    cron: Option<Located<Cron>>,
    /// For `cron`, such as Europe/Oslo. Left out: UTC.
    timezone: Option<Setting>,
    /// How far before the watermark each run begins, for rows that show up late. Left out: 15m.
    overlap: Option<Period>,
}

impl Located<WrittenPoll> {
    pub(super) fn resolve(self) -> Result<PollKind, ConfigError> {
        let written = self.value;
        let schedule = Schedule::new(written.every, written.cron, written.timezone)?;
        let overlap = written
            .overlap
            .and_then(|overlap| overlap.0.try_into().ok());
        let overlap = overlap.unwrap_or(OVERLAP);
        match (written.object, written.http) {
            (Some(of), None) => Ok(PollKind::Object(Poll {
                of,
                schedule,
                overlap,
            })),
            (None, Some(of)) => {
                of.check()?;
                let poll = Poll {
                    of,
                    schedule,
                    overlap,
                };
                Ok(PollKind::Http(Box::new(poll)))
            }
            (Some(_), Some(_)) | (None, None) => {
                Err(self.place.error("poll needs either object or http"))
            }
        }
    }
}
