//! How a source's readers share its one position.

use std::pin::pin;

use futures_util::future::select_all;
use handoff_core::position::Position;
use tokio::time::{Instant, sleep_until};

use super::retries::Retries;
use super::writer::PositionWriter;
use crate::error::{SourceError, SourceErrorKind};
use crate::exclusions;
use crate::source::{Context, Reader, no_events};

/// A source's readers, of which one at a time reads and stores.
pub struct Turns<'a>(Vec<ScheduledReader>, &'a Context);

struct ScheduledReader {
    reader: Box<dyn Reader>,
    retries: Retries,
    /// After a failure, it is left alone until this time.
    retry_at: Option<Instant>,
    /// Of the readers that are ready, the one with the earliest of these goes first. A turn sets it
    /// as far ahead as the turn took, so a subscription and a backfill each get half of the time.
    yields_until: Instant,
}

impl<'a> Turns<'a> {
    pub fn new(context: &'a Context, readers: Vec<Box<dyn Reader>>) -> Self {
        let schedule = |reader: Box<dyn Reader>| ScheduledReader {
            retries: Retries::new(context, reader.part()),
            reader,
            retry_at: None,
            yields_until: Instant::now(),
        };
        Self(readers.into_iter().map(schedule).collect(), context)
    }

    /// Waits for a reader to be ready, and gives it a turn. A reader that fails is retried later by
    /// itself; an error from here means that the source must be taken over and opened again.
    pub async fn take_next(
        &mut self,
        writer: &mut PositionWriter,
        credit: u32,
    ) -> Result<(), SourceError> {
        let Self(readers, context) = self;
        readers.sort_by_key(|reader| reader.yields_until);
        let position = writer.position();
        let waits = readers
            .iter_mut()
            .map(|reader| Box::pin(reader.ready(position, credit)));
        let (ready, index, _) = select_all(waits).await;
        match ready {
            Ok(()) => readers[index].take_turn(context, writer).await,
            Err(error) => readers[index].retry_later(error),
        }
    }
}

impl ScheduledReader {
    async fn ready(&mut self, position: &Position, credit: u32) -> Result<(), SourceError> {
        if let Some(retry_at) = self.retry_at
            && retry_at > Instant::now()
        {
            sleep_until(retry_at).await;
        }
        self.reader.ready(position, credit).await
    }

    async fn take_turn(
        &mut self,
        context: &Context,
        writer: &mut PositionWriter,
    ) -> Result<(), SourceError> {
        let began = Instant::now();
        let mut position = writer.position().clone();
        let events = match self.reader.read(&mut position).await {
            Ok(events) => events,
            Err(error) => return self.retry_later(error),
        };
        let is_healthy = events.is_some();
        let events = events.unwrap_or_else(no_events);
        let events = exclusions::guard(&context.settings, &position, events)?;
        let mut storing = pin!(writer.store(events, position));
        tokio::select! {
            biased;
            stored = &mut storing => stored?,
            () = self.reader.read_ahead() => storing.await?,
        }
        self.yields_until = Instant::now() + began.elapsed();
        if let Err(error) = self.reader.stored().await {
            return self.retry_later(error);
        }
        if is_healthy {
            self.retries.succeeded();
        }
        Ok(())
    }

    /// Gives the error back if retrying this reader alone cannot mend it.
    fn retry_later(&mut self, error: SourceError) -> Result<(), SourceError> {
        if error.kind() == SourceErrorKind::Outdated {
            return Err(error);
        }
        let retry_at = Instant::now() + self.retries.failed(&error);
        self.retry_at = Some(retry_at);
        self.yields_until = retry_at;
        Ok(())
    }
}
