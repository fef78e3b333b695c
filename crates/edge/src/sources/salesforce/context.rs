//! What the readers of a Salesforce source work with.

use std::ops::Deref;
use std::sync::Arc;

use handoff_salesforce::{Error, Org, Recovery};

use crate::error::{SourceError, SourceErrorKind};
use crate::source::Context;

/// A source's [`Context`], and the org that it reads.
pub struct OrgContext {
    pub shared: Arc<Context>,
    pub org: Org,
}

impl Deref for OrgContext {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.shared
    }
}

impl From<Error> for SourceError {
    fn from(error: Error) -> Self {
        let kind = match error.recovery() {
            Recovery::Resume | Recovery::ReplayRefused => match error.retry_after() {
                Some(wait) => SourceErrorKind::Throttled(wait),
                None => SourceErrorKind::Transient,
            },
            Recovery::Wait(wait) => SourceErrorKind::Throttled(wait),
            Recovery::Operator => SourceErrorKind::Persistent,
        };
        Self::from_cause(kind, error)
    }
}
