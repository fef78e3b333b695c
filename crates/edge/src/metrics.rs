//! What capture counts and traces as it goes.

use std::iter::Peekable;

use handoff_core::position::Position;
use handoff_core::telemetry::{Counter, Span, counter};
use handoff_journal::Outgoing;
use jiff::Timestamp;

use crate::source::Events;

#[derive(Clone)]
pub struct SourceMetrics {
    received: Counter,
    persisted: Counter,
    pub reconnects: Counter,
}

/// One turn's events on their way into the journal.
pub struct Intake {
    events: Peekable<Events>,
    metrics: SourceMetrics,
    spans: Vec<Span>,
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

    /// Also notes in the position how far behind its origin this turn finds the source.
    pub fn intake(&self, events: Events, before: &Position, position: &mut Position) -> Intake {
        let mut events = events.peekable();
        match events.peek().map(|first| &first.envelope) {
            // A reconciled row's time is that of its last change, however long ago.
            Some(first) if first.reason.is_some() => {}
            Some(first) => {
                let lag = Timestamp::now().duration_since(first.commit_timestamp);
                position.lag_ms = lag.as_millis().try_into().unwrap_or(0);
            }
            None if position.heard != before.heard => position.lag_ms = 0,
            None => {}
        }
        Intake {
            events,
            metrics: self.clone(),
            spans: Vec::new(),
        }
    }
}

impl Intake {
    pub fn is_empty(&mut self) -> bool {
        self.events.peek().is_none()
    }

    pub fn stored(mut self, new: u64) {
        self.metrics.persisted.add(new);
        self.spans
            .drain(..)
            .for_each(|span| span.set_outcome("journaled"));
    }
}

impl Iterator for Intake {
    type Item = Outgoing;

    fn next(&mut self) -> Option<Outgoing> {
        let mut event = self.events.next()?;
        self.metrics.received.add(1);
        if let Some(span) = Span::capture(&event.envelope, event.traceparent.as_deref()) {
            event.traceparent = span.traceparent();
            self.spans.push(span);
        }
        Some(event)
    }
}
