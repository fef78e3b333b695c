//! Values as SOQL literals. Nothing from outside enters a query in any other way.

use bigdecimal::BigDecimal;
use handoff_core::time;
use jiff::Timestamp;

use super::FieldType;
use crate::ids;

const LARGEST_EXPONENT: i64 = 400;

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
        // An external id can have more digits than a float keeps.
        FieldType::Double => value
            .parse::<BigDecimal>()
            .ok()
            .filter(|number| number.fractional_digit_count().abs() <= LARGEST_EXPONENT)
            .map(|number| number.normalized().to_plain_string()),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_keeps_every_digit_however_it_is_written() {
        let number = |text| literal(text, FieldType::Double);
        for text in [
            "123456789012345678",
            "123456789012345678.0",
            "1.23456789012345678E17",
        ] {
            assert_eq!(number(text).unwrap(), "123456789012345678");
        }
        assert_eq!(number("-100.50").unwrap(), "-100.5");
        assert_eq!(
            [number("1e999999999"), number("1 OR 1=1"), number("NaN")],
            [None, None, None]
        );
    }
}
