//! JSON from other systems: its limits, and dropping what is excluded.

use handoff_core::config::ApiName;
use handoff_core::failure::Failure;
use handoff_core::json::{self, RESERVED_KEY};
use serde_json::Value;

const MESSAGE_MIB: usize = 4;
const NESTING: usize = 64;
/// Above the limit by enough for whatever wraps a reply's rows, and below what jq and the parser can take.
pub const READ_DEPTH: usize = 96;

/// Parses a message within the limits. The error never quotes the message.
pub fn parse(bytes: &[u8]) -> Result<Value, Failure> {
    check_size(bytes.len())?;
    json::read(bytes, READ_DEPTH).map_err(|error| {
        Failure::permanent(format!(
            "the message is not JSON (line {}, column {})",
            error.line(),
            error.column()
        ))
    })
}

pub fn check_size(bytes: usize) -> Result<(), Failure> {
    if bytes > MESSAGE_MIB << 20 {
        let problem = format!("the message is over the limit of {MESSAGE_MIB} MiB");
        return Err(Failure::permanent(problem));
    }
    Ok(())
}

/// Drops the excluded keys, at any depth, and refuses what is nested beyond the limit or could not
/// be read.
pub fn clean(value: &mut Value, excluded: &[ApiName]) -> Result<(), Failure> {
    clean_within(value, excluded, NESTING)?;
    if json::has_unreadable(value) {
        return Err(Failure::permanent(
            "the message has a value that is not JSON, such as NaN or text that is not UTF-8",
        ));
    }
    Ok(())
}

fn clean_within(
    value: &mut Value,
    excluded: &[ApiName],
    levels_left: usize,
) -> Result<(), Failure> {
    match value {
        Value::Array(_) | Value::Object(_) if levels_left == 0 => Err(Failure::permanent(format!(
            "the message is nested more than {NESTING} deep"
        ))),
        Value::Array(items) => items
            .iter_mut()
            .try_for_each(|item| clean_within(item, excluded, levels_left - 1)),
        // A worker could not read it back.
        Value::Object(entries) if entries.keys().any(|key| key.starts_with(RESERVED_KEY)) => Err(
            Failure::permanent(format!("the message has a key that begins {RESERVED_KEY}")),
        ),
        Value::Object(entries) => {
            entries.retain(|key, _| !excluded.iter().any(|name| name.is_same_key(key)));
            entries
                .values_mut()
                .try_for_each(|item| clean_within(item, excluded, levels_left - 1))
        }
        _ => Ok(()),
    }
}

/// Whether [`clean`] would drop anything for this name.
pub(super) fn has_key(value: &Value, name: &ApiName) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| has_key(item, name)),
        Value::Object(entries) => entries
            .iter()
            .any(|(key, item)| name.is_same_key(key) || has_key(item, name)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nesting_limit_is_exact_and_brackets_in_strings_do_not_count() {
        let nested =
            |depth: usize| format!(r#"{}"]\\\"[[{{"{}"#, "[".repeat(depth), "]".repeat(depth));
        let read = |depth| clean(&mut parse(nested(depth).as_bytes())?, &[]);
        assert_eq!(read(NESTING), Ok(()));
        for depth in [NESTING + 1, READ_DEPTH, READ_DEPTH + 1, 100_000] {
            let error = read(depth).unwrap_err().error;
            assert!(error.contains("nested more than 64"), "{depth}");
        }
    }
}
