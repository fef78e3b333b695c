//! Builtins for strings, and for turning values into strings and back.

use super::{Function, Table};
use crate::stop::{Mistake, Result, unfit, unfit_value};
use crate::value::{Value, json, operators};

pub(super) const FUNCTIONS: Table<Function> = &[
    ("tostring", 0, |input, _| input.text().map(Value::String)),
    ("tojson", 0, |input, _| Ok(json::to_string(input)?.into())),
    ("fromjson", 0, |input, _| match input.as_str() {
        Some(text) => from_json(text),
        None => Err(unfit_value(input, "only strings can be parsed")),
    }),
    ("tonumber", 0, to_number),
    ("toboolean", 0, |input, _| match (input, input.as_str()) {
        (Value::Bool(_), _) => Ok(input.clone()),
        (_, Some(word @ ("true" | "false"))) => Ok((word == "true").into()),
        _ => Err(unfit_value(input, "cannot be parsed as a boolean")),
    }),
    ("utf8bytelength", 0, |input, _| match input.as_str() {
        Some(text) => Ok(text.len().into()),
        None => Err(unfit_value(input, "only strings have UTF-8 byte length")),
    }),
    ("explode", 0, |input, _| {
        let characters = string(input, EXPLODE)?.chars();
        Ok(characters.map(|character| character as usize).collect())
    }),
    ("implode", 0, implode),
    ("ascii_downcase", 0, |input, _| {
        Ok(string(input, EXPLODE)?.to_ascii_lowercase().into())
    }),
    ("ascii_upcase", 0, |input, _| {
        Ok(string(input, EXPLODE)?.to_ascii_uppercase().into())
    }),
    ("ltrim", 0, |input, _| {
        Ok(string(input, TRIM)?.trim_start().into())
    }),
    ("rtrim", 0, |input, _| {
        Ok(string(input, TRIM)?.trim_end().into())
    }),
    ("ltrimstr", 1, |input, prefix| {
        without(input, &prefix[0], |text, prefix| text.strip_prefix(prefix))
    }),
    ("rtrimstr", 1, |input, suffix| {
        without(input, &suffix[0], |text, suffix| text.strip_suffix(suffix))
    }),
    ("startswith", 1, |input, prefix| {
        let needs = "startswith() requires string inputs";
        Ok((string(input, needs)?.starts_with(string(&prefix[0], needs)?)).into())
    }),
    ("endswith", 1, |input, suffix| {
        let needs = "endswith() requires string inputs";
        Ok((string(input, needs)?.ends_with(string(&suffix[0], needs)?)).into())
    }),
    ("split", 1, |input, separator| {
        let needs = "split input and separator must be strings";
        let (text, separator) = (string(input, needs)?, string(&separator[0], needs)?);
        Ok(operators::split(text, separator))
    }),
    ("join", 1, join),
];

const EXPLODE: &str = "explode input must be a string";
const TRIM: &str = "trim input must be a string";

pub(super) fn string<'a>(value: &'a Value, complaint: &str) -> Result<&'a str> {
    value.as_str().ok_or_else(|| unfit(value, complaint))
}

fn from_json(text: &str) -> Result<Value> {
    match json::parse_all(text).as_deref() {
        Some([value]) => Ok(value.clone()),
        _ => Err(Mistake::Parse.saying(format!("Invalid JSON text (while parsing '{text}')"))),
    }
}

fn to_number(input: &Value, _: &[Value]) -> Result<Value> {
    let value = input.as_str().map_or(Ok(input.clone()), from_json)?;
    match value {
        Value::Number(_) => Ok(value),
        _ => Err(unfit_value(input, "cannot be parsed as a number")),
    }
}

fn implode(input: &Value, _: &[Value]) -> Result<Value> {
    let Some(codes) = input.as_array() else {
        return Err(unfit(input, "implode input must be an array"));
    };
    let characters = codes.iter().map(|code| match code.as_f64() {
        Some(code) if !code.is_nan() => {
            let character = u32::try_from(code as i64).ok().and_then(char::from_u32);
            Ok(character.unwrap_or(char::REPLACEMENT_CHARACTER))
        }
        _ => Err(unfit_value(
            code,
            "can't be imploded, unicode codepoint needs to be numeric",
        )),
    });
    characters.collect::<Result<String>>().map(Value::from)
}

/// Anything but two strings leaves the input as it is.
fn without(
    input: &Value,
    affix: &Value,
    strip: for<'a> fn(&'a str, &str) -> Option<&'a str>,
) -> Result<Value> {
    let both = input.as_str().zip(affix.as_str());
    let stripped = both.and_then(|(text, affix)| strip(text, affix));
    Ok(stripped.map_or_else(|| input.clone(), Value::from))
}

fn join(input: &Value, separator: &[Value]) -> Result<Value> {
    let mut joined = String::new();
    for (index, item) in input.items()?.iter().enumerate() {
        if index > 0 {
            append(&mut joined, &separator[0])?;
        }
        match item {
            Value::Bool(_) | Value::Number(_) => joined.push_str(&item.text()?),
            _ => append(&mut joined, item)?,
        }
    }
    Ok(joined.into())
}

/// `text + more`, in place.
pub(super) fn append(text: &mut String, more: &Value) -> Result<()> {
    match more {
        Value::Null => {}
        Value::String(more) => text.push_str(more),
        _ => return operators::add(text.as_str().into(), more.clone()).map(drop),
    }
    Ok(())
}
