//! JSON from other systems: its limits, and dropping what is excluded.

use handoff_core::config::ApiName;
use handoff_core::failure::Failure;
use serde_json::Value;

const MESSAGE_MIB: usize = 4;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const NESTING: usize = 64;
/// Above the limit by enough for whatever wraps a reply's rows, and below what jq and the parser can take.
const CUT_AT: usize = 96;
/// The parser gives keys that begin so a meaning of its own, so a worker could not read them back.
const RESERVED_KEY: &str = "$serde_json::private::";

/// Parses a message within the limits. The error never quotes the message.
pub fn parse(bytes: &[u8]) -> Result<Value, Failure> {
    check_size(bytes.len())?;
    let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
    serde_json::from_slice(&cut_nesting(bytes)).map_err(|error| {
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

/// Puts null for whatever lies far too deep, so that one such row is refused by itself and not with its whole page.
pub fn cut_nesting(json: &[u8]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(json.len());
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut is_escaped = false;
    for &byte in json {
        let depth_before = depth;
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' if in_string => is_escaped = true,
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth_before.max(depth) <= CUT_AT {
            kept.push(byte);
        } else if depth_before == CUT_AT {
            kept.extend(b"null");
        }
    }
    kept
}

/// Drops the excluded keys, at any depth, and refuses what is nested beyond the limit.
pub fn clean(value: &mut Value, excluded: &[ApiName]) -> Result<(), Failure> {
    clean_within(value, excluded, NESTING)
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
        Value::Object(entries) if entries.keys().any(|key| key.starts_with(RESERVED_KEY)) => Err(
            Failure::permanent(format!("the message has a key that begins {RESERVED_KEY}")),
        ),
        Value::Object(entries) => {
            entries.retain(|key, _| !excluded.iter().any(|name| name.eq_ignore_ascii_case(key)));
            entries
                .values_mut()
                .try_for_each(|item| clean_within(item, excluded, levels_left - 1))
        }
        _ => Ok(()),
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
        for depth in [NESTING + 1, CUT_AT, CUT_AT + 1, 100_000] {
            assert!(
                read(depth)
                    .unwrap_err()
                    .error
                    .contains("nested more than 64"),
                "{depth}"
            );
        }
        assert_eq!(
            cut_nesting(nested(CUT_AT).as_bytes()),
            nested(CUT_AT).as_bytes()
        );
    }
}
