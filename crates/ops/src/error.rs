//! Why an operation failed: a kind for code, and a message for people.

use handoff_core::config::ConfigError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a front end needs in order to choose an exit code or an HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request is malformed, or asks for something impossible.
    BadRequest,
    /// The request names a route that does not exist.
    UnknownRoute,
    /// The case or event does not exist, or no longer does.
    NotFound,
    /// The request is well formed, but cannot be carried out as things stand.
    Conflict,
    /// NATS, Salesforce, an edge or a worker did not do its part. It may work later.
    Unavailable,
    /// The configuration cannot be used.
    Config,
    /// Something that Handoff itself wrote cannot be read.
    Internal,
}

/// Its message is complete: it includes what the cause has to say.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    #[source]
    cause: Option<Box<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            cause: None,
        }
    }

    pub(crate) fn bad_request(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadRequest, message)
    }

    pub(crate) fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub(crate) fn conflict(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// An error that says just what its cause says.
    pub(crate) fn wrap(
        kind: ErrorKind,
        cause: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self {
            kind,
            message: cause.to_string(),
            cause: Some(Box::new(cause)),
        }
    }

    /// Puts the message into a longer one. The kind and the cause stay.
    pub(crate) fn explain(self, longer: impl FnOnce(&str) -> String) -> Self {
        Self {
            message: longer(&self.message),
            ..self
        }
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self::wrap(ErrorKind::Config, error)
    }
}

impl From<handoff_journal::Error> for Error {
    fn from(error: handoff_journal::Error) -> Self {
        let kind = match &error {
            handoff_journal::Error::Config(_) => ErrorKind::Config,
            handoff_journal::Error::Conflict => ErrorKind::Conflict,
            handoff_journal::Error::Unreadable { .. } => ErrorKind::Internal,
            _ => ErrorKind::Unavailable,
        };
        Self::wrap(kind, error)
    }
}

impl From<handoff_salesforce::Error> for Error {
    fn from(error: handoff_salesforce::Error) -> Self {
        Self::wrap(ErrorKind::Unavailable, error)
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn an_explained_error_keeps_its_kind_and_its_cause() {
        let cause = "x".parse::<u8>().unwrap_err();
        let error = Error::wrap(ErrorKind::BadRequest, cause.clone());
        let error = error.explain(|said| format!("bad limit: {said}"));
        assert_eq!(error.kind(), ErrorKind::BadRequest);
        assert_eq!(error.to_string(), format!("bad limit: {cause}"));
        assert_eq!(error.source().unwrap().downcast_ref(), Some(&cause));
    }
}
