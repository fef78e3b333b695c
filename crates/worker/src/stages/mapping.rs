//! A route's `when`, the keys of its lookups, and its `transform`.

use handoff_core::config::{self, ConfigError};
use handoff_core::failure::Failure;
use handoff_core::{Envelope, Fields};
use handoff_jq::Program;
use serde_json::Value;

use super::NamedPrograms;
use crate::scope::{Scope, VARIABLES, is_truthy};

/// The jq expressions that a route runs before it calls its target.
pub struct Mapping {
    when: Option<Program>,
    /// Whether `when` uses `$remembered`.
    pub when_reads_memory: bool,
    lookup_keys: NamedPrograms,
    transform: Option<Program>,
}

impl Mapping {
    pub fn compile(route: &config::Route) -> Result<Self, ConfigError> {
        // Each sees only the variables that the pipeline knows by then.
        Ok(Self {
            when: route
                .when
                .as_ref()
                .map(|when| Program::compile(when, &VARIABLES[..1]))
                .transpose()?,
            when_reads_memory: route
                .when
                .as_ref()
                .is_some_and(|when| Program::compile(when, &[]).is_err()),
            lookup_keys: NamedPrograms::compile(&route.lookups, &VARIABLES[..2])?,
            transform: route
                .transform
                .as_ref()
                .map(|transform| Program::compile(transform, &VARIABLES))
                .transpose()?,
        })
    }

    /// Whether `when` holds.
    pub async fn wants(&self, envelope: &Envelope, scope: &Scope) -> Result<bool, Failure> {
        match &self.when {
            Some(when) => Ok(is_truthy(&when.run(envelope, &scope.variables()).await?)),
            None => Ok(true),
        }
    }

    pub async fn lookup_keys(&self, envelope: &Envelope, scope: &Scope) -> Result<Fields, Failure> {
        self.lookup_keys.run(envelope, &scope.variables()).await
    }

    /// What `transform` gives, if the route has one.
    pub async fn body(&self, envelope: &Envelope, scope: &Scope) -> Result<Option<Value>, Failure> {
        match &self.transform {
            Some(transform) => transform.run(envelope, &scope.variables()).await.map(Some),
            None => Ok(None),
        }
    }
}
