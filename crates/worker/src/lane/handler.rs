//! What the delivery loop does with one event from the journal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use handoff_core::Envelope;
use handoff_core::breaker::{PATIENCE, Ruling};
use handoff_core::failure::Class;
use handoff_core::hospital::{Decision, Parked, Setback};
use handoff_core::timing::scaled;
use handoff_journal::{Delivery as JournalEvent, Error, Result};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::dispatch::{Dispatched, Outgoing};
use super::retry_reporter::RetryReporter;
use super::session::{Session, needing_a_case};

const LOOK_FOR_BACKLOG_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Handler<'a> {
    pub session: &'a Session<'a>,
    /// Asks each attempt to end, unless its call is in flight.
    pub stop: CancellationToken,
}

/// What is left to do before an event is acknowledged.
pub(super) enum Handled {
    Finished,
    Park(Parking),
    /// It was stopped before it was finished.
    Interrupted,
}

/// Why an event is parked.
pub(super) enum Parking {
    /// It has to wait for something else.
    Behind,
    /// It failed at this time, and perhaps through no fault of its own.
    Suspect(Timestamp),
    Case(Box<Setback>),
}

impl Handler<'_> {
    pub async fn handle(&self, event: Arc<JournalEvent>, was_parked: bool) -> Result<Handled> {
        let session = self.session;
        if self.needs_nothing(&event) || was_parked {
            return Ok(Handled::Finished);
        }
        let key = &event.envelope.sequence_key;
        let is_catching_up = || session.index().is_catching_up(key, event.sequence);
        if is_catching_up() {
            let paced = self
                .stop
                .run_until_cancelled(session.pacing.wait(is_catching_up));
            if Box::pin(paced).await.is_none() {
                return Ok(Handled::Interrupted);
            }
        }
        let Some(mut outgoing) = self.outgoing(&event).await? else {
            return Ok(Handled::Finished);
        };
        // A held key is not marked as in flight. Its earlier events must go on leaving while this
        // one waits to be parked, because in a full hospital they make room for it.
        if !session
            .index()
            .begin_in_flight(&outgoing.envelope, Timestamp::now())
        {
            return Ok(Handled::Park(Parking::Behind));
        }
        self.doubt_if_left_in_flight(&outgoing.envelope, event.sequence)
            .await?;
        self.deliver(&mut outgoing).await
    }

    /// What is to be sent for an event. `None` if an operator has decided that nothing is.
    async fn outgoing(&self, event: &JournalEvent) -> Result<Option<Outgoing>> {
        let notes = &self.session.notes;
        let note = notes.get(&event.envelope.event_key).await?;
        let decision = notes.decision(&note).await?;
        let mut outgoing = Outgoing::new(
            event.envelope.clone(),
            event.sequence,
            event.traceparent.clone(),
            note,
        );
        match &decision {
            Some(Decision::Withhold) => return Ok(None),
            Some(Decision::Replace(replacement)) => outgoing.replace(replacement),
            None => {}
        }
        Ok(Some(outgoing))
    }

    /// Holds the event's key if an owner that died may have begun a call for it.
    pub async fn doubt_if_left_in_flight(&self, event: &Envelope, sequence: u64) -> Result<()> {
        match self.session.notes.was_in_flight(sequence) {
            Some(since) => self.session.doubt(event, since).await,
            None => Ok(()),
        }
    }

    /// Whether the event is for another route, erased, or in the hospital already.
    pub fn needs_nothing(&self, event: &JournalEvent) -> bool {
        let pipeline = &self.session.lane.route.pipeline;
        let envelope = &event.envelope;
        pipeline.notice(envelope);
        !self
            .session
            .lane
            .record
            .is_addressed_by(envelope.only.as_ref())
            || !pipeline.concerns(envelope)
            || self.session.erasures.drops(envelope)
            || self
                .session
                .index()
                .is_parked(&envelope.sequence_key, event.sequence)
    }

    /// Tries until the event is finished or has to be parked.
    async fn deliver(&self, outgoing: &mut Outgoing) -> Result<Handled> {
        let session = self.session;
        let mut last_setback: Option<Setback> = None;
        loop {
            let says_when = matches!(&last_setback, Some(Setback::Failed { failure, .. }) if failure.retry_after.is_some());
            let down_since = outgoing.evidence.down_since().filter(|_| !says_when);
            let permit = tokio::select! {
                biased;
                () = self.stop.cancelled() => break,
                permit = session.lane.route.breaker.admit() => permit,
                () = self.holds_up_backlog(down_since) => {
                    if let Some(Setback::Failed { failure, .. }) = &mut last_setback {
                        failure.class = Class::Retryable;
                    }
                    return Ok(last_setback.map_or(Handled::Interrupted, |setback| self.case(outgoing, setback)));
                }
            };
            match outgoing.dispatch(session, permit).await? {
                Dispatched::Finished(_) => return Ok(Handled::Finished),
                Dispatched::NotSent => {}
                Dispatched::Setback(_, Ruling::Suspend) => {
                    return Ok(Handled::Park(Parking::Suspect(Timestamp::now())));
                }
                Dispatched::Setback(setback, Ruling::Case | Ruling::Done) => {
                    return Ok(self.case(outgoing, setback));
                }
                Dispatched::Setback(setback, Ruling::Retry(wait)) => {
                    if let Setback::Failed { progress, .. } = &setback {
                        outgoing.progress.clone_from(progress);
                    }
                    outgoing.is_retry = true;
                    last_setback = Some(setback);
                    if !wait.is_zero() {
                        self.stop
                            .run_until_cancelled(tokio::time::sleep(wait))
                            .await;
                    }
                }
            }
        }
        let setback = last_setback.and_then(needing_a_case);
        Ok(setback.map_or(Handled::Interrupted, |setback| self.case(outgoing, setback)))
    }

    fn case(&self, outgoing: &Outgoing, setback: Setback) -> Handled {
        let setback = self.session.redact(&outgoing.envelope.source, setback);
        Handled::Park(Parking::Case(Box::new(setback)))
    }

    /// Completes once an event has been told for long that the target is down, and others wait
    /// behind it. The event itself may be the cause, and only those others can show that.
    async fn holds_up_backlog(&self, down_since: Option<Instant>) {
        let Some(since) = down_since else {
            return std::future::pending().await;
        };
        let wait = async {
            tokio::time::sleep_until((since + scaled(PATIENCE)).into()).await;
            let lane = self.session.lane;
            let window = lane.route.settings.window() as u64;
            let consumers = lane.shard.journal.consumers();
            loop {
                let state = consumers.state(&lane.route.name, lane.shard.number).await;
                if state.is_ok_and(|state| state.is_some_and(|state| state.backlog() > window)) {
                    return;
                }
                tokio::time::sleep(scaled(LOOK_FOR_BACKLOG_EVERY)).await;
            }
        };
        // It is rare, and would double the size of every attempt's future.
        Box::pin(wait).await;
    }

    /// Stores the event in the hospital. False if that is full, and the handler is stopped.
    pub async fn park(&self, event: Arc<JournalEvent>, parking: Parking) -> Result<bool> {
        let session = self.session;
        let envelope = Envelope::clone(&event.envelope);
        let mut parked = Parked::new(session.lane.shard.journal.id(), event.sequence, envelope);
        parked.traceparent.clone_from(&event.traceparent);
        match parking {
            Parking::Behind => {}
            Parking::Suspect(failed_at) => parked.failed_at = Some(failed_at),
            Parking::Case(setback) => parked.setback = Some(*setback),
        }
        let mut reporter = RetryReporter::for_part(session.lane, "hospital");
        loop {
            match session.park(&mut parked).await {
                Ok(_) => return Ok(true),
                // The event is certainly not stored, so the index is still right and we can wait.
                Err(error @ Error::Full(_)) => {
                    if !reporter.back_off(&error, &self.stop).await {
                        return Ok(false);
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }
}
