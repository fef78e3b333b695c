//! The capture loop, which is the same for every kind of source: take over its position, open it,
//! and let its readers take turns.

mod credit;
mod retries;
mod takeover;
mod turns;
mod writer;

use std::convert::Infallible;
use std::sync::Arc;

use handoff_core::position::Position;
use handoff_journal::Lease;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::error::{SourceError, SourceErrorKind};
use crate::source::{Context, Reader, Source, no_events};
use credit::credit;
use retries::Retries;
use takeover::{TakenOver, take_over};
use turns::Turns;
use writer::PositionWriter;

/// The capture of one source, for as long as this edge holds the lease.
pub struct Capture {
    pub source: Arc<dyn Source>,
    pub context: Arc<Context>,
    pub lease: Lease,
    /// How full the journal is, from 0 to 1.
    pub fill: watch::Receiver<f64>,
}

impl Capture {
    /// Runs until `end`. After an error that no single reader can retry, it begins again from the
    /// stored position.
    pub async fn run(self, end: CancellationToken) {
        let mut retries = Retries::new(&self.context, Some("start"));
        while let Some(error) = self.run_until_error(&mut retries, &end).await {
            let delay = retries.failed(&error);
            end.run_until_cancelled(sleep(delay)).await;
        }
    }

    /// `None` if `end` came first.
    async fn run_until_error(
        &self,
        retries: &mut Retries,
        end: &CancellationToken,
    ) -> Option<SourceError> {
        let taking_over = take_over(&self.context, &self.lease);
        let TakenOver { mut writer, is_new } = match end.run_until_cancelled(taking_over).await? {
            Ok(taken_over) => taken_over,
            Err(error) => return Some(error),
        };
        let capturing = self.capture(&mut writer, is_new, retries);
        let ended = end.run_until_cancelled(capturing).await;
        writer.close().await;
        ended?.err()
    }

    async fn capture(
        &self,
        writer: &mut PositionWriter,
        is_new: bool,
        retries: &mut Retries,
    ) -> Result<Infallible, SourceError> {
        let readers = self.open_with_retries(writer, is_new, retries).await?;
        let mut turns = Turns::new(&self.context, readers);
        loop {
            let credit = credit(*self.fill.borrow(), writer.last_write());
            turns.take_next(writer, credit).await?;
        }
    }

    /// Tries until the source opens, and stores the position that it opened with.
    async fn open_with_retries(
        &self,
        writer: &mut PositionWriter,
        mut is_new: bool,
        retries: &mut Retries,
    ) -> Result<Vec<Box<dyn Reader>>, SourceError> {
        loop {
            let mut position = writer.position().clone();
            match self.open(&mut position, is_new).await {
                Ok(readers) => {
                    writer.store(no_events(), position).await?;
                    retries.succeeded();
                    return Ok(readers);
                }
                Err(error) => sleep(retries.failed(&error)).await,
            }
            // Time has passed since the position was stored, so starting "from now" would skip events.
            is_new = false;
        }
    }

    async fn open(
        &self,
        position: &mut Position,
        mut is_new: bool,
    ) -> Result<Vec<Box<dyn Reader>>, SourceError> {
        let Context { name, settings, .. } = &*self.context;
        self.follow_key_change(position).await?;
        let origin_changed = position.topic != settings.origin.to_string();
        if origin_changed && !self.source.can_continue_from(position) {
            let earlier = &position.topic;
            tracing::warn!("source {name}: it read {earlier} before, and starts afresh");
            *position = Position::first(settings, Timestamp::now());
            is_new = true;
        }
        self.source.open(&self.context, position, is_new).await
    }

    /// A new `key` setting sends a record's events to another shard, where they could overtake its
    /// earlier ones. So it takes effect only once those are delivered.
    async fn follow_key_change(&self, position: &mut Position) -> Result<(), SourceError> {
        let Context { name, journal, .. } = &*self.context;
        let rule = self.context.settings.key.rule();
        if position.key_rule == rule {
            return Ok(());
        }
        if let Some(route) = journal.retention().busy_route(name).await? {
            let message = format!(
                "its key has changed while route {route} has a backlog or parked events, which \
                 would break their order; capture waits until they are delivered or discarded, or \
                 the earlier key is put back"
            );
            return Err(SourceError::new(SourceErrorKind::Transient, message));
        }
        journal.sources().record_key_change(name).await?;
        journal.parents().forget(name, &position.key_rule).await?;
        position.key_rule = rule;
        Ok(())
    }
}
