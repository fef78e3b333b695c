//! What all of one route's lanes in a worker share.

use std::sync::Arc;

use handoff_core::config::{self, Config, ConfigError};

use crate::breaker::SharedBreaker;
use crate::pipeline::Pipeline;
use crate::stages::lookup::Lookups;
use crate::targets::Context;

/// A configured route, compiled and ready to run.
pub(crate) struct Route {
    pub name: String,
    pub config: Arc<Config>,
    pub settings: config::Route,
    pub breaker: SharedBreaker,
    pub pipeline: Pipeline,
}

impl Route {
    pub fn new(context: &Context<'_>, lookups: &Arc<Lookups>) -> Result<Self, ConfigError> {
        Ok(Self {
            name: context.name.to_owned(),
            config: context.config.clone(),
            settings: context.route.value.clone(),
            breaker: SharedBreaker::new(context.name),
            pipeline: Pipeline::new(context, lookups)?,
        })
    }
}
