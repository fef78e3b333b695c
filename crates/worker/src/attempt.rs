//! What a lane hands to the pipeline, and what it gets back.

use std::sync::Arc;

use handoff_core::Envelope;
use handoff_core::hospital::{Edit, Progress, Setback};

/// One try at delivering one event.
pub(crate) struct Attempt<'a> {
    pub envelope: Arc<Envelope>,
    /// The event's sequence in the journal.
    pub sequence: u64,
    /// An operator's repair.
    pub edit: Option<&'a Edit>,
    /// How far an earlier attempt got, if starting again would repeat something.
    pub progress: Option<Progress>,
    pub is_retry: bool,
    pub traceparent: Option<String>,
}

/// How an attempt ended.
pub(crate) enum Outcome {
    Delivered,
    /// The route's `when` does not want the event.
    Filtered,
    /// It failed, or the target is still working on it.
    Setback(Setback),
}
