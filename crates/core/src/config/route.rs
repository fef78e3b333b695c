//! An entry of the `routes` section.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::values::{positive, yes};
use super::{Echoes, Expression, Located, Name, Period, Remember, Start, Target, Writeback};
use crate::hospital::{Policy, Rules};
use crate::{Envelope, Incomplete, keys};

/// Delivers the events of some sources to one target.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// The sources whose events it delivers.
    pub from: Vec<Located<Name>>,
    /// Deliver only these entities' events. The default is all of them.
    #[serde(default)]
    pub entities: Vec<String>,
    #[serde(default)]
    #[schemars(with = "Option<Record>")]
    pub record: Record,
    /// Deliver only the events for which this jq expression is true.
    pub when: Option<Expression>,
    /// For each lookup that the route uses, its key. jq reads the answers as `$lookups`.
    #[serde(default)]
    pub lookups: BTreeMap<Name, Expression>,
    /// jq that makes what is sent. The default is the envelope.
    pub transform: Option<Expression>,
    pub to: Target,
    pub remember: Option<Remember>,
    pub writeback: Option<Writeback>,
    /// What it does with the changes that a `salesforce` target makes. Left out, it delivers them
    /// and stops a record that goes round and round.
    pub echoes: Option<Echoes>,
    /// How many events of each shard may be in flight. Each key's events still go one at a time.
    #[serde(default, deserialize_with = "window")]
    #[schemars(range(min = 1, max = 1024))]
    window: Option<u16>,
    /// Where a route that is added to an existing journal begins.
    start: Option<Start>,
    on_failure: Option<Policy>,
    #[serde(default)]
    #[schemars(with = "Option<Retry>")]
    retry: Retry,
    /// HTTP statuses to treat as retryable.
    #[serde(default)]
    pub retry_on: Vec<u16>,
    /// HTTP statuses to treat as success.
    #[serde(default)]
    pub success_on: Vec<u16>,
    /// A route that is not enabled is checked, but not run.
    #[serde(default = "yes")]
    pub enabled: bool,
}

const WIDEST_WINDOW: u16 = 1024;

fn window<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u16>, D::Error> {
    let window = super::values::parsed::<_, String>(deserializer)?
        .parse()
        .ok();
    match window.filter(|window| (1..=WIDEST_WINDOW).contains(window)) {
        None => Err(D::Error::custom(format!(
            "window must be from 1 to {WIDEST_WINDOW}"
        ))),
        window => Ok(window),
    }
}

impl Route {
    /// A hash of the settings that decide which events it drops. `read` reads a file, and there is
    /// no hash if that fails.
    pub fn filter_hash(&self, read: fn(PathBuf) -> io::Result<String>) -> Option<String> {
        let when = match &self.when {
            Some(when) => when.text(read).ok()?.value,
            None => String::new(),
        };
        let entities = self.entities.join(",");
        let record = format!("{:?}", self.when.as_ref().map(|_| self.record));
        let written_back = self.writeback.iter().flat_map(Writeback::fields);

        // A change to a seed is no echo.
        let seeds = self
            .remember
            .iter()
            .filter(|_| self.writeback.is_some())
            .flat_map(|it| it.seed.values());
        let parts = [&*when, &entities, &record].into_iter().chain(written_back);
        let echoes = self.echoes.map(|echoes| format!("{echoes:?}"));
        let parts = parts.chain(seeds.map(|name| &**name));
        Some(keys::digest(parts.chain(echoes.as_deref())))
    }
    /// Whether it copies records into PostgreSQL tables, which changes some defaults.
    pub fn is_mirror(&self) -> bool {
        matches!(&self.to, Target::Postgres(postgres) if postgres.sql.is_none())
    }

    /// The formulas and derived fields that it mirrors.
    pub fn derived(&self) -> impl Iterator<Item = &str> {
        let names = match &self.to {
            Target::Postgres(postgres) => &postgres.derived[..],
            _ => &[],
        };
        names.iter().map(|name| &*name.value)
    }

    pub fn mirrors_derived(&self, field: &str) -> bool {
        self.derived().any(|name| name.eq_ignore_ascii_case(field))
    }

    pub fn window(&self) -> usize {
        self.window.unwrap_or(1).into()
    }

    pub fn start(&self) -> Start {
        self.start.unwrap_or(if self.is_mirror() {
            Start::Backfill
        } else {
            Start::Latest
        })
    }

    /// How the hospital treats this route's cases.
    pub fn rules(&self) -> Rules {
        let default = if self.is_mirror() {
            Policy::Collapse
        } else {
            Policy::Block
        };
        Rules {
            policy: self.on_failure.unwrap_or(default),
            retry: self.retry,
        }
    }

    /// Whether `entities` lets this entity through.
    pub fn takes(&self, entity: &str) -> bool {
        self.entities.is_empty()
            || self
                .entities
                .iter()
                .any(|listed| listed.eq_ignore_ascii_case(entity))
    }

    /// Whether `entities` lets the event through. An undecodable event always passes, since it
    /// might be of any entity.
    pub fn concerns(&self, envelope: &Envelope) -> bool {
        envelope.incomplete == Some(Incomplete::Undecodable) || self.takes(&envelope.entity)
    }

    /// Whether it uses the target's responses.
    pub fn reads_answers(&self) -> bool {
        self.remember.is_some() || self.writeback.is_some()
    }

    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.from.iter().map(|source| &*source.value)
    }
}

/// What an event's `fields` are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Record {
    /// What the event carries, and from the record any other field that the route's jq names.
    #[default]
    Completed,
    /// Only what the event carries.
    Changes,
    /// The whole record, read at delivery.
    Current,
}

/// When a case with a retryable error is tried again.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// How long to keep trying. Outages do not count.
    #[serde(rename = "for")]
    pub budget: Period,
    /// The first wait. Each later one is about twice as long. The default is 5s.
    #[serde(deserialize_with = "positive")]
    pub first: Period,
    /// The longest wait. The default is 15m.
    #[serde(deserialize_with = "positive")]
    pub max: Period,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            budget: Period::seconds(24 * 3600),
            first: Period::seconds(5),
            max: Period::seconds(15 * 60),
        }
    }
}
