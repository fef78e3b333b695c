//! Where a source gets its events: a topic, a queue or a poll.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{deserialize_from_str, positive};
use super::{
    ApiName, Auth, ConfigError, Cron, Expression, Located, Name, Period, Schedule, Setting,
};
use crate::position::OVERLAP;

#[derive(Clone, Debug)]
pub enum Origin {
    Changes(Topic),
    PlatformEvents(Topic),
    Queue(Queue),
    Object(Poll<ApiName>),
    Http(Box<Poll<HttpPoll>>),
}

/// What envelopes and positions have as their `topic`. It holds no URL, which may be a secret.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Changes(topic) | Self::PlatformEvents(topic) => topic.fmt(f),
            Self::Queue(queue) => write!(f, "queue:{}", queue.stream.value),
            Self::Object(poll) => write!(f, "poll:{}", poll.of),
            Self::Http(_) => f.write_str("poll:http"),
        }
    }
}

/// A Pub/Sub topic, such as `/data/AccountChangeEvent` or `/event/Order_Shipped__e`.
#[derive(Clone, Debug, PartialEq, JsonSchema)]
pub struct Topic(String);

deserialize_from_str!(Topic, Subject);

impl Topic {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The object of a change event topic that carries only one.
    pub fn object(&self) -> Option<String> {
        let name = self.0.strip_prefix("/data/")?.strip_suffix("ChangeEvent")?;
        Some(if name.ends_with("__") {
            format!("{name}c")
        } else {
            name.to_owned()
        })
    }

    /// The name of a platform event, or of a channel of them.
    pub fn event(&self) -> Option<&str> {
        self.0.strip_prefix("/event/")
    }
}

impl FromStr for Topic {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text
            .strip_prefix("/data/")
            .or(text.strip_prefix("/event/"))
            .map(ApiName::from_str)
        {
            Some(Ok(_)) => Ok(Self(text.to_owned())),
            _ => Err(format!(
                "{text:?} is not a topic, such as /data/AccountChangeEvent or /event/Order_Shipped__e"
            )),
        }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    /// A JetStream stream on the journal's server. Handoff does not make it.
    pub stream: Located<Name>,
    /// Take only the messages with this subject, which may have wildcards.
    pub subject: Option<Subject>,
}

/// A NATS subject, such as `jobs.invoices.>`.
#[derive(Clone, Debug, JsonSchema)]
pub struct Subject(String);

impl Subject {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Subject {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_literal = |token: &str| {
            !token.is_empty() && !token.contains(|c: char| c <= ' ' || matches!(c, '*' | '>'))
        };
        let is_sound = text == ">"
            || text
                .strip_suffix(".>")
                .unwrap_or(text)
                .split('.')
                .all(|token| token == "*" || is_literal(token));
        match is_sound && text.len() <= 255 {
            true => Ok(Self(text.to_owned())),
            false => Err(format!(
                "{text:?} is not a NATS subject, such as jobs.invoices or jobs.*.new or jobs.>"
            )),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Poll<T> {
    pub of: T,
    pub schedule: Schedule,
    pub overlap: jiff::SignedDuration,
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
    pub(super) fn resolve(self) -> Result<Origin, ConfigError> {
        let WrittenPoll {
            object,
            http,
            every,
            cron,
            timezone,
            overlap,
        } = self.value;
        let schedule = Schedule::new(every, cron, timezone)?;
        let overlap = overlap
            .and_then(|overlap| overlap.0.try_into().ok())
            .unwrap_or(OVERLAP);
        match (object, http) {
            (Some(of), None) => Ok(Origin::Object(Poll {
                of,
                schedule,
                overlap,
            })),
            (None, Some(of)) => of.check().map(|()| {
                Origin::Http(Box::new(Poll {
                    of,
                    schedule,
                    overlap,
                }))
            }),
            _ => Err(self.place.error("poll needs either object or http")),
        }
    }
}

/// The URL, the headers and the body may use `$watermark` and `$cursor`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpPoll {
    pub url: Setting,
    /// With it, requests are POSTs.
    pub body: Option<Expression>,
    #[serde(default)]
    pub headers: BTreeMap<String, Setting>,
    pub auth: Option<Auth>,
    /// Trust this authority as well as the system's.
    pub ca_file: Option<Setting>,
    #[serde(default = "super::http::timeout", deserialize_with = "positive")]
    #[schemars(with = "Option<Period>")]
    pub timeout: Period,
    /// Gives the list of rows in a reply. Left out: the reply is the list.
    pub rows: Option<Expression>,
    /// Gives the link to the next page. Left out, and without `cursor`: the `Link` header's.
    pub next: Option<Expression>,
    /// Gives `$cursor` for the next page.
    pub cursor: Option<Expression>,
    /// The query parameter that carries the cursor, from the second page on.
    pub cursor_param: Option<Located<String>>,
}

impl HttpPoll {
    fn check(&self) -> Result<(), ConfigError> {
        match (&self.next, &self.cursor, &self.cursor_param) {
            (Some(next), Some(_), _) => Err(next
                .place()
                .error("next and cursor are two ways to page; keep one")),
            (_, None, Some(param)) => {
                Err(param.error("cursor_param needs cursor, to find the cursor in a reply"))
            }
            _ => Ok(()),
        }
    }
}
