//! Gathers work from many lanes into one call.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use handoff_core::failure::{Effect, Failure};
use handoff_journal::{Lease, while_held};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

pub(crate) const PANICKED: &str =
    "a bug in Handoff stopped this work; the log has the details, so please report it";

/// Where calls may overlap, one that takes this long no longer holds up the next.
const SLOW_CALL: Duration = Duration::from_secs(1);

/// How work is gathered.
#[derive(Clone, Copy)]
pub(crate) struct BatchLimits {
    /// The most inputs in one call.
    pub size: usize,
    /// How long a call that is not full waits for more inputs.
    pub linger: Duration,
    /// How many more times it waits as long, while each wait brings more inputs.
    pub more_lingers: u32,
    /// The most calls in flight. A second starts only if it is full, or the first is slow.
    pub calls: usize,
}

struct Job<In, Out> {
    input: In,
    lease: Lease,
    reply: oneshot::Sender<Result<Out, Failure>>,
}

/// Makes calls that each take all that has gathered while the last one ran.
///
/// A call starts after its inputs were submitted, and runs only while their leases are held.
pub(crate) struct Batcher<In, Out> {
    // Each attempt waits for its reply, so the number of attempts bounds this queue.
    jobs: mpsc::UnboundedSender<Job<In, Out>>,
}

impl<In: Send + 'static, Out: Send + 'static> Batcher<In, Out> {
    /// `call` must give one output for each input, in the same order.
    pub fn spawn<F>(
        limits: BatchLimits,
        mut call: impl FnMut(Vec<In>) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Vec<Out>> + Send + 'static,
    {
        let (jobs, mut queue) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut calls = JoinSet::new();
            while let Some(mut batch) = gather(&mut queue, &mut calls, limits).await {
                batch.retain(|job: &Job<In, Out>| job.lease.is_held() && !job.reply.is_closed());
                if batch.is_empty() {
                    continue;
                }
                let (inputs, mut leases, replies): (Vec<_>, Vec<_>, Vec<_>) = batch
                    .into_iter()
                    .map(|job| (job.input, job.lease, job.reply))
                    .collect();
                // Each is checked whenever the call wakes.
                leases.sort_unstable_by_key(Lease::token);
                leases.dedup_by(|one, other| one.tenure() == other.tenure());
                calls.spawn(run(call(inputs), leases, replies));
            }
        });
        Self { jobs }
    }

    /// Waits for the output of the call that takes `input`. It fails if that call was cut short.
    pub async fn submit(&self, input: In, lease: &Lease) -> Result<Out, Failure> {
        let (reply, output) = oneshot::channel();
        let job = Job {
            input,
            lease: lease.clone(),
            reply,
        };
        // If the job cannot be queued, its reply is dropped, which the wait below notices.
        let _ = self.jobs.send(job);
        let cut_short = || {
            Failure::retryable("a batch was cut short, so the outcome is unknown")
                .with_effect(Effect::Unknown)
        };
        output.await.map_err(|_| cut_short())?
    }
}

/// The failure of an event whose work has panicked, at a point that nobody knows.
pub(crate) fn panic_failure() -> Failure {
    Failure::permanent(PANICKED).for_review()
}

/// The next batch, once it may be sent. `None` when the batcher has been dropped.
async fn gather<Job>(
    queue: &mut mpsc::UnboundedReceiver<Job>,
    calls: &mut JoinSet<()>,
    limits: BatchLimits,
) -> Option<Vec<Job>> {
    let mut batch = vec![queue.recv().await?];
    while calls.try_join_next().is_some() {}
    if calls.len() >= limits.calls {
        calls.join_next().await;
    }
    let last_call_ends = async {
        if !calls.is_empty() {
            let _ = tokio::time::timeout(SLOW_CALL, calls.join_next()).await;
        }
        if !limits.linger.is_zero() {
            tokio::time::sleep(limits.linger).await;
        }
    };
    let mut gathered = batch.len();
    tokio::select! {
        biased;
        () = fill(queue, &mut batch, limits.size) => {}
        () = last_call_ends => {}
    }
    for _ in 0..limits.more_lingers {
        if batch.len() == gathered || batch.len() == limits.size {
            break;
        }
        gathered = batch.len();
        let _ = tokio::time::timeout(limits.linger, fill(queue, &mut batch, limits.size)).await;
    }
    Some(batch)
}

async fn fill<Job>(queue: &mut mpsc::UnboundedReceiver<Job>, batch: &mut Vec<Job>, size: usize) {
    while let room @ 1.. = size - batch.len()
        && queue.recv_many(batch, room).await > 0
    {}
}

async fn run<Out>(
    call: impl Future<Output = Vec<Out>>,
    leases: Vec<Lease>,
    replies: Vec<oneshot::Sender<Result<Out, Failure>>>,
) {
    // A reply's receiver may have stopped waiting, which is no error.
    match AssertUnwindSafe(while_held(&leases, call))
        .catch_unwind()
        .await
    {
        Ok(outputs) => {
            for (reply, output) in replies.into_iter().zip(outputs.unwrap_or_default()) {
                let _ = reply.send(Ok(output));
            }
        }
        Err(_) => {
            for reply in replies {
                let _ = reply.send(Err(panic_failure()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_call_that_panics_fails_its_own_events_for_review() {
        let (reply, output) = oneshot::channel::<Result<(), Failure>>();
        run(async { panic!("a bug") }, Vec::new(), vec![reply]).await;
        assert_eq!(output.await.unwrap(), Err(panic_failure()));
    }
}
