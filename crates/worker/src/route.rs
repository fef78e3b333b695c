//! What all of one route's lanes in a worker share.

use std::sync::Arc;

use handoff_core::config::{self, Config, ConfigError};
use handoff_journal::Unfinished;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::breaker::SharedBreaker;
use crate::pipeline::Pipeline;
use crate::stages::lookup::Lookups;
use crate::stages::refetch::Refetcher;
use crate::targets::{Context, Keeper};

/// A configured route, compiled and ready to run.
pub(crate) struct Route {
    pub name: String,
    pub config: Arc<Config>,
    pub settings: config::Route,
    pub breaker: SharedBreaker,
    pub pipeline: Pipeline,
    /// Only a mirror has one.
    pub keeper: Option<Arc<Keeper>>,
    /// When a lane last asked whether the route is past a change of key, which change, and the answer.
    pub last_key_change_look: Mutex<Option<(Instant, u64, Option<Unfinished>)>>,
}

impl Route {
    pub fn new(
        context: &Context<'_>,
        lookups: &Arc<Lookups>,
        refetcher: &Arc<Refetcher>,
    ) -> Result<Self, ConfigError> {
        Ok(Self {
            name: context.name.to_owned(),
            config: context.config.clone(),
            settings: context.route.value.clone(),
            breaker: SharedBreaker::new(context.name),
            pipeline: Pipeline::new(context, lookups, refetcher)?,
            keeper: Keeper::new(context)?,
            last_key_change_look: Mutex::default(),
        })
    }
}
