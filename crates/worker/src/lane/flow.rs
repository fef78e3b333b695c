//! The delivery loop. Each event from the journal is delivered, filtered out or parked, and only
//! then acknowledged.

use handoff_core::Envelope;
use handoff_core::breaker::Sender;
use handoff_core::failure::Consequence;
use handoff_core::hospital::{Parked, Setback};
use handoff_journal::{Delivery as JournalEvent, Error, Feed, Result};

use super::retry_reporter::RetryReporter;
use super::session::{Session, needing_a_case};
use crate::attempt::{Attempt, Outcome};

pub(super) struct Flow<'a, 'lane> {
    session: &'a Session<'a>,
    /// Hears of each event that is finished. Until then, this session may fail where the last did.
    sessions: &'a mut RetryReporter<'lane>,
    /// The newest event that was parked before this session. A crash may have come before its ack.
    last_parked: Option<u64>,
}

/// Whether the loop is done with an event.
#[derive(PartialEq)]
enum Handled {
    Finished,
    /// The session ended first. The event is not acknowledged, so the server redelivers it.
    Interrupted,
}

impl<'a, 'lane> Flow<'a, 'lane> {
    pub fn new(session: &'a Session<'a>, sessions: &'a mut RetryReporter<'lane>) -> Self {
        let last_parked = session.index().newest();
        Self {
            session,
            sessions,
            last_parked,
        }
    }

    pub async fn run(mut self) -> Result<()> {
        let lane = self.session.lane;
        if lane.record.paused {
            self.sessions.succeeded();
            return Ok(());
        }
        let shard = &lane.shard;
        let mut feed = Feed::new(
            &shard.journal,
            lane.record.clone(),
            shard.number,
            shard.lease.clone(),
            lane.watermark.clone(),
        );
        let drained = self.drain(&mut feed).await;
        feed.close().await;
        drained
    }

    async fn drain(&mut self, feed: &mut Feed) -> Result<()> {
        let session = self.session;
        let mut reporter = RetryReporter::for_part(session.lane, "journal");
        while let Some(next) = session.end.run_until_cancelled(feed.next()).await {
            let next = match next {
                Ok(next) => next,
                Err(error) => {
                    reporter.back_off(&error, &session.end).await;
                    continue;
                }
            };
            reporter.succeeded();
            let last_parked = self.last_parked.take();
            match next {
                // The retry loop may already have released this event, so the index cannot tell
                // us that it was parked.
                Some(event) if last_parked == Some(event.sequence) => feed.ack(event).await?,
                Some(event) => {
                    self.handle_and_ack(feed, event).await?;
                    self.sessions.succeeded();
                }
                None => self.sessions.succeeded(),
            }
        }
        Ok(())
    }

    async fn handle_and_ack(&self, feed: &mut Feed, event: JournalEvent) -> Result<()> {
        let handled = self.handle(&event).await;
        if matches!(handled, Ok(Handled::Finished)) {
            feed.ack(event).await?;
        }
        let mut index = self.session.index();
        index.set_in_flight(None);
        if index.has_urgent_work() {
            self.session.index_changed.notify_one();
        }
        handled.map(|_| ())
    }

    async fn handle(&self, event: &JournalEvent) -> Result<Handled> {
        let pipeline = &self.session.lane.route.pipeline;
        let key = event.envelope.sequence_key.as_str();
        pipeline.notice(&event.envelope);
        if !pipeline.concerns(&event.envelope)
            || self.session.index().is_parked(key, event.sequence)
        {
            return Ok(Handled::Finished);
        }
        // A held key is not marked as in flight. Its earlier events must go on leaving while this
        // one waits to be parked, because in a full hospital they make room for it.
        if self.session.index().holds(key) {
            return self.park(event, None).await;
        }
        self.session.index().set_in_flight(Some(key));
        match self.deliver(event).await {
            None => Ok(Handled::Interrupted),
            Some(Outcome::Delivered | Outcome::Filtered) => Ok(Handled::Finished),
            Some(Outcome::Setback(setback)) => {
                let setback = self.session.redact(&event.envelope.source, setback);
                self.park(event, Some(setback)).await
            }
        }
    }

    /// Parks an event that has failed or, without a setback, one that waits behind another.
    async fn park(&self, event: &JournalEvent, setback: Option<Setback>) -> Result<Handled> {
        let session = self.session;
        let mut parked = Parked {
            journal_id: session.lane.shard.journal.id().to_owned(),
            journal_sequence: event.sequence,
            envelope: Envelope::clone(&event.envelope),
            setback,
            stand_in: false,
            traceparent: event.traceparent.clone(),
        };
        let mut reporter = RetryReporter::for_part(session.lane, "hospital");
        loop {
            match session.park(&mut parked).await {
                Ok(()) => return Ok(Handled::Finished),
                // The event is certainly not stored, so the index is still right and we can wait.
                Err(error @ Error::Full(_)) => {
                    if !reporter.back_off(&error, &session.end).await {
                        return Ok(Handled::Interrupted);
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Tries until the event is finished or needs a case. `None` if the session ends first.
    async fn deliver(&self, event: &JournalEvent) -> Option<Outcome> {
        let Session { lane, end, .. } = self.session;
        let mut quick_retries = 0;
        let mut last_setback = None;
        while let Some(permit) = end
            .run_until_cancelled(lane.route.breaker.admit(Sender::Journal))
            .await
        {
            let attempt = Attempt {
                envelope: event.envelope.clone(),
                sequence: event.sequence,
                edit: None,
                is_retry: last_setback.is_some(),
                progress: match last_setback.take() {
                    Some(Setback::Failed { progress, .. }) => progress,
                    Some(Setback::Pending(_)) | None => None,
                },
                traceparent: event.traceparent.clone(),
            };
            let outcome = lane.route.pipeline.attempt(&lane.shard, attempt).await;
            let consequence = match &outcome {
                Outcome::Setback(Setback::Failed { failure, .. }) => {
                    Some(failure.consequence(quick_retries, permit.is_probe))
                }
                _ => None,
            };
            // The breaker does not hear of a failure that a quick retry may yet cure.
            if let Some(Consequence::QuickRetry(wait)) = consequence {
                quick_retries += 1;
                end.run_until_cancelled(tokio::time::sleep(wait)).await;
            } else {
                permit.report(&event.envelope, &outcome, &lane.health);
            }
            match (consequence, outcome) {
                (
                    Some(Consequence::QuickRetry(_) | Consequence::WaitInPlace),
                    Outcome::Setback(setback),
                ) => {
                    last_setback = Some(setback);
                }
                (_, outcome) => return Some(outcome),
            }
        }
        last_setback.and_then(needing_a_case).map(Outcome::Setback)
    }
}
