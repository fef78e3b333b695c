//! From text to a filter that can reach nothing but its input and its variables.

use jaq_core::compile::Undefined;
use jaq_core::data::JustLut;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_json::Val;
use serde::{Deserialize, Serialize};

use handoff_core::text::printable;

use crate::slices;

pub(crate) type Filter = jaq_core::Filter<JustLut<Val>>;

/// Functions that are left out because they reach outside the expression. jaq itself lacks `input`,
/// `inputs` and `$ENV`.
const FORBIDDEN: [&str; 7] = [
    "debug",
    "debug_empty",
    "env",
    "halt",
    "halt_error",
    "stderr",
    "stderr_empty",
];

/// An expression's text and the names of its variables: all that is needed to compile it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Script {
    pub text: String,
    /// Each with its `$`.
    pub variables: Vec<String>,
}

impl Script {
    /// Compiles the text exactly as the user wrote it, so that an error's column is right.
    pub fn check(&self) -> Result<(), String> {
        self.compile(&self.text).map(drop)
    }

    /// Compiles the text for running, with its slices rewritten to accept null.
    pub fn filter(&self) -> Result<Filter, String> {
        self.compile(&slices::as_indexes(&self.text))
    }

    fn compile(&self, code: &str) -> Result<Filter, String> {
        let prelude = load::parse(include_str!("prelude.jq"), |parser| parser.defs())
            .into_iter()
            .flatten();
        let definitions = jaq_core::defs()
            .chain(jaq_std::defs())
            .chain(jaq_json::defs())
            .chain(prelude);
        let natives = jaq_core::funs()
            .chain(jaq_std::funs())
            .chain(jaq_json::funs());
        let arena = Arena::default();
        let unreadable = |errors: load::Errors<&str, ()>| {
            errors
                .first()
                .and_then(|(_, error)| syntax_error(code, error))
                .unwrap_or_default()
        };
        let modules =
            Loader::new(definitions.filter(|definition| !FORBIDDEN.contains(&definition.name)))
                .load(&arena, File { code, path: () })
                .map_err(unreadable)?;
        load::import(&modules, |_| Err(String::new())).map_err(unreadable)?;
        jaq_core::Compiler::default()
            .with_funs(natives.filter(|(name, ..)| !FORBIDDEN.contains(name)))
            .with_global_vars(self.variables.iter().map(String::as_str))
            .compile(modules)
            .map_err(|errors| {
                let first = errors.iter().flat_map(|(_, undefined)| undefined).next();
                first
                    .map(|(name, kind)| located(code, name, &self.undefined(name, kind)))
                    .unwrap_or_default()
            })
    }

    fn undefined(&self, name: &str, kind: &Undefined) -> String {
        match kind {
            Undefined::Var if !self.variables.is_empty() => {
                format!(
                    "there is no variable {name}; here there are {}",
                    self.variables.join(", ")
                )
            }
            Undefined::Filter(arity) => format!("there is no function {name}/{arity}"),
            _ => format!("there is no {} {name}", kind.as_str()),
        }
    }
}

fn syntax_error(code: &str, error: &load::Error<&str>) -> Option<String> {
    let (expected, found) = match error {
        load::Error::Io(imports) => {
            return Some(located(
                code,
                imports.first()?.0,
                "import and include are not available",
            ));
        }
        load::Error::Lex(errors) => errors
            .first()
            .map(|(expected, found)| (expected.as_str(), *found))?,
        load::Error::Parse(errors) => errors
            .first()
            .map(|(expected, found)| (expected.as_str(), *found))?,
    };
    let shown = if found.is_empty() {
        "the end".to_owned()
    } else {
        format!("`{}`", printable(found, 20))
    };
    Some(located(
        code,
        found,
        &format!("expected {expected}, found {shown}"),
    ))
}

/// Puts the line and column of `part`, which must be a slice of `code`, in front of `problem`.
fn located(code: &str, part: &str, problem: &str) -> String {
    let offset = part.as_ptr().addr().wrapping_sub(code.as_ptr().addr());
    let before = code.get(..offset).unwrap_or(code);
    let line = before.split('\n').count();
    let start_of_line = before.rsplit('\n').next().unwrap_or_default();
    let column = start_of_line.chars().count() + 1;
    format!("line {line}, column {column} of the jq expression: {problem}")
}
