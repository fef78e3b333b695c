//! Calls a [`Target`]. It gathers batches, keeps to the target's limits, and finds the event that
//! made a batch fail, so that no kind of target has to.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use handoff_core::Envelope;
use handoff_core::failure::{Class, Failure};
use handoff_http::Limits;
use tokio::time::Instant;

use super::contract::{Answer, Prepared, Reply, Target, Unfinished};
use super::delivery::Delivery;
use crate::batch::Batcher;

/// A batch that takes this long to fail is taken apart at once, since each halving would take as long.
const SLOW_FAILURE: Duration = Duration::from_secs(1);
/// Once this many of a batch's events have failed slowly by themselves, the rest would too.
const MOST_SLOW_FAILURES: usize = 2;

/// A target of any kind, as the pipeline calls it.
#[async_trait]
pub(crate) trait Driver: Send + Sync {
    async fn deliver(&self, delivery: &Arc<Delivery>) -> Reply;
    async fn resume(&self, unfinished: Unfinished, envelope: &Envelope) -> Reply;
    async fn check(&self) -> Option<Result<String, Failure>>;
}

pub(super) fn drive<T: Target>(target: T) -> Box<dyn Driver> {
    let pacing = target.pacing();
    let caller = Arc::new(Caller {
        target,
        limits: Limits::new(pacing.rate, pacing.concurrency),
        calls_overlap: pacing.concurrency.is_none_or(|most| most.get() > 1),
    });
    let batcher = pacing.batch.map(|limits| {
        let caller = caller.clone();
        Batcher::spawn(limits, move |items: Vec<T::Item>| {
            let caller = caller.clone();
            async move { caller.send_and_split(&Vec::from_iter(&items)).await }
        })
    });
    Box::new(Driven { caller, batcher })
}

struct Driven<T: Target> {
    caller: Arc<Caller<T>>,
    batcher: Option<Batcher<T::Item, Reply>>,
}

struct Caller<T> {
    target: T,
    limits: Limits,
    calls_overlap: bool,
}

#[async_trait]
impl<T: Target> Driver for Driven<T> {
    async fn deliver(&self, delivery: &Arc<Delivery>) -> Reply {
        let item = match self.caller.target.prepare(delivery).await? {
            Prepared::Ready(item) => item,
            Prepared::NeedsRecord => return Ok(Answer::NeedsRecord),
        };
        match &self.batcher {
            Some(batcher) => batcher.submit(item, &delivery.shard.lease).await?,
            None => {
                let (sent, _) = self.caller.send(&[&item]).await;
                sent?
                    .pop()
                    .ok_or_else(|| Failure::permanent("the target gave no reply"))?
            }
        }
    }

    async fn resume(&self, unfinished: Unfinished, envelope: &Envelope) -> Reply {
        let _turn = self.caller.limits.turn().await;
        self.caller.target.resume(unfinished, envelope).await
    }

    async fn check(&self) -> Option<Result<String, Failure>> {
        self.caller.target.check().await
    }
}

impl<T: Target> Caller<T> {
    /// Makes one call, and says how long the target took.
    async fn send(&self, items: &[&T::Item]) -> (Result<Vec<Reply>, Failure>, Duration) {
        let _turn = self.limits.turn().await;
        let began = Instant::now();
        let sent = self.target.send(items).await;
        (sent, began.elapsed())
    }

    /// A batch that is refused as a whole has changed nothing. Its parts show whose fault that was.
    async fn send_and_split(&self, items: &[&T::Item]) -> Vec<Reply> {
        let (sent, took) = self.send(items).await;
        let failure = match sent {
            Ok(replies) => return replies,
            Err(failure) => failure,
        };
        if items.len() == 1 || failure.class == Class::Outage || failure.needs_review {
            return fail_all(items.len(), &failure);
        }
        let is_slow = took >= SLOW_FAILURE;
        if is_slow && !self.calls_overlap {
            return self.send_in_turn(items).await;
        }
        let part = if is_slow { 1 } else { items.len().div_ceil(2) };
        let parts = items
            .chunks(part)
            .map(|part| Box::pin(self.send_and_split(part)));
        join_all(parts).await.into_iter().flatten().collect()
    }

    /// Sends each item by itself, until it is clear that the rest would only wait and fail.
    async fn send_in_turn(&self, items: &[&T::Item]) -> Vec<Reply> {
        let mut replies = Vec::new();
        let mut slow_failures = 0;
        for item in items.chunks(1) {
            let (sent, took) = self.send(item).await;
            let failure = match sent {
                Ok(reply) => {
                    replies.extend(reply);
                    continue;
                }
                Err(failure) => failure,
            };
            replies.push(Err(failure.clone().into()));
            if took >= SLOW_FAILURE && failure.class == Class::Retryable {
                slow_failures += 1;
            }
            if failure.class == Class::Outage || slow_failures == MOST_SLOW_FAILURES {
                // What the target said was about another event.
                let failure = Failure {
                    excerpt: None,
                    ..failure
                };
                replies.extend(fail_all(items.len() - replies.len(), &failure));
                break;
            }
        }
        replies
    }
}

fn fail_all(count: usize, failure: &Failure) -> Vec<Reply> {
    (0..count).map(|_| Err(failure.clone().into())).collect()
}
