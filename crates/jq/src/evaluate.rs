//! Runs a filter once, and turns its result into plain JSON.

use std::io::Write;

use handoff_core::failure::Failure;
use jaq_core::data::JustLut;
use jaq_core::{Ctx, Exn, Vars};
use jaq_json::{Num, Val};
use serde_json::Number;

use crate::compile::Filter;
use crate::{NESTING, OUTPUT_MIB};

/// Runs `filter` on `arguments`, a sequence of JSON values: the input, then each variable. A
/// failure's text completes a sentence that begins "the expression".
pub(crate) fn evaluate(filter: &Filter, arguments: &[u8]) -> Result<Vec<u8>, Failure> {
    let arguments: Result<Vec<Val>, _> = jaq_json::read::parse_many(arguments).collect();
    let mut arguments = arguments
        .map_err(|_| Failure::permanent("was given something that is not JSON"))?
        .into_iter();
    let input = arguments.next().unwrap_or_default();
    let context = Ctx::<JustLut<Val>>::new(&filter.lut, Vars::new(arguments));
    let mut results = filter
        .id
        .run((context, input))
        .map(|result| result.map_err(raised));
    let result = results.next().transpose()?.unwrap_or_default();
    if results.next().transpose()?.is_some() {
        return Err(Failure::permanent(
            "gave more than one result; wrap it in [ ] to get a list",
        ));
    }
    let mut json = Vec::new();
    write(&result, 0, &mut json)?;
    Ok(json)
}

/// The failure for an error that the expression raised. jaq's message quotes values, so it goes
/// into the excerpt, and the error says only what kind of mistake it was. jaq has no error kinds,
/// so that is told from the start of its message.
fn raised(exception: Exn<'_, Val>) -> Failure {
    let Ok(error) = exception.get_err() else {
        return Failure::permanent("stopped without a result");
    };
    let shown = error.to_string();
    let kinds = [
        ("cannot index", "indexed a value of the wrong type"),
        (
            "cannot calculate",
            "calculated with values of the wrong types",
        ),
        (
            "cannot use null",
            "used null, or a missing field, where a value is needed",
        ),
        ("cannot use", "used a value of the wrong type"),
    ];
    let kind = kinds
        .iter()
        .find(|(start, _)| shown.starts_with(start))
        .map_or("raised an error", |(_, kind)| kind);
    Failure::permanent(kind).quoting(&serde_json::from_str(&shown).unwrap_or(shown))
}

/// Writes strict JSON, within the limits on depth and size. jaq's own writer does neither.
fn write(value: &Val, depth: usize, json: &mut Vec<u8>) -> Result<(), Failure> {
    let unwritable = |_| Failure::permanent("gave a result that is not JSON");
    match value {
        Val::Arr(_) | Val::Obj(_) if depth == NESTING => {
            return Err(Failure::permanent(format!(
                "gave a result that is nested more than {NESTING} deep"
            )));
        }
        Val::Arr(items) => {
            json.push(b'[');
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    json.push(b',');
                }
                write(item, depth + 1, json)?;
            }
            json.push(b']');
        }
        Val::Obj(entries) => {
            json.push(b'{');
            for (index, (key, item)) in entries.iter().enumerate() {
                if !matches!(key, Val::TStr(_)) {
                    return Err(Failure::permanent(
                        "gave an object with a key that is not a string",
                    ));
                }
                if index > 0 {
                    json.push(b',');
                }
                write(key, depth, json)?;
                json.push(b':');
                write(item, depth + 1, json)?;
            }
            json.push(b'}');
        }
        Val::TStr(bytes) | Val::BStr(bytes) => {
            serde_json::to_writer(&mut *json, &String::from_utf8_lossy(bytes))
                .map_err(|error| unwritable(error.into()))?
        }
        Val::Num(number) => json.extend(digits(number).bytes()),
        Val::Null | Val::Bool(_) => write!(json, "{value}").map_err(unwritable)?,
    }
    if json.len() > OUTPUT_MIB << 20 {
        return Err(Failure::permanent(format!(
            "gave a result of more than {OUTPUT_MIB} MiB"
        )));
    }
    Ok(())
}

/// As jq writes numbers: `4 / 2` is `2`, NaN is null, and infinity is the largest number.
fn digits(number: &Num) -> String {
    match number {
        Num::Float(float) if float.fract() == 0.0 && float.abs() < 1e17 => {
            (*float as i64).to_string()
        }
        Num::Float(float) => Number::from_f64(float.clamp(f64::MIN, f64::MAX))
            .map_or("null".to_owned(), |number| number.to_string()),
        // jq's literals are looser than JSON's: 01.5
        Num::Dec(text) if text.parse::<Number>().is_err() => digits(&Num::from_dec_str(text)),
        exact => exact.to_string(),
    }
}
