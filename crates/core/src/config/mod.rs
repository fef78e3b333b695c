//! `handoff.yaml`: its shape, its defaults, and the checks that need no network.

mod answers;
mod checks;
mod console;
mod endpoint;
mod expression;
mod file;
mod http;
mod kafka;
mod lookup;
mod notify;
mod place;
mod postgres;
mod route;
mod salesforce;
mod salesforce_target;
mod salvage;
mod schema;
mod secret_files;
mod setting;
mod sources;
mod storage;
mod target;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::time::Duration;

pub use answers::{Parent, Remember, Writeback};
pub use console::Console;
pub use endpoint::{Auth, ClientAuth, OAuth, Rate};
pub use expression::{Expression, Piece};
pub use file::Includer;
pub use http::{Batch, Http, Method, OnUnknown, Tasks};
pub use kafka::{
    KAFKA_ORIGIN, KafkaCluster, KafkaSource, KafkaTarget, KafkaTopic, Sasl, SaslMechanism,
    SchemaRegistry,
};
pub use lookup::{Lookup, RecordLookup};
pub use notify::{Notify, NotifyFormat};
pub use place::{ConfigError, Located, Place};
pub use postgres::{Deletes, Postgres};
pub use route::{Record, Retry, Route};
pub use salesforce::{Grant, Salesforce, SalesforceAccess};
pub use salesforce_target::{Echoes, SalesforceAction, SalesforceTarget};
pub use schema::{file_schema, included_schema};
pub use secret_files::SecretFiles;
pub use setting::{Secret, Setting, is_loopback};
pub use sources::{
    AnypointMq, Capabilities, Content, Cron, HttpPoll, Key, Mapping, Origin, Payload, Pick, Poll,
    Queue, Schedule, Source, Start, Subject, Topic,
};
pub use storage::{Hospital, HospitalPayload, Journal, Nats};
pub use target::{NatsTarget, Stdout, Target};
pub use values::{ApiName, Name, Period, Size};

/// How often a topic that feeds a mirror is reconciled, unless the file says otherwise.
const MIRROR_RECONCILE_EVERY: Duration = Duration::from_hours(24);

/// A whole configuration: the file and all that it includes, checked.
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
    pub console: Console,
    /// Tells apart programs that run with different files.
    pub hash: String,
    /// Set if this is only what could be [salvaged](Self::salvage) of the file.
    pub mistake: Option<ConfigError>,
}

impl Config {
    pub fn enabled_sources(&self) -> impl Iterator<Item = (&Name, &Located<Source>)> {
        self.sources.iter().filter(|(_, source)| source.enabled)
    }

    pub fn enabled_routes(&self) -> impl Iterator<Item = (&Name, &Located<Route>)> {
        self.routes.iter().filter(|(_, route)| route.enabled)
    }

    /// Whether a case of this source may hold field values, or text that can repeat them.
    pub fn cases_hold_values(&self, source: &str) -> bool {
        let source = self.sources.get(source);
        self.hospital.payload == HospitalPayload::Keep
            && source.is_some_and(|source| source.payload == Payload::Full)
    }

    /// The routes that take an object's events from a source. The journal waits for those that are
    /// not enabled, so they count too.
    pub fn routes_from<'a>(
        &'a self,
        source: &'a str,
        object: &'a str,
    ) -> impl Iterator<Item = (&'a str, &'a Route)> {
        let routes = self
            .routes
            .iter()
            .map(|(name, route)| (&**name, &route.value));
        routes.filter(move |(_, route)| {
            route.takes(object) && route.sources().any(|name| name == source)
        })
    }

    /// The only formulas of an object that the source's routes use. `None` if they may use any.
    pub fn formulas_used<'a>(&'a self, source: &'a str, object: &'a str) -> Option<Vec<&'a str>> {
        let mut used = Vec::from_iter(self.sources.get(source)?.key.parent_field(object));
        for (_, route) in self.routes_from(source, object) {
            if !route.is_mirror() || route.when.is_some() {
                return None;
            }
            used.extend(route.derived());
        }
        Some(used)
    }

    /// The percentage of the org's daily API calls past which Handoff saves calls.
    pub fn api_share(&self) -> u8 {
        let share = self
            .salesforce
            .as_ref()
            .map_or(100, |section| section.api_share);
        share.min(crate::usage::API_RESERVE_FROM)
    }

    /// How often a source reads what has changed, in case an event was lost. Zero is never.
    pub fn reconcile_every(&self, source: &str) -> Duration {
        let Some(settings) = self.sources.get(source) else {
            return Duration::ZERO;
        };
        if let Some(every) = settings.reconcile {
            return every.0;
        }
        let mirrors_it =
            |route: &Route| route.is_mirror() && route.sources().any(|name| name == source);
        let is_mirrored = self.enabled_routes().any(|(_, route)| mirrors_it(route));
        if is_mirrored && settings.topic().is_some() {
            MIRROR_RECONCILE_EVERY
        } else {
            Duration::ZERO
        }
    }
}
