//! `handoff transform`: sample events, and how a request differs from the one expected.

use handoff_core::config::Config;
use handoff_core::{ChangeType, Envelope, Fields};
use serde_json::{Value, json};

/// What a sample leaves out is the same on every run, so that its request is too.
pub fn sample(config: &Config, source: &str, given: Fields) -> serde_json::Result<Envelope> {
    let entity = config
        .sources
        .get(source)
        .and_then(|source| source.objects().into_iter().next())
        .unwrap_or_default();
    let mut envelope = Envelope::new("sample".to_owned(), source, "", &entity, ChangeType::Update);
    (envelope.commit_timestamp, envelope.received_at) = Default::default();
    let mut whole: Fields = serde_json::from_value(json!(envelope))?;
    if let Some(record) = given.get("recordId").filter(|record| record.is_string()) {
        whole.insert("sequenceKey".to_owned(), record.clone());
    }
    for (key, value) in given {
        if whole.insert(key.clone(), value).is_none()
            && !["incomplete", "reason", "only"].contains(&key.as_str())
        {
            return Err(serde::de::Error::custom(format!(
                "it has no key {key:?}; field values go under \"fields\""
            )));
        }
    }
    serde_json::from_value(whole.into())
}

/// One line for each.
pub fn differences(expected: &Value, actual: &Value) -> Vec<String> {
    let mut found = Vec::new();
    compare("", Some(expected), Some(actual), &mut found);
    found
}

fn compare(path: &str, expected: Option<&Value>, actual: Option<&Value>, found: &mut Vec<String>) {
    match (expected, actual) {
        (Some(Value::Object(expected)), Some(Value::Object(actual))) => {
            for key in expected
                .keys()
                .chain(actual.keys().filter(|key| !expected.contains_key(*key)))
            {
                compare(
                    &format!("{path}.{key}"),
                    expected.get(key),
                    actual.get(key),
                    found,
                );
            }
        }
        (Some(Value::Array(expected)), Some(Value::Array(actual))) => {
            for index in 0..expected.len().max(actual.len()) {
                compare(
                    &format!("{path}[{index}]"),
                    expected.get(index),
                    actual.get(index),
                    found,
                );
            }
        }
        (Some(Value::Number(expected)), Some(Value::Number(actual)))
            if digits(expected.as_str()) == digits(actual.as_str()) => {}
        _ if expected == actual => {}
        _ => {
            let shown =
                |value: Option<&Value>| value.map_or("nothing".to_owned(), Value::to_string);
            found.push(format!(
                "{}: expected {}, got {}",
                if path.is_empty() { "." } else { path },
                shown(expected),
                shown(actual)
            ));
        }
    }
}

/// 5.0 is 5, and formatters write either. Comparing as doubles would miss a wrong last digit of a long number.
fn digits(number: &str) -> &str {
    if number.contains('.') && !number.contains(['e', 'E']) {
        number.trim_end_matches('0').trim_end_matches('.')
    } else {
        number
    }
}
