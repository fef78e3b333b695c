//! What objects and fields are called in PostgreSQL, and which types hold them.

use handoff_core::keys;
use handoff_salesforce::FieldType;

use super::super::values::LONGEST_NAME;

const HASH_CHARS: usize = 16;

/// PostgreSQL would cut a long name short. No API name has a `$`, so none can equal a shortened one.
pub(super) fn name(api_name: &str) -> String {
    let name = api_name.to_ascii_lowercase();
    if name.len() <= LONGEST_NAME {
        return name;
    }
    format!(
        "{name:.start$}${:.HASH_CHARS$}",
        keys::digest([name.as_str()]),
        start = LONGEST_NAME - HASH_CHARS - 1
    )
}

pub(super) fn column_type(field_type: FieldType) -> &'static str {
    match field_type {
        FieldType::Boolean => "boolean",
        FieldType::Int | FieldType::Double => "numeric",
        FieldType::Date => "date",
        FieldType::DateTime => "timestamp with time zone",
        _ => "text",
    }
}

/// Whether a field of this type could have this JSON value. If not, it has been retyped.
pub(super) fn fits(field_type: FieldType, json: &str) -> bool {
    let text = json.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    match (field_type, text) {
        _ if json == "null" => true,
        (FieldType::Boolean, _) => matches!(json, "true" | "false"),
        (FieldType::Int | FieldType::Double, _) => {
            json.starts_with(|first: char| first == '-' || first.is_ascii_digit())
        }
        (FieldType::Date, Some(text)) => {
            text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok()
        }
        (FieldType::DateTime, Some(text)) => text.parse::<jiff::Timestamp>().is_ok(),
        _ => text.is_some(),
    }
}

/// A column's values as an envelope writes them, whatever the session's time zone and date style.
pub(super) fn as_text(column: &str, column_type: &str) -> String {
    match column_type {
        "date" => format!("to_char({column}::timestamp, 'YYYY-MM-DD')"),
        "timestamp with time zone" => {
            format!(r#"to_char({column} AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')"#)
        }
        _ => format!("{column}::text"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_stay_apart_and_never_change() {
        let stem = "A".repeat(63);
        assert_eq!(name(&stem), "a".repeat(63));
        assert_eq!(
            name(&format!("{stem}1__c")),
            format!("{}$c9136141436b4851", "a".repeat(46))
        );
        assert_ne!(name(&format!("{stem}1__c")), name(&format!("{stem}2__c")));
    }
}
