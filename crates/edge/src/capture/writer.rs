//! Storing a turn's events together with the position that follows them.

use std::time::Duration;

use handoff_core::Envelope;
use handoff_core::position::Position;
use handoff_core::telemetry::Span;
use handoff_journal::Writer;
use jiff::Timestamp;
use tokio::time::Instant;

use crate::error::SourceError;
use crate::metrics::SourceMetrics;
use crate::source::Events;

/// The journal's writer for one source, with the position that it last stored.
pub struct PositionWriter {
    writer: Writer,
    position: Position,
    last_write: Duration,
    metrics: SourceMetrics,
}

impl PositionWriter {
    /// Stores the position alone, which must be a writer's first write.
    pub async fn fence(
        mut writer: Writer,
        position: Position,
        metrics: SourceMetrics,
    ) -> Result<Self, SourceError> {
        writer.append([], &position).await?;
        Ok(Self {
            writer,
            position,
            last_write: Duration::ZERO,
            metrics,
        })
    }

    pub fn position(&self) -> &Position {
        &self.position
    }

    /// How long the last write took.
    pub fn last_write(&self) -> Duration {
        self.last_write
    }

    /// Stores, counts and traces the events. It writes nothing if there are none and the position is
    /// unchanged. After an error, the source must be taken over again.
    pub async fn store(
        &mut self,
        events: Events,
        mut position: Position,
    ) -> Result<(), SourceError> {
        let mut events = events.peekable();
        let first = events.peek().map(|event| &event.envelope);
        self.note_lag(first, &mut position);
        if first.is_none() && position == self.position {
            return Ok(());
        }
        let began = Instant::now();
        let mut spans = Vec::new();
        let traced = events.map(|mut event| {
            self.metrics.received.add(1);
            if let Some(span) = Span::capture(&event.envelope, event.traceparent.as_deref()) {
                event.traceparent = span.traceparent();
                spans.push(span);
            }
            event
        });
        let new_events = self.writer.append(traced, &position).await?;
        self.metrics.persisted.add(new_events);
        for span in spans {
            span.set_outcome("journaled");
        }
        self.position = position;
        self.last_write = began.elapsed();
        Ok(())
    }

    /// Waits for the last checkpoint to be written.
    pub async fn close(self) {
        self.writer.close().await;
    }

    /// Notes in the position how far the source is behind its origin, going by a turn's first event.
    fn note_lag(&self, first: Option<&Envelope>, position: &mut Position) {
        match first {
            // A reconciled row's time is that of its last change, however long ago.
            Some(first) if first.reason.is_some() => {}
            Some(first) => {
                let lag = Timestamp::now().duration_since(first.commit_timestamp);
                position.lag_ms = lag.as_millis().try_into().unwrap_or(0);
            }
            // The origin has answered, and has nothing more.
            None if position.heard != self.position.heard => position.lag_ms = 0,
            None => {}
        }
    }
}
