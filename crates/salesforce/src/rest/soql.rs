//! Values as SOQL literals. Nothing from outside enters a query in any other way.

use handoff_core::time;
use jiff::Timestamp;

use super::FieldType;
use crate::ids;

pub(super) fn text(value: &str) -> String {
    let mut literal = String::from("'");
    for character in value.chars() {
        match character {
            '\'' | '"' | '\\' => literal.extend(['\\', character]),
            '\n' => literal.push_str("\\n"),
            '\r' => literal.push_str("\\r"),
            '\t' => literal.push_str("\\t"),
            '\x08' => literal.push_str("\\b"),
            '\x0c' => literal.push_str("\\f"),
            _ => literal.push(character),
        }
    }
    literal + "'"
}

pub(super) fn instant(at: Timestamp) -> String {
    time::format(at).replace(".000Z", "Z")
}

pub(super) fn id_in(ids: &[String]) -> String {
    let literals: Vec<String> = ids.iter().map(|id| text(id)).collect();
    format!("Id IN ({})", literals.join(","))
}

/// `value` as a literal for a field of this type, or `None` if no such field can hold it.
pub(super) fn literal(value: &str, field_type: FieldType) -> Option<String> {
    match field_type {
        FieldType::Id => ids::to_18(value).map(|id| text(&id)),
        FieldType::Boolean => value.parse::<bool>().ok().map(|truth| truth.to_string()),
        FieldType::Int => value
            .trim_end_matches(".0")
            .parse::<i64>()
            .ok()
            .map(|number| number.to_string()),
        FieldType::Double => value
            .parse::<f64>()
            .ok()
            .filter(|number| number.is_finite())
            .map(|number| number.to_string()),
        FieldType::Date => value
            .parse::<jiff::civil::Date>()
            .ok()
            .map(|date| date.to_string()),
        FieldType::DateTime => value.parse().ok().map(instant),
        FieldType::Time => value
            .trim_end_matches('Z')
            .parse::<jiff::civil::Time>()
            .ok()
            .map(|clock| format!("{clock:.3}Z")),
        FieldType::Compound | FieldType::Base64 | FieldType::Other => Some(text(value)),
    }
}

/// The path of a `query` or `queryAll` call.
pub(super) fn path(resource: &str, soql: &str) -> String {
    let encoded: String = url::form_urlencoded::byte_serialize(soql.as_bytes()).collect();
    format!("{resource}?q={encoded}")
}
