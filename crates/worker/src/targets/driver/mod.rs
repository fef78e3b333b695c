//! Calls a [`Target`]. It gathers batches, keeps to the target's limits, and finds the event that
//! made a batch fail, so that no kind of target has to.

mod caller;
mod unsettled;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use handoff_core::Envelope;
use handoff_core::erasure::Erasures;
use handoff_core::failure::{FailedRequest, Failure};
use handoff_journal::RunningCall;

use super::contract::{Reply, Target, Unfinished};
use super::delivery::Delivery;
use crate::batch::Batcher;
use caller::{Caller, Job};

/// A target of any kind, as the pipeline calls it.
#[async_trait]
pub(crate) trait Driver: Send + Sync {
    async fn deliver(&self, delivery: &Arc<Delivery>) -> Reply;
    async fn resume(&self, unfinished: Unfinished, envelope: &Envelope) -> Reply;
    async fn show_request(&self, delivery: &Delivery) -> Option<FailedRequest>;
    async fn check(&self) -> Option<Result<String, Failure>>;
    /// See [`Pacing::settle`](super::contract::Pacing::settle).
    fn settle(&self) -> Option<Duration>;
    /// The event of this key that was last delivered is not to be sent again, even in a batch.
    /// Says whether it was in one.
    fn abandon(&self, sequence_key: &str) -> bool;
    /// The same for every erased event.
    fn abandon_erased(&self, erasures: &Erasures);
    /// The call that has been in flight for longest, if that is unusually long.
    fn slow_call(&self) -> Option<RunningCall>;
}

pub(super) fn drive<T: Target>(target: T) -> Box<dyn Driver> {
    let caller = Arc::new(Caller::new(target));
    let batcher = caller.pacing.batch.map(|limits| {
        let caller = caller.clone();
        Batcher::spawn(limits, move |jobs: Vec<Arc<Job<T::Item>>>| {
            let caller = caller.clone();
            async move { caller.send_batch(&jobs).await }
        })
    });
    Box::new(Driven { caller, batcher })
}

struct Driven<T: Target> {
    caller: Arc<Caller<T>>,
    batcher: Option<Batcher<Arc<Job<T::Item>>, Reply>>,
}

#[async_trait]
impl<T: Target> Driver for Driven<T> {
    async fn deliver(&self, delivery: &Arc<Delivery>) -> Reply {
        let mut batcher = self.batcher.as_ref();
        if batcher.is_some()
            && let Some((batch, place)) = self.caller.unsettled.find(&delivery.envelope)
        {
            match self.caller.send_again(&batch, place).await {
                Some(reply) => return reply,
                // Gathered again, the same events would fail together again.
                None => batcher = None,
            }
        }
        let item = self.caller.target.prepare(delivery).await?;
        let job = Arc::new(Job {
            delivery: delivery.clone(),
            item,
        });
        match batcher {
            Some(batcher) => batcher.submit(job, &delivery.shard.lease).await?,
            None => self.caller.send_one(job).await,
        }
    }

    async fn resume(&self, unfinished: Unfinished, envelope: &Envelope) -> Reply {
        let _turn = self.caller.limits.turn().await;
        self.caller.target.resume(unfinished, envelope).await
    }

    async fn show_request(&self, delivery: &Delivery) -> Option<FailedRequest> {
        self.caller.target.show_request(delivery).await
    }

    async fn check(&self) -> Option<Result<String, Failure>> {
        self.caller.target.check().await
    }

    fn settle(&self) -> Option<Duration> {
        self.caller.pacing.settle
    }

    fn abandon(&self, sequence_key: &str) -> bool {
        self.caller.unsettled.dissolve(sequence_key)
    }

    fn abandon_erased(&self, erasures: &Erasures) {
        self.caller
            .unsettled
            .dissolve_where(|event| erasures.drops(event));
    }

    fn slow_call(&self) -> Option<RunningCall> {
        self.caller.slow_call()
    }
}
