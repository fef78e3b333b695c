//! How one JSON value differs from another.

use serde_json::Value;

/// One line for each difference, with its path.
pub fn differences(expected: &Value, actual: &Value) -> Vec<String> {
    let mut found = Vec::new();
    compare("", Some(expected), Some(actual), &mut found);
    found
}

fn compare(path: &str, expected: Option<&Value>, actual: Option<&Value>, found: &mut Vec<String>) {
    match (expected, actual) {
        (Some(Value::Object(expected)), Some(Value::Object(actual))) => {
            let added = actual.keys().filter(|key| !expected.contains_key(*key));
            for key in expected.keys().chain(added) {
                let path = format!("{path}.{key}");
                compare(&path, expected.get(key), actual.get(key), found);
            }
        }
        (Some(Value::Array(expected)), Some(Value::Array(actual))) => {
            for index in 0..expected.len().max(actual.len()) {
                let path = format!("{path}[{index}]");
                compare(&path, expected.get(index), actual.get(index), found);
            }
        }
        (Some(Value::Number(expected)), Some(Value::Number(actual)))
            if digits(expected.as_str()) == digits(actual.as_str()) => {}
        _ if expected == actual => {}
        _ => {
            let path = if path.is_empty() { "." } else { path };
            let expected = expected.map_or("nothing".to_owned(), Value::to_string);
            let actual = actual.map_or("nothing".to_owned(), Value::to_string);
            found.push(format!("{path}: expected {expected}, got {actual}"));
        }
    }
}

/// The number without trailing zeros, since formatters write either 5.0 or 5. Comparing as doubles
/// would miss a wrong last digit of a long number.
fn digits(number: &str) -> &str {
    if number.contains('.') && !number.contains(['e', 'E']) {
        number.trim_end_matches('0').trim_end_matches('.')
    } else {
        number
    }
}
