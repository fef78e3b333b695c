//! What PostgreSQL's errors mean for an event.

use handoff_core::failure::{Class, Failure};
use handoff_core::text::causes;
use tokio_postgres::error::{DbError, SqlState};

/// Why a transaction was not committed, or is not known to have been.
pub(super) enum Refusal {
    Server(Box<DbError>),
    /// No event would have got through. The text is safe to log.
    Outage(String),
    /// The same, because of how one table is defined.
    Unfit(String),
}

impl From<tokio_postgres::Error> for Refusal {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            Some(said) => Self::Server(Box::new(said.clone())),
            None => Self::Outage(causes(&error)),
        }
    }
}

impl Refusal {
    pub fn is(&self, code: &SqlState) -> bool {
        matches!(self, Self::Server(error) if error.code() == code)
    }

    /// Whether a value did not suit its column's type.
    pub fn is_about_a_value(&self) -> bool {
        matches!(self, Self::Server(error) if matches!(error.code().code().get(..2), Some("22" | "23")))
    }

    /// For a statement that holds no field value, and that no event can get past.
    pub fn while_doing(self, what: &str) -> Self {
        Self::Outage(match self {
            Self::Server(error) => {
                let detail = error
                    .detail()
                    .map(|detail| format!(": {detail}"))
                    .unwrap_or_default();
                format!(
                    "cannot {what}: {} ({}){detail}",
                    error.message(),
                    error.code().code()
                )
            }
            Self::Outage(cause) | Self::Unfit(cause) => cause,
        })
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let error = match refusal {
            Refusal::Server(error) => error,
            Refusal::Outage(cause) | Refusal::Unfit(cause) => {
                return Self::outage(format!("PostgreSQL: {cause}"));
            }
        };
        let code = error.code().code();
        // A user's function can raise any code with any text, and one row can be what leads it there.
        let is_from_function = error.where_().is_some();
        let is_row_policy = error.routine() == Some("ExecWithCheckOptions");
        let class = if is_row_policy {
            Class::Permanent
        } else {
            class(code, is_from_function)
        };
        if class == Class::Outage && !is_from_function {
            return Self::outage(format!("PostgreSQL: {} ({code})", error.message()));
        }
        let places = [
            ("table", error.table()),
            ("column", error.column()),
            ("constraint", error.constraint()),
        ];
        let places: String = places
            .iter()
            .filter_map(|(kind, name)| Some(format!(", {kind} {}", (*name)?)))
            .collect();
        let said = [error.message(), error.detail().unwrap_or_default()].join(". ");
        let failure = Self::new(
            class,
            format!("PostgreSQL: {} ({code}){places}", name(code)),
        );
        // What looks like an outage here was raised in a function, perhaps for one row only.
        Self {
            is_ambiguous: class == Class::Outage,
            ..failure.quoting(&said)
        }
    }
}

fn class(code: &str, is_from_function: bool) -> Class {
    match (code.get(..2).unwrap_or_default(), code) {
        (_, "57014") | ("40" | "55" | "XX", _) => Class::Retryable,
        ("08" | "25" | "28" | "3D" | "53" | "57" | "58" | "F0", _) => Class::Outage,
        // The statement is wrong, or lacks a table or a privilege, whatever its values.
        ("0A" | "3F" | "42", _) if is_from_function => Class::Retryable,
        ("0A" | "3F" | "42", _) => Class::Outage,
        _ => Class::Permanent,
    }
}

/// PostgreSQL's names for the codes that events commonly meet, and for the classes of the rest.
const NAMES: [(&str, &str); 24] = [
    ("22001", "string_data_right_truncation"),
    ("22003", "numeric_value_out_of_range"),
    ("22007", "invalid_datetime_format"),
    ("22012", "division_by_zero"),
    ("22P02", "invalid_text_representation"),
    ("23502", "not_null_violation"),
    ("23503", "foreign_key_violation"),
    ("23505", "unique_violation"),
    ("23514", "check_violation"),
    ("40001", "serialization_failure"),
    ("40P01", "deadlock_detected"),
    ("42501", "insufficient_privilege"),
    ("55P03", "lock_not_available"),
    ("57014", "query_canceled"),
    ("P0001", "raise_exception"),
    ("08", "connection_exception"),
    ("21", "cardinality_violation"),
    ("22", "data_exception"),
    ("23", "integrity_constraint_violation"),
    ("25", "invalid_transaction_state"),
    ("42", "syntax_error_or_access_rule_violation"),
    ("53", "insufficient_resources"),
    ("54", "program_limit_exceeded"),
    ("57", "operator_intervention"),
];

fn name(code: &str) -> &'static str {
    NAMES
        .iter()
        .find(|(start, _)| code.starts_with(start))
        .map_or("error", |(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_classed_by_whose_fault_they_are() {
        for (codes, expected) in [
            (
                &[
                    "08006", "57P01", "53100", "25006", "28P01", "42501", "42P01",
                ][..],
                Class::Outage,
            ),
            (&["40P01", "40001", "55P03", "57014"], Class::Retryable),
            (&["22P02", "23505", "P0001", "54000", ""], Class::Permanent),
        ] {
            codes
                .iter()
                .for_each(|code| assert_eq!(class(code, false), expected, "{code}"));
        }
        assert_eq!(class("42P01", true), Class::Retryable);
    }
}
