//! What calls have shown of an object that its description does not say.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use tokio::sync::OnceCell;

use super::EventFields;

/// It is kept with the description, and so is found out again now and then.
#[derive(Debug, Default)]
pub(super) struct Learned {
    pub event_fields: OnceCell<EventFields>,
    pub refuses_collections: AtomicBool,
    pub refuses_query_all: AtomicBool,
    simplification: AtomicU32,
}

/// How far reads have had to give way to `QUERY_TOO_COMPLICATED`. The first step leaves out the
/// formulas that no route uses. Each later step spreads the fields over twice as many calls.
#[derive(Clone, Copy)]
pub(super) struct Simplification(u32);

impl Simplification {
    pub fn drops_unused_formulas(self) -> bool {
        self.0 > 0
    }

    pub fn calls(self) -> usize {
        1 << self.0.saturating_sub(1)
    }
}

impl Learned {
    pub fn simplification(&self) -> Simplification {
        Simplification(self.simplification.load(Relaxed))
    }

    /// Takes the step after the one that failed, unless another read has taken it.
    pub fn simplify_beyond(&self, failed: Simplification) {
        self.simplification.fetch_max(failed.0 + 1, Relaxed);
    }
}
