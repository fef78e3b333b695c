//! One error type, and what each kind of error asks of its caller.

use std::sync::Arc;
use std::time::Duration;

use handoff_core::config::Secret;
use handoff_core::failure::{Class, Failure};
use handoff_core::text::{causes, printable};

const LONGEST_MESSAGE: usize = 600;
/// Stands for Salesforce's code when a call outlasts its time limit.
pub(crate) const NO_ANSWER_IN_TIME: &str = "NO_ANSWER_IN_TIME";

/// What went wrong in a call to Salesforce.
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
    /// The user lacks access to the object or the topic.
    Denied,
    /// There is no such object or topic.
    NotFound,
    /// The reply is larger than Handoff reads at once.
    TooLarge,
    /// The request is wrong as it stands.
    Rejected,
}

/// What came of a write that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The call was not made, or was refused as a whole.
    CallFailed,
    /// The call worked, and this record's own result was an error.
    RecordRefused,
    /// Salesforce may have carried the call out, or may still do so.
    Unknown,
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

/// A failed call to Salesforce. Its message is one line, and holds no secret and no field value.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    outcome: Outcome,
    code: String,
    retry_after: Option<Duration>,
    message: String,
    /// Salesforce's words on a refused write, which may quote values. Only a [`Failure`] shows
    /// them.
    excerpt: Option<Secret>,
    /// Salesforce's words on a refused call, which may quote its query.
    reason: Option<Box<Secret>>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        let message = printable(message.as_ref(), LONGEST_MESSAGE);
        Self {
            kind,
            outcome: Outcome::CallFailed,
            code: String::new(),
            retry_after: None,
            message,
            excerpt: None,
            reason: None,
            source: None,
        }
    }

    /// An error whose message is `what`, followed by the causes.
    pub(crate) fn caused(
        kind: ErrorKind,
        what: &str,
        cause: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self::new(kind, format!("{what}: {}", causes(&cause))).with_source(cause)
    }

    /// Keeps `cause` for [`std::error::Error::source`]. It must hold no secret or field value.
    pub(crate) fn with_source(self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self {
            source: Some(Arc::new(cause)),
            ..self
        }
    }

    pub(crate) fn with_excerpt(self, text: Option<String>) -> Self {
        Self {
            excerpt: text.map(|text| Secret::new(printable(&text, LONGEST_MESSAGE))),
            ..self
        }
    }

    pub(crate) fn keeping_reason(self, text: Option<&str>) -> Self {
        // The last line follows the quoted query and a pointer into it.
        let last_line = text.and_then(|text| text.lines().last());
        Self {
            reason: last_line.map(|line| Secret::new(line.to_owned()).into()),
            ..self
        }
    }

    /// Adds Salesforce's own words to the message. Only for a call that was sent no field's value.
    pub(crate) fn with_reason(mut self) -> Self {
        if let Some(reason) = self.reason.take() {
            let message = format!("{}. Salesforce says: {}", self.message, reason.expose());
            self.message = printable(&message, LONGEST_MESSAGE);
        }
        self
    }

    /// The call was too much work, and would be again.
    pub fn is_timeout(&self) -> bool {
        let codes = [
            "QUERY_TIMEOUT",
            "REQUEST_RUNNING_TOO_LONG",
            "OPERATION_TOO_LARGE",
            NO_ANSWER_IN_TIME,
        ];
        codes.contains(&self.code())
    }

    /// The same call with fewer records may work.
    pub(crate) fn is_too_much(&self) -> bool {
        self.is_timeout() || self.kind == ErrorKind::TooLarge
    }

    pub(crate) fn is_too_complicated(&self) -> bool {
        self.code == "QUERY_TOO_COMPLICATED"
    }

    /// The object does not offer this kind of call.
    pub(crate) fn is_unsupported(&self) -> bool {
        self.code == "INVALID_TYPE_FOR_OPERATION"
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

    pub(crate) fn with_outcome(self, outcome: Outcome) -> Self {
        Self { outcome, ..self }
    }

    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Salesforce's own name for the error, such as `INVALID_FIELD`, or nothing.
    pub fn code(&self) -> &str {
        &self.code
    }

    /// The wait that Salesforce asked for.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// How a route treats this error.
    pub fn class(&self) -> Class {
        use ErrorKind::*;
        match self.kind {
            Config | Login | WrongOrg | SessionEnded | Unavailable | Throttled | Limit
            | Migrated => Class::Outage,
            Transient => Class::Retryable,
            ReplayRefused | Denied | NotFound | TooLarge | Rejected => Class::Permanent,
        }
    }

    /// What a subscriber does after this error.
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
        let excerpt = error.excerpt.as_ref().map(|text| text.expose().to_owned());
        Self {
            excerpt,
            retry_after: error.retry_after,
            ..Self::new(error.class(), &error.message)
        }
    }
}
