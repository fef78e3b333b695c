//! Makes the calls, and decides what to do with a batch that fails as a whole.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use handoff_core::failure::{Blame, Class, Effect, Failure};
use handoff_core::timing::scaled;
use handoff_core::{keys, lock};
use handoff_http::{Limits, Turn};
use handoff_journal::{RunningCall, while_held};
use jiff::Timestamp;

use super::super::contract::{Pacing, Rejection, Reply, Target};
use super::super::delivery::Delivery;
use super::unsettled::{BatchOutcome, UnsettledBatch, UnsettledBatches};

/// A call that takes this long to fail is not tried again at once.
const SLOW_FAILURE: Duration = Duration::from_secs(1);
/// Once this many of a batch's events have failed slowly by themselves, the rest would too.
const MOST_SLOW_FAILURES: usize = 2;
/// After so many calls have failed in a row, halving a batch would only hammer a target that is down.
const MOST_FAILURES_IN_A_ROW: u32 = 16;
/// A call that has been in flight for this long shows in `handoff status`.
const SLOW_CALL: Duration = Duration::from_secs(5);

/// An event that is ready to be sent.
pub(super) struct Job<Item> {
    pub delivery: Arc<Delivery>,
    pub item: Item,
}

type Jobs<T> = [Arc<Job<<T as Target>::Item>>];
type Unsettled<T> = UnsettledBatch<Arc<Job<<T as Target>::Item>>>;

pub(super) struct Caller<T: Target> {
    pub target: T,
    pub pacing: Pacing,
    pub limits: Limits,
    pub unsettled: UnsettledBatches<Arc<Job<T::Item>>>,
    calls: Mutex<Calls>,
}

#[derive(Default)]
struct Calls {
    count: u64,
    /// By number, when each call in flight began, and its first event.
    in_flight: BTreeMap<u64, (Timestamp, Arc<Delivery>)>,
    /// When the newest call that succeeded began.
    last_success: Option<Instant>,
    failures_in_a_row: u32,
}

/// Takes a call off the list of those in flight, even if it is dropped.
struct InFlight<'a> {
    calls: &'a Mutex<Calls>,
    number: u64,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        lock(self.calls).in_flight.remove(&self.number);
    }
}

impl<T: Target> Caller<T> {
    pub fn new(target: T) -> Self {
        let pacing = target.pacing();
        Self {
            target,
            pacing,
            limits: Limits::new(pacing.rate, pacing.concurrency),
            unsettled: UnsettledBatches::default(),
            calls: Mutex::default(),
        }
    }

    pub fn slow_call(&self) -> Option<RunningCall> {
        let calls = lock(&self.calls);
        let (began, delivery) = calls.in_flight.values().next()?;
        let is_slow = Timestamp::now().duration_since(*began).unsigned_abs() >= scaled(SLOW_CALL);
        is_slow.then(|| RunningCall {
            began: *began,
            event_key: delivery.envelope.event_key.clone(),
        })
    }

    /// Sends an event in a call of its own.
    pub async fn send_one(&self, job: Arc<Job<T::Item>>) -> Reply {
        let turn = match &job.delivery.withdrawn {
            Some(withdrawn) => withdrawn.run_until_cancelled(self.limits.turn()).await,
            None => Some(self.limits.turn().await),
        };
        let Some(turn) = turn else {
            return Err(Rejection::NotSent);
        };
        let mut replies = self.call(turn, &[job]).await?;
        replies
            .pop()
            .ok_or_else(|| Failure::permanent("the target gave no reply"))?
    }

    /// Sends a batch that has just been gathered, less the events whose breaker has opened since.
    pub async fn send_batch(&self, jobs: &Jobs<T>) -> Vec<Reply> {
        let is_due = |job: &Arc<Job<T::Item>>| {
            job.delivery
                .withdrawn
                .as_ref()
                .is_none_or(|it| !it.is_cancelled())
        };
        if !jobs.iter().any(is_due) {
            return jobs.iter().map(|_| Err(Rejection::NotSent)).collect();
        }
        let turn = self.limits.turn().await;
        let are_due: Vec<bool> = jobs.iter().map(is_due).collect();
        let due: Vec<_> = jobs
            .iter()
            .zip(&are_due)
            .filter(|(_, is_due)| **is_due)
            .map(|(job, _)| job.clone())
            .collect();
        let replies = if due.is_empty() {
            Vec::new()
        } else {
            self.send_and_split(turn, &due).await
        };
        let mut replies = replies.into_iter();
        let reply = |is_due: bool| {
            is_due
                .then(|| replies.next())
                .flatten()
                .unwrap_or(Err(Rejection::NotSent))
        };
        are_due.into_iter().map(reply).collect()
    }

    /// Sends a batch whose outcome is unknown again as it was, so that the target can tell by its key
    /// that it is a repeat. Gives the reply for one of its events, unless the batch is dissolved.
    pub async fn send_again(&self, batch: &Arc<Unsettled<T>>, place: usize) -> Option<Reply> {
        let mut outcome = batch.outcome.lock().await;
        if !outcome.has_reply_for(place) && !batch.is_dissolved() {
            let leases: Vec<_> = batch
                .jobs
                .iter()
                .map(|job| job.delivery.shard.lease.clone())
                .collect();
            if while_held(&leases, self.resend(batch, &mut outcome))
                .await
                .is_none()
            {
                batch.dissolve();
            }
        }
        if outcome.is_final() || batch.is_dissolved() {
            self.unsettled
                .leave(batch, &batch.jobs[place].delivery.envelope);
        }
        outcome.take_reply(place)
    }

    async fn resend(&self, batch: &Unsettled<T>, outcome: &mut BatchOutcome) {
        let jobs = &batch.jobs;
        let turn = self.limits.turn().await;
        // The other events' lanes may never hear of this call, so their keys are held beforehand.
        if let Err(error) = try_join_all(jobs.iter().map(|job| hold(&job.delivery))).await {
            return outcome.fail(&Failure::outage(error.to_string()), jobs.len());
        }
        if batch.is_dissolved()
            || jobs
                .iter()
                .any(|job| job.delivery.holder.end.is_cancelled())
        {
            return batch.dissolve();
        }
        let failure = match self.call(turn, jobs).await {
            Ok(replies) => return outcome.settle(replies),
            Err(failure) => failure,
        };
        let last_success = lock(&self.calls).last_success;
        match failure.blame() {
            Blame::Event if jobs.len() == 1 => outcome.settle(fail_all(1, &failure)),
            Blame::Event => batch.dissolve(),
            // One of its events may be what makes it fail, and must not hold up the others for ever.
            Blame::Either if jobs.len() > 1 && outcome.has_failed_too_often(last_success) => {
                batch.dissolve();
            }
            _ => outcome.fail(&failure, jobs.len()),
        }
    }

    async fn send_and_split(&self, turn: Turn<'_>, jobs: &Jobs<T>) -> Vec<Reply> {
        let failure = match self.call(turn, jobs).await {
            Ok(replies) => return replies,
            Err(failure) => failure,
        };
        if failure.call.effect == Effect::Unknown && self.pacing.settle.is_some() {
            if !failure.needs_review {
                self.unsettled.add(jobs.to_vec(), |job| &job.delivery);
            }
            return fail_all(jobs.len(), &failure);
        }
        self.split(jobs, failure).await
    }

    /// A batch that is refused as a whole has changed nothing. Its parts show whose fault that was.
    async fn split(&self, jobs: &Jobs<T>, failure: Failure) -> Vec<Reply> {
        let is_target_at_fault = failure.blame() == Blame::Target || failure.retry_after.is_some();
        // An outage is not split until it has been seen to spare other calls.
        let is_outage =
            failure.class == Class::Outage && !jobs.iter().any(|job| job.delivery.is_singled_out);
        // Events that fail twice may be judged bad, so those get a call of their own first.
        let seems_down = failure.blame() == Blame::Either
            && lock(&self.calls).failures_in_a_row >= MOST_FAILURES_IN_A_ROW
            && !jobs.iter().any(|job| job.delivery.is_retry);
        if jobs.len() == 1 || is_target_at_fault || is_outage || seems_down || failure.needs_review
        {
            return fail_all(jobs.len(), &failure);
        }
        // Each halving of a slow failure would take as long again.
        let is_slow = failure.call.was_slow;
        if is_slow && self.pacing.concurrency.is_some_and(|most| most.get() == 1) {
            return self.send_in_turn(jobs).await;
        }
        let part = if is_slow { 1 } else { jobs.len().div_ceil(2) };
        let send = |part| {
            Box::pin(async move { self.send_and_split(self.limits.turn().await, part).await })
        };
        join_all(jobs.chunks(part).map(send))
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    /// Sends each event by itself, until it is clear that the rest would only wait and fail.
    async fn send_in_turn(&self, jobs: &Jobs<T>) -> Vec<Reply> {
        let mut replies = Vec::new();
        let mut slow_failures = 0;
        for job in jobs.chunks(1) {
            replies.extend(Box::pin(self.send_and_split(self.limits.turn().await, job)).await);
            let Some(Err(Rejection::Failed(failure))) = replies.last() else {
                continue;
            };
            if failure.call.was_slow && failure.class == Class::Retryable {
                slow_failures += 1;
            }
            if failure.class == Class::Outage || slow_failures == MOST_SLOW_FAILURES {
                // What the target said was about another event.
                let failure = Failure {
                    excerpt: None,
                    ..failure.clone()
                }
                .with_effect(Effect::None);
                replies.extend(fail_all(jobs.len() - replies.len(), &failure));
                break;
            }
        }
        replies
    }

    /// Makes one call, and adds its timing to a failure.
    async fn call(&self, _turn: Turn<'_>, jobs: &Jobs<T>) -> Result<Vec<Reply>, Failure> {
        let began = Instant::now();
        let began_at = Timestamp::now();
        let _in_flight = jobs.first().map(|job| self.enter(began_at, &job.delivery));
        let items: Vec<&T::Item> = jobs.iter().map(|job| &job.item).collect();
        let mut sent = self.target.send(&items).await;
        let mut calls = lock(&self.calls);
        match &mut sent {
            Ok(replies) => {
                calls.last_success = calls.last_success.max(Some(began));
                calls.failures_in_a_row = 0;
                for reply in replies {
                    if let Err(Rejection::Failed(failure)) = reply {
                        failure.call.began.get_or_insert(began_at);
                    }
                }
            }
            Err(failure) => {
                calls.failures_in_a_row = calls.failures_in_a_row.saturating_add(1);
                failure.call.began.get_or_insert(began_at);
                failure.call.was_slow |= began.elapsed() >= SLOW_FAILURE;
            }
        }
        sent
    }

    fn enter(&self, began: Timestamp, delivery: &Arc<Delivery>) -> InFlight<'_> {
        let mut calls = lock(&self.calls);
        calls.count += 1;
        let number = calls.count;
        calls.in_flight.insert(number, (began, delivery.clone()));
        InFlight {
            calls: &self.calls,
            number,
        }
    }
}

async fn hold(delivery: &Delivery) -> handoff_journal::Result<()> {
    let Delivery {
        envelope, holder, ..
    } = delivery;
    let event = keys::number(&envelope.event_key);
    match holder.place(&envelope.sequence_key, event, Timestamp::now()) {
        Some(hold) => holder.store(&hold).await,
        None => Ok(()),
    }
}

fn fail_all(count: usize, failure: &Failure) -> Vec<Reply> {
    (0..count).map(|_| Err(failure.clone().into())).collect()
}
