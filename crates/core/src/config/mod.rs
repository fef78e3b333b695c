//! `handoff.yaml`: its shape, its defaults, and the checks that need no network.

mod endpoint;
mod expression;
mod place;
mod route;
mod salesforce;
mod setting;
mod source;
mod storage;
mod target;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

pub use endpoint::{Auth, ClientAuth, OAuth, Rate};
pub use expression::{Expression, Piece};
pub use place::{ConfigError, Located, Place};
pub use route::{Retry, Route};
pub use salesforce::{Grant, Salesforce, SalesforceAccess};
pub use setting::{Secret, Setting, is_loopback};
pub use source::{Key, Payload, Source, Start, Topic};
pub use storage::{Hospital, HospitalPayload, Journal, Nats};
pub use target::{Http, Target};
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
    salesforce: Located<Salesforce>,
    #[serde(default)]
    sources: BTreeMap<Name, Located<Source>>,
    #[serde(default)]
    routes: BTreeMap<Name, Located<Route>>,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub name: Name,
    pub nats: Located<Nats>,
    pub journal: Located<Journal>,
    pub hospital: Hospital,
    pub salesforce: Located<Salesforce>,
    pub sources: BTreeMap<Name, Located<Source>>,
    pub routes: BTreeMap<Name, Located<Route>>,
    /// Tells apart programs that run with different files.
    pub hash: String,
}

impl Config {
    pub fn parse(path: &Path, yaml: &[u8]) -> Result<Self, ConfigError> {
        let file: File = place::parse(path, yaml)?;
        let config = Self {
            name: file.name.unwrap_or_else(|| Name("handoff".to_owned())),
            nats: file.nats.unwrap_or_else(|| Located { value: Nats::default(), place: Place::file(path) }),
            journal: file.journal.unwrap_or_else(|| Located { value: Journal::default(), place: Place::file(path) }),
            hospital: file.hospital.unwrap_or_default(),
            salesforce: file.salesforce,
            sources: file.sources,
            routes: file.routes,
            hash: crate::keys::digest([&*String::from_utf8_lossy(yaml)])[..8].to_owned(),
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
        self.sources.get(source).and_then(|source| source.reconcile).map_or(Duration::ZERO, |every| every.0)
    }

    fn check(&self, file: &Place) -> Result<(), ConfigError> {
        self.nats.check()?;
        self.journal.check()?;
        self.salesforce.check()?;
        if self.sources.is_empty() {
            return Err(
                file.error("there is nothing to capture: add sources: {accounts: {topic: /data/AccountChangeEvent}}")
            );
        }
        self.sources.values().try_for_each(|source| source.check())?;
        self.routes.values().try_for_each(|route| self.check_route(route))
    }

    fn check_route(&self, route: &Located<Route>) -> Result<(), ConfigError> {
        if route.from.is_empty() {
            return Err(route.error("from must name at least one source"));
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
            if route.from[..index].iter().any(|earlier| earlier.value == name.value) {
                return Err(name.error(format!("{} is listed twice", name.value)));
            }
            if route.rules().policy == Policy::Collapse && !source.has_records() {
                return Err(name
                    .error(format!("{} has no records to read again, so on_failure cannot be collapse", name.value)));
            }
            if route.start() == Start::Backfill && source.objects().is_empty() {
                return Err(name.error(format!("this route backfills, so source {} must list its objects", name.value)));
            }
        }
        if let Some(status) =
            route.retry_on.iter().chain(&route.success_on).find(|status| !(100..600).contains(*status))
        {
            return Err(route.error(format!("{status} is not an HTTP status")));
        }
        match route.retry_on.iter().find(|status| route.success_on.contains(status)) {
            Some(status) => Err(route.error(format!("{status} is in both retry_on and success_on"))),
            None => Ok(()),
        }
    }
}
