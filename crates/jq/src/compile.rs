//! From text to a filter that can reach nothing but its input and its variables.

use serde::{Deserialize, Serialize};

use crate::syntax::{self, Name, Term};
use crate::unknowns::Unknowns;
use crate::{builtins, on_large_stack};

/// An expression's text and the names of its variables: all that is needed to compile it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Script {
    pub text: String,
    /// Each with its `$`.
    pub variables: Vec<String>,
    /// Set for a condition that is to be decided without these parts of its input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unknown: Option<Vec<Vec<String>>>,
}

/// An expression in which every name is defined.
pub(crate) struct Filter {
    pub term: Term,
    pub variables: Vec<String>,
}

impl Script {
    /// Whether it compiles. Unlike [`Self::filter`], it can be called on any thread.
    pub fn check(&self) -> Result<(), String> {
        on_large_stack(|| self.filter().map(drop)).map_err(|error| error.to_string())?
    }

    pub fn filter(&self) -> Result<Filter, String> {
        let parsed =
            syntax::parse(&self.text).map_err(|error| self.located(error.at, &error.problem))?;
        for name in parsed.free {
            if let Some(problem) = self.undefined(name) {
                return Err(self.located(name.text, &problem));
            }
        }
        Ok(Filter {
            term: match &self.unknown {
                Some(paths) => Unknowns(paths).guard(parsed.term),
                None => parsed.term,
            },
            variables: self.variables.clone(),
        })
    }

    fn undefined(&self, Name { text, arity }: Name) -> Option<String> {
        if !text.starts_with('$') {
            let is_missing = !builtins::is_offered(text, arity);
            return is_missing.then(|| format!("there is no function {text}/{arity}"));
        }
        match &self.variables[..] {
            known if known.iter().any(|variable| variable == text) => None,
            [] => Some(format!("there is no variable {text}")),
            known => Some(format!(
                "there is no variable {text}; here there are {}",
                known.join(", ")
            )),
        }
    }

    /// Puts the line and column of `part`, which must be a slice of the text, in front of `problem`.
    fn located(&self, part: &str, problem: &str) -> String {
        let offset = part.as_ptr().addr().wrapping_sub(self.text.as_ptr().addr());
        let before = self.text.get(..offset).unwrap_or(&self.text);
        let line = before.split('\n').count();
        let start_of_line = before.rsplit('\n').next().unwrap_or_default();
        let column = start_of_line.chars().count() + 1;
        format!("line {line}, column {column} of the jq expression: {problem}")
    }
}
