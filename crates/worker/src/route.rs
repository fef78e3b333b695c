//! What all of one route's lanes in a worker share.

use std::sync::Arc;

use handoff_core::Envelope;
use handoff_core::config::{self, Config, ConfigError, HospitalPayload, Located, Payload};
use handoff_salesforce::Org;

use crate::gate::Gate;
use crate::metrics::RouteMetrics;
use crate::stages::lookup::Lookups;
use crate::stages::mapping::Mapping;
use crate::stages::refetch::Refetcher;
use crate::stages::remember::Remember;
use crate::stages::writeback::Writeback;
use crate::targets::{self, Target};

pub(crate) struct Route {
    pub name: String,
    pub config: Arc<Config>,
    pub settings: config::Route,
    pub gate: Gate,
    pub metrics: RouteMetrics,
    pub refetcher: Refetcher,
    pub mapping: Mapping,
    pub lookups: Arc<Lookups>,
    pub target: Box<dyn Target>,
    pub remember: Option<Remember>,
    pub writeback: Option<Writeback>,
}

impl Route {
    pub fn new(
        config: &Arc<Config>,
        name: &str,
        settings: &Located<config::Route>,
        org: &Org,
        lookups: &Arc<Lookups>,
    ) -> Result<Self, ConfigError> {
        Ok(Self {
            name: name.to_owned(),
            config: config.clone(),
            settings: settings.value.clone(),
            gate: Gate::new(name),
            metrics: RouteMetrics::new(name),
            refetcher: Refetcher::new(config, org),
            mapping: Mapping::compile(settings)?,
            lookups: lookups.clone(),
            target: targets::build(&targets::Context {
                config,
                name,
                route: settings,
                org,
            })?,
            remember: settings
                .remember
                .as_ref()
                .map(Remember::compile)
                .transpose()?,
            writeback: settings
                .writeback
                .as_ref()
                .map(|writeback| Writeback::new(config, writeback, org))
                .transpose()?,
        })
    }

    /// Whether the event is for this route at all. One that is not is never parked.
    pub fn concerns(&self, envelope: &Envelope) -> bool {
        envelope.only.as_ref().is_none_or(|only| *only == self.name)
            && self.settings.concerns(envelope)
            && !self
                .writeback
                .as_ref()
                .is_some_and(|writeback| writeback.is_echo(envelope))
    }

    /// Whether a case may hold what a target said, which can repeat any field's value.
    pub fn keeps_answers(&self, source: &str) -> bool {
        self.config.hospital.payload == HospitalPayload::Keep
            && self
                .config
                .sources
                .get(source)
                .is_some_and(|source| source.payload == Payload::Full)
    }
}
