//! The org's refusals, under the codes that Salesforce gives them.

use std::fmt;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

/// The outcome of a request to the org.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A request that the org refused. `code` is Salesforce's, such as `INVALID_FIELD`.
#[derive(Debug, Clone)]
pub struct Error {
    pub code: String,
    pub message: String,
}

impl Error {
    pub(crate) fn new(code: &str, message: impl ToString) -> Self {
        Self {
            code: code.into(),
            message: message.to_string(),
        }
    }

    pub(crate) fn not_found(what: &str) -> Self {
        Self::new(
            "NOT_FOUND",
            format!("The requested resource does not exist: {what}"),
        )
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Error {}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self.code.as_str() {
            "INVALID_SESSION_ID" => StatusCode::UNAUTHORIZED,
            "REQUEST_LIMIT_EXCEEDED" | "API_DISABLED_FOR_ORG" => StatusCode::FORBIDDEN,
            "NOT_FOUND" => StatusCode::NOT_FOUND,
            "SERVER_UNAVAILABLE" => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        (
            status,
            Json(json!([{"message": self.message, "errorCode": self.code}])),
        )
            .into_response()
    }
}

/// Reads a request's body, refusing it as Salesforce does.
pub(crate) fn parse_body<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|error| Error::new("JSON_PARSER_ERROR", error))
}
