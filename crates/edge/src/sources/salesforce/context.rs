//! What the readers of a Salesforce source work with.

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use handoff_core::Envelope;
use handoff_core::failure::Class;
use handoff_journal::Outgoing;
use handoff_salesforce::{Error, ErrorKind, Org, Recovery};

use super::follow_ups::Changed;
use super::slow_read::SlowReads;
use crate::error::{SourceError, SourceErrorKind};
use crate::source::{Context, Events};

/// A source's [`Context`], the org that it reads, and what its readers tell each other.
pub struct OrgContext {
    pub shared: Arc<Context>,
    pub org: Org,
    pub slow_reads: SlowReads,
    pub changed: Mutex<Changed>,
}

impl OrgContext {
    pub fn new(shared: &Arc<Context>, org: &Org) -> Arc<Self> {
        Arc::new(Self {
            shared: shared.clone(),
            org: org.clone(),
            slow_reads: SlowReads::default(),
            changed: Mutex::default(),
        })
    }

    /// A turn's events, of which slow reads hear as they are written.
    pub fn journaling(
        self: &Arc<Self>,
        envelopes: impl Iterator<Item = Envelope> + Send + 'static,
        dedupe: bool,
    ) -> Events {
        let context = self.clone();
        Box::new(envelopes.map(move |envelope| {
            context.slow_reads.note(&envelope);
            Outgoing {
                envelope,
                dedupe,
                traceparent: None,
            }
        }))
    }
}

impl SourceError {
    pub(super) fn salesforce_kind(&self) -> Option<ErrorKind> {
        self.cause().map(Error::kind)
    }

    /// Whether Salesforce failed a call that might have worked for another object.
    pub(super) fn is_of_one_object(&self) -> bool {
        self.cause()
            .is_some_and(|error: &Error| error.class() != Class::Outage)
    }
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
            // Each try takes minutes of the org's time.
            _ if error.code() == "QUERY_TIMEOUT" => SourceErrorKind::Persistent,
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
