//! What a lane hands to the pipeline, and what it gets back.

use std::sync::Arc;

use handoff_core::Envelope;
use handoff_core::hospital::{CallHistory, Edit, Progress, Setback};
use tokio_util::sync::CancellationToken;

use crate::holds::Holder;
use crate::stages::record_reads::Need;

/// One try at delivering one event.
pub(crate) struct Attempt<'a> {
    pub envelope: Arc<Envelope>,
    /// The event's sequence in the journal.
    pub sequence: u64,
    /// Which reads of its record will do.
    pub need: Need,
    /// An operator's repair.
    pub edit: Option<&'a Edit>,
    /// It stands in for an event that the route's `when` wanted.
    pub is_wanted: bool,
    /// How far an earlier attempt got, if starting again would repeat something.
    pub progress: Option<Progress>,
    pub is_retry: bool,
    /// Its case has stopped retrying, so somebody may have mended the record since.
    pub was_stuck: bool,
    pub calls: CallHistory,
    /// It has gone on failing while other calls succeeded.
    pub is_singled_out: bool,
    /// Cancelled if the call is not to be made after all.
    pub withdrawn: Option<CancellationToken>,
    pub holder: Arc<Holder>,
    pub traceparent: Option<String>,
    /// The pipeline sets it if the record is gone, and that decides whether the event is sent.
    pub found_gone: bool,
}

/// How an attempt ended.
#[expect(
    clippy::large_enum_variant,
    reason = "it is matched at once, and never stored"
)]
pub(crate) enum Outcome {
    Delivered,
    /// The route's `when` does not want the event.
    Filtered,
    /// The breaker opened while the call waited for its turn.
    NotSent,
    /// It failed, or the target is still working on it.
    Setback(Setback),
}
