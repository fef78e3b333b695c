//! Runs a filter once, and turns its result into plain JSON.

use handoff_core::failure::Failure;

use crate::compile::Filter;
use crate::interpreter::{self, Scope};
use crate::stop::Stop;
use crate::value::json::{self, Excess, Writer};
use crate::{NESTING, OUTPUT_MIB};

const WRITER: Writer = Writer {
    deepest: NESTING,
    longest: OUTPUT_MIB << 20,
    keeps_literals: true,
};

/// Runs `filter` on `arguments`, a sequence of JSON values: the input, then each variable. A
/// failure's text completes a sentence that begins "the expression".
pub(crate) fn evaluate(filter: &Filter, arguments: &[u8]) -> Result<Vec<u8>, Failure> {
    let mut arguments = (str::from_utf8(arguments).ok().and_then(json::parse_all))
        .ok_or_else(|| Failure::permanent("was given something that is not JSON"))?
        .into_iter();
    let input = arguments.next().unwrap_or_default();
    let mut scope = Scope::default();
    for (name, value) in filter.variables.iter().zip(arguments) {
        scope = scope.with_variable(name, value);
    }
    let mut result = None;
    let mut keep_one = |item: interpreter::Item| match result.replace(item.value) {
        None => Ok(()),
        Some(_) => Err(Stop::Enough),
    };
    interpreter::run(&filter.term, &scope, input.into(), &mut keep_one).map_err(stopped)?;
    match WRITER.write(&result.unwrap_or_default()) {
        Ok(json) => Ok(json.into_bytes()),
        Err(Excess::TooDeep) => Err(Failure::permanent(format!(
            "gave a result that is nested more than {NESTING} deep"
        ))),
        Err(Excess::TooLong) => Err(Failure::permanent(format!(
            "gave a result of more than {OUTPUT_MIB} MiB"
        ))),
    }
}

fn stopped(stop: Stop) -> Failure {
    match stop {
        // jq's messages quote values, so they go into the excerpt and never into the error.
        Stop::Error(mistake, message) => {
            Failure::permanent(mistake.description()).quoting(&message.text().unwrap_or_default())
        }
        Stop::Unsupported(what) => Failure::permanent(what),
        Stop::Enough => {
            Failure::permanent("gave more than one result; wrap it in [ ] to get a list")
        }
    }
}
