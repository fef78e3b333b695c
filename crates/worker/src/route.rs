//! What all of one route's lanes in a worker share.

use std::sync::Arc;

use handoff_core::Envelope;
use handoff_core::config::{self, Config, ConfigError, HospitalPayload, Located, Payload};
use handoff_salesforce::Org;

use crate::gate::Gate;
use crate::refetch::Refetcher;
use crate::target::{self, Target};

pub(crate) struct Route {
    pub name: String,
    pub config: Arc<Config>,
    pub settings: config::Route,
    pub gate: Gate,
    pub refetcher: Refetcher,
    pub target: Box<dyn Target>,
}

impl Route {
    pub fn new(
        config: &Arc<Config>,
        name: &str,
        settings: &Located<config::Route>,
        org: &Org,
    ) -> Result<Self, ConfigError> {
        Ok(Self {
            name: name.to_owned(),
            config: config.clone(),
            settings: settings.value.clone(),
            gate: Gate::new(name),
            refetcher: Refetcher::new(config, org),
            target: target::build(&target::Context { config, name, route: settings, org })?,
        })
    }

    /// Whether the event is for this route at all. One that is not is never parked.
    pub fn concerns(&self, envelope: &Envelope) -> bool {
        envelope.only.as_ref().is_none_or(|only| *only == self.name)
    }

    /// Whether a case may quote what a target said, which can repeat any field's value.
    pub fn keeps_excerpts(&self, source: &str) -> bool {
        self.config.hospital.payload == HospitalPayload::Keep
            && self.config.sources.get(source).is_some_and(|source| source.payload == Payload::Full)
    }
}
