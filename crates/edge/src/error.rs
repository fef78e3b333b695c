//! Why a source cannot go on, and when to try it again.

use std::error::Error;
use std::time::Duration;

use handoff_core::backoff::Backoff;
use handoff_core::position::CursorError;
use handoff_core::timing::scaled;

/// Why a source cannot go on now. Capture never gives a source up, so the kind only decides when
/// it tries again.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct SourceError {
    kind: SourceErrorKind,
    /// All that an operator is shown. It must hold no field value or secret.
    message: String,
    #[source]
    cause: Option<Box<dyn Error + Send + Sync>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SourceErrorKind {
    /// It may pass at any moment, so it is retried within seconds.
    Transient,
    /// It takes an operator to mend, or every try costs something. Retries slow down to minutes.
    Persistent,
    /// The time to wait is known, as from a `Retry-After` header.
    Throttled(Duration),
    /// What the source's readers were opened with is out of date. All of them are dropped, and the
    /// source is opened again from its stored position.
    Outdated,
}

impl SourceError {
    pub fn new(kind: SourceErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            cause: None,
        }
    }

    /// For a cause whose own message says all that an operator needs.
    pub fn from_cause(kind: SourceErrorKind, cause: impl Error + Send + Sync + 'static) -> Self {
        Self::new(kind, cause.to_string()).caused_by(cause)
    }

    pub fn caused_by(mut self, cause: impl Error + Send + Sync + 'static) -> Self {
        self.cause = Some(Box::new(cause));
        self
    }

    /// The cause, if it is of this type.
    pub fn cause<E: Error + 'static>(&self) -> Option<&E> {
        self.cause.as_ref()?.downcast_ref()
    }

    pub fn kind(&self) -> SourceErrorKind {
        self.kind
    }
}

impl SourceErrorKind {
    /// How long to wait before the next try, when `earlier_failures` came before this one.
    pub fn retry_delay(self, earlier_failures: u32) -> Duration {
        let backoff = |first, longest| scaled(Backoff::nth(first, longest, earlier_failures));
        match self {
            Self::Transient | Self::Outdated => {
                backoff(Duration::from_millis(200), Duration::from_secs(5))
            }
            Self::Persistent => backoff(Duration::from_secs(2), Duration::from_mins(2)),
            Self::Throttled(wait) => wait,
        }
    }
}

impl From<handoff_journal::Error> for SourceError {
    fn from(error: handoff_journal::Error) -> Self {
        let kind = if error.is_fatal() {
            SourceErrorKind::Persistent
        } else {
            SourceErrorKind::Transient
        };
        Self::from_cause(kind, error)
    }
}

impl From<CursorError> for SourceError {
    fn from(error: CursorError) -> Self {
        Self::from_cause(SourceErrorKind::Persistent, error)
    }
}
