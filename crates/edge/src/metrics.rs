//! What capture counts as it goes.

use handoff_core::telemetry::{Counter, counter};

/// One source's counters.
#[derive(Clone)]
pub struct SourceMetrics {
    pub received: Counter,
    pub persisted: Counter,
    pub reconnects: Counter,
}

impl SourceMetrics {
    pub fn new(source: &str) -> Self {
        let labels = &[("source", source)];
        Self {
            received: counter(
                "events_received",
                "Events and reconciled rows read, one for each record",
                labels,
            ),
            persisted: counter(
                "events_persisted",
                "Events that were new to the journal",
                labels,
            ),
            reconnects: counter(
                "reconnects",
                "Subscriptions that ended and had to be opened again",
                labels,
            ),
        }
    }
}
