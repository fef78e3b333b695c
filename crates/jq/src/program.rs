//! An expression that is known to compile.

use std::fmt;
use std::sync::Arc;

use handoff_core::config::{ConfigError, Expression, Place};
use handoff_core::failure::Failure;
use serde::Serialize;
use serde_json::Value;

use crate::compile::Script;
use crate::queue::Queue;

const USUAL_ARGUMENT_BYTES: usize = 1536;

/// A jq expression that is known to compile, and can be run on events. Clones are cheap.
#[derive(Clone)]
pub struct Program(Arc<Checked>);

struct Checked {
    place: Place,
    script: Script,
    queue: Arc<Queue>,
    /// For each variable, whether the text names it. The others are not worth sending.
    mentioned: Vec<bool>,
}

impl Program {
    /// `variables` are the names, without `$`, of the values that every run is given.
    pub fn compile(expression: &Expression, variables: &[&str]) -> Result<Self, ConfigError> {
        let text = expression.text(std::fs::read_to_string)?;
        Self::compile_text(&text, &text.place, variables)
    }

    /// Like [`Self::compile`], for jq that is part of some other setting. Errors point at `place`.
    pub fn compile_text(
        text: &str,
        place: &Place,
        variables: &[&str],
    ) -> Result<Self, ConfigError> {
        let variables = variables.iter().map(|name| format!("${name}")).collect();
        let script = Script {
            text: text.to_owned(),
            variables,
            unknown: None,
        };
        script.check().map_err(|problem| place.error(problem))?;
        Self::of(script, place)
    }

    fn of(script: Script, place: &Place) -> Result<Self, ConfigError> {
        Ok(Self(Arc::new(Checked {
            place: place.clone(),
            queue: Queue::new(serde_json::to_vec(&script).map_err(|error| place.error(error))?),
            mentioned: script
                .variables
                .iter()
                .map(|name| script.text.contains(name))
                .collect(),
            script,
        })))
    }

    /// This expression as a condition that fails unless it can be decided without its variables, the
    /// time, and the parts of its input that these paths lead to.
    pub fn not_knowing(&self, paths: Vec<Vec<String>>) -> Result<Self, ConfigError> {
        let script = Script {
            unknown: Some(paths),
            ..self.0.script.clone()
        };
        Self::of(script, &self.0.place)
    }

    pub fn place(&self) -> &Place {
        &self.0.place
    }

    /// Returns the expression's one result, or null if it has none. `variables` are in the order
    /// that [`Self::compile`] was given their names; any left out are null.
    pub async fn run(
        &self,
        input: &impl Serialize,
        variables: &[&Value],
    ) -> Result<Value, Failure> {
        let outcome = async {
            let arguments = self.arguments(input, variables);
            let arguments = arguments
                .map_err(|_| Failure::permanent("was given something that is not JSON"))?;
            self.0.queue.run(arguments).await
        };
        outcome.await.map_err(|failure| Failure {
            excerpt: failure.excerpt,
            ..Failure::new(
                failure.class,
                format!("the jq expression at {} {}", self.0.place, failure.error),
            )
        })
    }

    fn arguments(
        &self,
        input: &impl Serialize,
        variables: &[&Value],
    ) -> serde_json::Result<Vec<u8>> {
        let mut arguments = Vec::with_capacity(USUAL_ARGUMENT_BYTES);
        serde_json::to_writer(&mut arguments, input)?;
        for (index, &mentioned) in self.0.mentioned.iter().enumerate() {
            arguments.push(b'\n');
            serde_json::to_writer(&mut arguments, &variables.get(index).filter(|_| mentioned))?;
        }
        Ok(arguments)
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Program({})", self.0.place)
    }
}
