//! One error type, and what each kind of error asks of its caller.

use std::time::Duration;

use handoff_core::config::Secret;
use handoff_core::failure::{Class, Failure};
use handoff_core::text::{causes, printable};

const LONGEST_MESSAGE: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The configured key, certificate or URL cannot be used.
    Config,
    /// Salesforce does not accept the credentials, or the org has its API switched off.
    Login,
    /// The session belongs to an org other than the pinned one.
    WrongOrg,
    /// The session has ended. The next call logs in again.
    SessionEnded,
    /// No connection, a broken stream, or Salesforce is down.
    Unavailable,
    /// Too many requests or clients at once.
    Throttled,
    /// The org's daily API calls or event deliveries are spent.
    Limit,
    /// The org is moving to another instance.
    Migrated,
    /// The replay id is expired or malformed.
    ReplayRefused,
    /// A timeout, a locked row or a fault in this one call.
    Transient,
    Denied,
    NotFound,
    /// The reply is larger than Handoff reads at once.
    TooLarge,
    /// The request is wrong as it stands.
    Rejected,
}

/// What a subscriber does after an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    /// Back off, and resume from the same position.
    Resume,
    /// Resume from the same position after this long.
    Wait(Duration),
    /// Restart from the earliest event, and reconcile.
    ReplayRefused,
    /// Nothing works until someone changes the configuration or the org.
    Operator,
}

/// Its message is one line, and holds no secret and no field value.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    code: String,
    retry_after: Option<Duration>,
    message: String,
    /// Salesforce's words on a refused write, which may quote values. Only a [`Failure`] shows them.
    excerpt: Option<Secret>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        let message = printable(message.as_ref(), LONGEST_MESSAGE);
        Self {
            kind,
            code: String::new(),
            retry_after: None,
            message,
            excerpt: None,
        }
    }

    pub(crate) fn caused(kind: ErrorKind, what: &str, cause: &dyn std::error::Error) -> Self {
        Self::new(kind, format!("{what}: {}", causes(cause)))
    }

    pub(crate) fn with_excerpt(self, said: Option<String>) -> Self {
        Self {
            excerpt: said.map(|said| Secret::new(printable(&said, LONGEST_MESSAGE))),
            ..self
        }
    }

    pub(crate) fn with_code(self, code: &str) -> Self {
        Self {
            code: printable(code, 100),
            ..self
        }
    }

    pub(crate) fn with_retry_after(self, retry_after: Option<Duration>) -> Self {
        Self {
            retry_after,
            ..self
        }
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Salesforce's own name for the error, such as `INVALID_FIELD`, or nothing.
    pub fn code(&self) -> &str {
        &self.code
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    pub fn class(&self) -> Class {
        use ErrorKind::*;
        match self.kind {
            Config | Login | WrongOrg | SessionEnded | Unavailable | Throttled | Limit
            | Migrated => Class::Outage,
            Transient => Class::Retryable,
            ReplayRefused | Denied | NotFound | TooLarge | Rejected => Class::Permanent,
        }
    }

    pub fn recovery(&self) -> Recovery {
        use ErrorKind::*;
        match self.kind {
            SessionEnded | Unavailable | Transient => Recovery::Resume,
            Throttled => Recovery::Wait(self.retry_after.unwrap_or(Duration::from_secs(10))),
            Limit => Recovery::Wait(Duration::from_mins(15)),
            Migrated => Recovery::Wait(Duration::from_mins(30)),
            ReplayRefused => Recovery::ReplayRefused,
            Config | Login | WrongOrg | Denied | NotFound | TooLarge | Rejected => {
                Recovery::Operator
            }
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let excerpt = error.excerpt.as_ref().map(|said| said.expose().to_owned());
        Self {
            excerpt,
            retry_after: error.retry_after,
            ..Self::new(error.class(), &error.message)
        }
    }
}
