//! The one delivery loop: each event is delivered, dropped by the filter or parked, and only then acknowledged.

use handoff_core::Envelope;
use handoff_core::breaker::Sender;
use handoff_core::failure::{Class, Consequence};
use handoff_core::hospital::{Parked, Setback};
use handoff_journal::{Delivery, Error, Feed, Result};

use super::{Patience, Shift};
use crate::pipeline::{Attempt, Outcome};

impl Shift<'_> {
    /// `inherited` is the newest event that was parked when the shift began. A crash may have come before its ack.
    /// `shifts` is told once this one has got further than the last, which may have ended on the same event.
    pub(super) async fn flow(
        &self,
        inherited: Option<u64>,
        shifts: &mut Patience<'_>,
    ) -> Result<()> {
        let lane = self.lane;
        if lane.record.paused {
            shifts.succeeded();
            return Ok(());
        }
        let mut feed = Feed::new(
            &lane.journal,
            lane.record.clone(),
            lane.shard,
            lane.lease.clone(),
            lane.finished.clone(),
        );
        let drained = self.drain(&mut feed, inherited, shifts).await;
        feed.close().await;
        drained
    }

    async fn drain(
        &self,
        feed: &mut Feed,
        mut inherited: Option<u64>,
        shifts: &mut Patience<'_>,
    ) -> Result<()> {
        let mut patience = Patience::new(self.lane, ", journal");
        while let Some(next) = self.end.run_until_cancelled(feed.next()).await {
            let next = match next {
                Ok(next) => next,
                Err(error) => {
                    patience.wait_out(&error, &self.end).await;
                    continue;
                }
            };
            patience.succeeded();
            let inherited = inherited.take();
            let Some(delivery) = next else {
                shifts.succeeded();
                continue;
            };
            // The rounds may have released or skipped it by now, so the ward cannot be asked.
            if inherited == Some(delivery.sequence) {
                feed.ack(delivery).await?;
                continue;
            }
            let finished = self.finish(&delivery).await;
            if finished.as_ref().is_ok_and(|finished| *finished) {
                feed.ack(delivery).await?;
            }
            let mut ward = self.ward();
            ward.set_in_flight(None);
            if ward.needs_rounds() {
                self.ward_changed.notify_one();
            }
            finished?;
            shifts.succeeded();
        }
        Ok(())
    }

    /// False if the shift ended first, which leaves the event to come again.
    async fn finish(&self, delivery: &Delivery) -> Result<bool> {
        let (envelope, key) = (&delivery.envelope, delivery.envelope.sequence_key.as_str());
        self.lane.route.lookups.notice(envelope);
        if !self.lane.route.concerns(envelope) {
            return Ok(true);
        }
        let is_held = {
            let mut ward = self.ward();
            if ward.is_parked(key, delivery.sequence) {
                return Ok(true);
            }
            // A held key's releases must go on while this waits to be parked: in a full hospital they make its room.
            let is_held = ward.holds(key);
            ward.set_in_flight((!is_held).then_some(key));
            is_held
        };
        let setback = match is_held {
            true => None,
            false => match self.deliver(delivery).await {
                None => return Ok(false),
                Some(Outcome::Delivered | Outcome::Dropped) => return Ok(true),
                Some(Outcome::Setback(setback)) => {
                    Some(self.lane.discreet(&envelope.source, setback))
                }
            },
        };
        let mut parked = Parked {
            journal_id: self.lane.journal.id().to_owned(),
            journal_sequence: delivery.sequence,
            envelope: Envelope::clone(envelope),
            setback,
            stand_in: false,
            traceparent: delivery.traceparent.clone(),
        };
        let mut patience = Patience::new(self.lane, ", hospital");
        loop {
            match self.park(&mut parked).await {
                // A refusal is certain, so the ward is still true and the shard can wait here.
                Err(error @ Error::Full(_)) if patience.wait_out(&error, &self.end).await => {}
                Err(Error::Full(_)) => return Ok(false),
                parked => return parked.map(|()| true),
            }
        }
    }

    /// Tries until the event is done with or needs a case. `None` if the shift ends before that.
    async fn deliver(&self, delivery: &Delivery) -> Option<Outcome> {
        let (mut quick_retries, mut last) = (0, None);
        while let Some(pass) = self
            .end
            .run_until_cancelled(self.lane.route.gate.pass(Sender::Journal))
            .await
        {
            let (is_retry, traceparent) = (last.is_some(), delivery.traceparent.clone());
            let progress = match last.take() {
                Some(Setback::Failed { progress, .. }) => progress,
                _ => None,
            };
            let attempt = Attempt {
                envelope: delivery.envelope.clone(),
                sequence: delivery.sequence,
                edit: None,
                progress,
                is_retry,
                traceparent,
            };
            let outcome = self.lane.attempt(attempt).await;
            let consequence = match &outcome {
                Outcome::Setback(Setback::Failed { failure, .. }) => {
                    Some(failure.consequence(quick_retries, pass.is_probe))
                }
                _ => None,
            };
            if let Some(Consequence::QuickRetry(wait)) = consequence {
                quick_retries += 1;
                self.end.run_until_cancelled(tokio::time::sleep(wait)).await;
            } else {
                pass.report(&delivery.envelope, &outcome, &self.lane.health);
            }
            match (consequence, outcome) {
                (
                    Some(Consequence::QuickRetry(_) | Consequence::WaitInPlace),
                    Outcome::Setback(setback),
                ) => last = Some(setback),
                (_, outcome) => return Some(outcome),
            }
        }
        last.and_then(worth_a_case).map(Outcome::Setback)
    }
}

/// An outage opens no case, unless only a case can keep the target from being sent the event again.
pub(super) fn worth_a_case(mut setback: Setback) -> Option<Setback> {
    let Setback::Failed {
        failure,
        progress: Some(_),
        ..
    } = &mut setback
    else {
        return None;
    };
    failure.class = Class::Retryable;
    Some(setback)
}
