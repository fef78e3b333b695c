//! What a route does to an event before and after its target.

pub mod lookup;
pub mod mapping;
pub mod refetch;
pub mod remember;
pub mod writeback;

use std::collections::BTreeMap;

use handoff_core::Fields;
use handoff_core::config::{ConfigError, Expression};
use handoff_core::failure::Failure;
use handoff_jq::Program;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The jq variables of every expression whose input is the envelope.
pub const VARIABLES: [&str; 3] = ["remembered", "parent", "lookups"];
/// Those of an expression whose input is an answer or a failure.
const ANSWER_VARIABLES: [&str; 2] = ["event", "remembered"];

/// The values of [`VARIABLES`] for one event.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scope {
    pub remembered: Value,
    pub parent: Value,
    pub lookups: Value,
}

impl Scope {
    pub fn variables(&self) -> [&Value; 3] {
        [&self.remembered, &self.parent, &self.lookups]
    }
}

/// As in jq, everything holds but null and false.
pub fn holds(value: &Value) -> bool {
    !matches!(value, Value::Null | Value::Bool(false))
}

/// Expressions that each give the value of a name.
pub struct NamedPrograms(Vec<(String, Program)>);

impl NamedPrograms {
    pub fn compile(
        named: &BTreeMap<impl ToString, Expression>,
        variables: &[&str],
    ) -> Result<Self, ConfigError> {
        let compile = |(name, expression): (&_, _)| {
            Ok((
                ToString::to_string(name),
                Program::compile(expression, variables)?,
            ))
        };
        named
            .iter()
            .map(compile)
            .collect::<Result<_, _>>()
            .map(Self)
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
            values.insert(name.clone(), program.run(input, variables).await?);
        }
        Ok(values)
    }
}
