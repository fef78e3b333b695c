//! Why a request was not served.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use handoff_ops::ErrorKind;
use serde_json::json;

pub type Result<T, E = Error> = std::result::Result<T, E>;

const LONGEST_REJECTION: usize = 64 << 10;

/// As a response it is JSON. `pages` turns that into a page.
#[derive(Clone, Debug)]
pub struct Error {
    pub status: StatusCode,
    pub message: String,
}

impl Error {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self {
            status,
            message: message.to_string(),
        }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn forbidden(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn conflict(message: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    pub fn unavailable(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    /// Passes on a response that is no error. An error may also be one of axum's, in plain text.
    pub async fn sift(mut response: Response) -> Result<Response> {
        let status = response.status();
        if let Some(error) = response.extensions_mut().remove::<Self>() {
            return Err(error);
        }
        if status.as_u16() < 400 {
            return Ok(response);
        }
        let body = axum::body::to_bytes(response.into_body(), LONGEST_REJECTION).await;
        Err(match body {
            Ok(body) if !body.is_empty() => Self::new(status, String::from_utf8_lossy(&body)),
            _ => Self::new(status, status.canonical_reason().unwrap_or_default()),
        })
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(json!({"error": self.message}))).into_response();
        response.extensions_mut().insert(self);
        response
    }
}

impl From<handoff_ops::Error> for Error {
    fn from(error: handoff_ops::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::BadRequest => StatusCode::BAD_REQUEST,
            ErrorKind::UnknownRoute | ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Config | ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl From<handoff_journal::Error> for Error {
    fn from(error: handoff_journal::Error) -> Self {
        handoff_ops::Error::from(error).into()
    }
}

impl From<askama::Error> for Error {
    fn from(error: askama::Error) -> Self {
        Self::internal(error)
    }
}
