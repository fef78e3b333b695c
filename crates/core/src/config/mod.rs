//! `handoff.yaml`: its shape, its defaults, and the checks that need no network.

mod answers;
mod endpoint;
mod expression;
mod http;
mod lookup;
mod notify;
mod origin;
mod place;
mod postgres;
mod route;
mod salesforce;
mod schedule;
mod schema;
mod setting;
mod source;
mod source_values;
mod storage;
mod target;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

pub use answers::{Remember, Writeback};
pub use endpoint::{Auth, ClientAuth, OAuth, Rate};
pub use expression::{Expression, Piece};
pub use http::{Batch, Http, Method, OnUnknown, Tasks};
pub use lookup::{Lookup, RecordLookup};
pub use notify::{Notify, NotifyFormat};
pub use origin::{HttpPoll, Origin, Poll, Queue, Subject, Topic};
pub use place::{ConfigError, Located, Place};
pub use postgres::{Deletes, Postgres};
pub use route::{Record, Retry, Route};
pub use salesforce::{Grant, Salesforce, SalesforceAccess};
pub use schedule::{Cron, Schedule};
pub use schema::{file_schema, included_schema};
pub use setting::{Secret, Setting, is_loopback};
pub use source::{Mapping, Source};
pub use source_values::{Key, Payload, Pick, Start};
pub use storage::{Hospital, HospitalPayload, Journal, Nats};
pub use target::{NatsTarget, Stdout, Target};
pub use values::{ApiName, Name, Period, Size};

use crate::hospital::Policy;

/// The file as it is written.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Handoff configuration")]
struct File {
    /// The prefix of every subject, stream and bucket.
    name: Option<Name>,
    nats: Option<Located<Nats>>,
    journal: Option<Located<Journal>>,
    hospital: Option<Hospital>,
    /// Not needed if every source is a queue or a polled API.
    salesforce: Option<Located<Salesforce>>,
    #[serde(default)]
    sources: BTreeMap<Name, Located<source::WrittenSource>>,
    #[serde(default)]
    lookups: BTreeMap<Name, Located<Lookup>>,
    #[serde(default)]
    routes: BTreeMap<Name, Located<Route>>,
    notify: Option<Notify>,
    /// More files with sources, lookups and routes, such as `routes/*.yaml`.
    include: Option<Setting>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "A file that a Handoff configuration includes")]
struct Included {
    sources: BTreeMap<Name, Located<source::WrittenSource>>,
    lookups: BTreeMap<Name, Located<Lookup>>,
    routes: BTreeMap<Name, Located<Route>>,
}

/// Gives the path and the bytes of each file that an `include` names.
pub type Includer = fn(&Setting) -> Result<Vec<(PathBuf, Vec<u8>)>, ConfigError>;

#[derive(Clone, Debug)]
pub struct Config {
    pub name: Name,
    pub nats: Located<Nats>,
    pub journal: Located<Journal>,
    pub hospital: Hospital,
    pub salesforce: Option<Located<Salesforce>>,
    pub sources: BTreeMap<Name, Located<Source>>,
    pub lookups: BTreeMap<Name, Located<Lookup>>,
    pub routes: BTreeMap<Name, Located<Route>>,
    pub notify: Option<Notify>,
    /// Tells apart programs that run with different files.
    pub hash: String,
}

impl Config {
    pub fn parse(path: &Path, yaml: &[u8], includer: Includer) -> Result<Self, ConfigError> {
        let mut file: File = place::parse(path, yaml)?;
        let mut hash = crate::keys::digest([&*String::from_utf8_lossy(yaml)]);
        for (path, yaml) in file
            .include
            .as_ref()
            .map(includer)
            .transpose()?
            .unwrap_or_default()
        {
            let included = place::parse::<Option<Included>>(&path, &yaml)?.unwrap_or_default();
            merge(&mut file.sources, included.sources)?;
            merge(&mut file.lookups, included.lookups)?;
            merge(&mut file.routes, included.routes)?;
            hash = crate::keys::digest([&hash, &*String::from_utf8_lossy(&yaml)]);
        }
        let sources = file
            .sources
            .into_iter()
            .map(|(name, source)| Ok((name, source.resolve()?)));
        let config = Self {
            name: file.name.unwrap_or_else(|| Name("handoff".to_owned())),
            nats: file.nats.unwrap_or_else(|| Located {
                value: Nats::default(),
                place: Place::file(path),
            }),
            journal: file.journal.unwrap_or_else(|| Located {
                value: Journal::default(),
                place: Place::file(path),
            }),
            hospital: file.hospital.unwrap_or_default(),
            salesforce: file.salesforce,
            sources: sources.collect::<Result<_, ConfigError>>()?,
            lookups: file.lookups,
            routes: file.routes,
            notify: file.notify,
            hash: hash[..8].to_owned(),
        };
        config.check(&Place::file(path))?;
        Ok(config)
    }

    pub fn enabled_sources(&self) -> impl Iterator<Item = (&Name, &Located<Source>)> {
        self.sources.iter().filter(|(_, source)| source.enabled)
    }

    pub fn enabled_routes(&self) -> impl Iterator<Item = (&Name, &Located<Route>)> {
        self.routes.iter().filter(|(_, route)| route.enabled)
    }

    /// How often a source reads what has changed, in case an event was lost. Zero is never.
    pub fn reconcile_every(&self, source: &str) -> Duration {
        let Some(settings) = self.sources.get(source) else {
            return Duration::ZERO;
        };
        let mirrors =
            |route: &Route| route.is_mirror() && route.sources().any(|name| name == source);
        let is_daily =
            settings.topic().is_some() && self.enabled_routes().any(|(_, route)| mirrors(route));
        settings.reconcile.map_or(
            if is_daily {
                Duration::from_hours(24)
            } else {
                Duration::ZERO
            },
            |every| every.0,
        )
    }

    fn check(&self, file: &Place) -> Result<(), ConfigError> {
        self.nats.check()?;
        self.journal.check()?;
        match (
            &self.salesforce,
            self.sources
                .values()
                .find(|source| source.reads_salesforce()),
        ) {
            (Some(salesforce), _) => salesforce.check()?,
            (None, Some(source)) => {
                return Err(source.error("this source needs a salesforce section, to log in with"));
            }
            (None, None) => {}
        }
        if self.sources.is_empty() {
            return Err(
                file.error("there is nothing to capture: add sources: {accounts: {topic: /data/AccountChangeEvent}}")
            );
        }
        self.routes.values().try_for_each(|route| {
            self.check_route(route)
                .and_then(|()| self.check_references(route))
        })
    }

    fn check_references(&self, route: &Located<Route>) -> Result<(), ConfigError> {
        if let Some((name, key)) = route
            .lookups
            .iter()
            .find(|(name, _)| !self.lookups.contains_key(*name))
        {
            return Err(key
                .place()
                .error(format!("there is no lookup {name} in the lookups section")));
        }
        let Some(remember) = &route.remember else {
            return Ok(());
        };
        if let Some(parent) = remember.parent.as_ref().map(|parent| &parent.route)
            && self
                .routes
                .get(&parent.value)
                .is_none_or(|parent| parent.remember.is_none())
        {
            return Err(parent.error(format!(
                "there is no route {} that remembers anything",
                parent.value
            )));
        }
        Ok(())
    }

    /// A misspelt entity would drop every event.
    fn check_entities(&self, route: &Located<Route>) -> Result<(), ConfigError> {
        let carried: Vec<_> = route
            .sources()
            .filter_map(|name| self.sources.get(name))
            .map(|it| it.objects())
            .collect();
        let (is_known, carried) = (
            carried.iter().all(|objects| !objects.is_empty()),
            carried.concat(),
        );
        match route.entities.iter().find(|entity| {
            !carried
                .iter()
                .any(|object| object.eq_ignore_ascii_case(entity))
        }) {
            Some(entity) if is_known => Err(route.error(format!(
                "entities names {entity}, but its sources carry only {}",
                carried.join(", ")
            ))),
            _ => Ok(()),
        }
    }

    fn check_route(&self, route: &Located<Route>) -> Result<(), ConfigError> {
        if route.from.is_empty() {
            return Err(route.error("from must name at least one source"));
        }
        if let Target::Postgres(postgres) = &route.to {
            postgres.check(route)?;
        }
        for (index, name) in route.from.iter().enumerate() {
            let Some(source) = self.sources.get(&name.value) else {
                let known: Vec<&str> = self.sources.keys().map(|name| &**name).collect();
                return Err(name.error(format!(
                    "there is no source {}; the sources are {}",
                    name.value,
                    known.join(", ")
                )));
            };
            if route.from[..index]
                .iter()
                .any(|earlier| earlier.value == name.value)
            {
                return Err(name.error(format!("{} is listed twice", name.value)));
            }
            if route.is_mirror() && !source.has_records() {
                return Err(name.error(format!(
                    "{} has no records to mirror; give the route its own sql",
                    name.value
                )));
            }
            if route.rules().policy == Policy::Collapse && !source.has_records() {
                return Err(name.error(format!(
                    "{} has no records to read again, so on_failure cannot be collapse",
                    name.value
                )));
            }
            if route.start() == Start::Backfill && !source.has_records() {
                return Err(name.error(format!(
                    "{} has no records to backfill; start at latest or earliest",
                    name.value
                )));
            }
            if (route.start() == Start::Backfill || route.is_mirror())
                && source.objects().is_empty()
            {
                let why = if route.is_mirror() {
                    "is a mirror"
                } else {
                    "backfills"
                };
                return Err(name.error(format!(
                    "this route {why}, so source {} must list its objects",
                    name.value
                )));
            }
        }
        self.check_entities(route)?;
        if let Some(status) = route
            .retry_on
            .iter()
            .chain(&route.success_on)
            .find(|status| !(100..600).contains(*status))
        {
            return Err(route.error(format!("{status} is not an HTTP status")));
        }
        match route
            .retry_on
            .iter()
            .find(|status| route.success_on.contains(status))
        {
            Some(status) => {
                Err(route.error(format!("{status} is in both retry_on and success_on")))
            }
            None => Ok(()),
        }
    }
}

fn merge<T>(
    all: &mut BTreeMap<Name, Located<T>>,
    more: BTreeMap<Name, Located<T>>,
) -> Result<(), ConfigError> {
    for (name, entry) in more {
        if let Some(first) = all.get(&name) {
            return Err(entry.error(format!("{name} is already defined at {}", first.place)));
        }
        all.insert(name, entry);
    }
    Ok(())
}
