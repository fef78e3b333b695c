//! What REST's errors mean. Salesforce's messages quote queries and field values, so only codes and
//! field names are in an error's message.

use reqwest::StatusCode;
use serde::Deserialize;

use crate::names::is_api_name;
use crate::{Error, ErrorKind, Outcome, http};

/// One error in a REST reply.
#[derive(Default, Deserialize)]
pub(super) struct Refusal {
    #[serde(default, rename = "errorCode", alias = "statusCode")]
    code: String,
    fields: Option<Vec<String>>,
    message: Option<String>,
}

/// The error for a call that failed as a whole.
pub(super) fn of_call(what: &str, status: StatusCode, body: &[u8]) -> Error {
    use ErrorKind::*;
    let refusals: Vec<Refusal> = serde_json::from_slice(body).unwrap_or_default();
    let by_status = match status.as_u16() {
        // After a redirect, a new login tells where the org is now.
        301..=399 | 401 => (
            SessionEnded,
            "the session was refused; check that the app has the `api` scope",
        ),
        403 => (Denied, "give the user access"),
        404 => (
            NotFound,
            "check the object's API name, the user's access to it, and api_version",
        ),
        http::NO_ROUTE => (
            Unavailable,
            "Salesforce has no route to the org, as while it moves",
        ),
        429 => (Throttled, "too many calls at once"),
        502..=504 => (Unavailable, "Salesforce is unavailable"),
        408 | 500.. => (Transient, "the call may work later"),
        _ => (Rejected, "Salesforce refused the request"),
    };
    let first = refusals.into_iter().next().unwrap_or_default();
    first
        .error(what, &format!("HTTP {} ", status.as_u16()), by_status)
        .keeping_reason(first.message.as_deref())
}

/// One record's failure within a write.
pub(super) fn of_record(what: &str, refusals: Vec<Refusal>) -> Error {
    let otherwise = (ErrorKind::Rejected, "the org does not accept these values");
    let refusal = refusals.into_iter().next().unwrap_or_default();
    refusal
        .error(what, "", otherwise)
        .with_excerpt(refusal.message)
        .with_outcome(Outcome::RecordRefused)
}

impl Refusal {
    /// Salesforce's error code decides the kind and the advice. For other codes, `otherwise` does.
    fn error(&self, what: &str, status: &str, otherwise: (ErrorKind, &str)) -> Error {
        use ErrorKind::*;
        let code = if is_api_name(&self.code) {
            self.code.as_str()
        } else {
            ""
        };
        let says = |words| self.message.as_ref().is_some_and(|it| it.contains(words));
        let (kind, advice) = match code {
            "REQUEST_LIMIT_EXCEEDED" if says("Concurrent") => {
                (Throttled, "the org is running too many long calls at once")
            }
            // A trigger or a flow that meets a lock fails with a code of its own, and quotes the lock's.
            _ if says("UNABLE_TO_LOCK_ROW") || says("unable to obtain exclusive access") => {
                (Transient, "another transaction holds a record")
            }
            "QUERY_TOO_COMPLICATED" => {
                (Rejected, "a formula is too complicated to read; exclude it")
            }
            "REQUEST_LIMIT_EXCEEDED" => (
                Limit,
                "the org's API calls are spent; wait, or raise the allocation",
            ),
            "API_DISABLED_FOR_ORG" | "API_CURRENTLY_DISABLED" => {
                (Login, "give the user the API Enabled permission")
            }
            "SERVER_UNAVAILABLE" => (Unavailable, "Salesforce is unavailable"),
            "UNABLE_TO_LOCK_ROW" => (Transient, "another transaction holds the record"),
            "QUERY_TIMEOUT"
            | "REQUEST_RUNNING_TOO_LONG"
            | "INVALID_QUERY_LOCATOR"
            | "UNKNOWN_EXCEPTION" => (Transient, "the call may work later"),
            "ENTITY_IS_DELETED" => (Rejected, "the record is deleted"),
            "DUPLICATE_EXTERNAL_ID" => (Rejected, "several records have this external id"),
            "INVALID_FIELD" if says("Foreign key external ID") => {
                (Transient, "a parent that it names is not in the org yet")
            }
            "INVALID_FIELD" | "INVALID_FIELD_FOR_INSERT_UPDATE" => (
                Rejected,
                "check the fields' API names and the user's access to them",
            ),
            _ => otherwise,
        };
        let fields: Vec<String> = self
            .fields
            .iter()
            .flatten()
            .filter(|field| is_api_name(field))
            .cloned()
            .collect();
        let fields = if fields.is_empty() {
            String::new()
        } else {
            format!(" on {}", fields.join(", "))
        };
        let detail = format!("{status}{code}{fields}");
        Error::new(kind, format!("cannot {what} ({}): {advice}", detail.trim())).with_code(code)
    }
}
