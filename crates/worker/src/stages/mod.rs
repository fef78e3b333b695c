//! What a route does to an event before and after its target.

pub mod completion;
pub mod echoes;
pub mod filter_fields;
pub mod lookup;
pub mod lost;
pub mod mapping;
pub mod memory;
pub mod named;
pub mod parent;
pub mod record_reads;
pub mod records;
pub mod refetch;
pub mod remember;
pub mod searches;
pub mod seeds;
pub mod writeback;

use std::collections::BTreeMap;

use handoff_core::Fields;
use handoff_core::config::{ConfigError, Expression};
use handoff_core::failure::Failure;
use handoff_journal::Error;
use handoff_jq::Program;
use serde::Serialize;
use serde_json::Value;

/// The jq variables of an expression whose input is a target's answer or a failure.
const ANSWER_VARIABLES: [&str; 2] = ["event", "remembered"];

/// jq expressions that each give the value of one name.
pub struct NamedPrograms(Vec<(String, Program)>);

impl NamedPrograms {
    pub fn compile(
        named: &BTreeMap<impl ToString, Expression>,
        variables: &[&str],
    ) -> Result<Self, ConfigError> {
        let mut programs = Vec::new();
        for (name, expression) in named {
            programs.push((name.to_string(), Program::compile(expression, variables)?));
        }
        Ok(Self(programs))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub async fn run(
        &self,
        input: &impl Serialize,
        variables: &[&Value],
    ) -> Result<Fields, Failure> {
        let mut values = Fields::new();
        for (name, program) in &self.0 {
            let value = program.run(input, variables).await?;
            if handoff_core::json::has_unreadable(&value) {
                let problem = format!("the value for {name} is not valid JSON in the answer");
                return Err(Failure::permanent(problem));
            }
            values.insert(name.clone(), value);
        }
        Ok(values)
    }
}

/// What an error from Handoff's own stores means for the event that met it.
pub fn store_failure(error: Error) -> Failure {
    match error {
        Error::Missing(_) | Error::Unreadable { .. } | Error::Unsuitable(_) => {
            Failure::permanent(error.to_string())
        }
        error => Failure::outage(error.to_string()),
    }
}
