//! Gathers work from many lanes into one call.

use std::time::Duration;

use handoff_core::failure::Failure;
use handoff_journal::Lease;
use tokio::sync::{mpsc, oneshot};

use crate::shard::while_held;

/// How work is gathered.
#[derive(Clone, Copy)]
pub(crate) struct BatchLimits {
    /// The most inputs in one call.
    pub size: usize,
    /// How long a call that is not full waits for more inputs.
    pub linger: Duration,
}

struct Job<In, Out> {
    input: In,
    lease: Lease,
    reply: oneshot::Sender<Out>,
}

/// Runs one call at a time. The next call takes all that has gathered meanwhile.
///
/// A call starts after its inputs were submitted, and runs only while their leases are held.
pub(crate) struct Batcher<In, Out> {
    // Each lane waits for its reply, so the number of lanes bounds this queue.
    jobs: mpsc::UnboundedSender<Job<In, Out>>,
}

impl<In: Send + 'static, Out: Send + 'static> Batcher<In, Out> {
    /// `call` must give one output for each input, in the same order.
    pub fn spawn<F>(
        limits: BatchLimits,
        mut call: impl FnMut(Vec<In>) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Vec<Out>> + Send,
    {
        let (jobs, mut queue) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(batch) = gather(&mut queue, limits).await {
                run(batch, &mut call).await;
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
        output
            .await
            .map_err(|_| Failure::retryable("a batch ended without a result for this event"))
    }
}

/// The next batch, without the jobs that nobody waits for. `None` once the batcher is dropped.
async fn gather<In, Out>(
    queue: &mut mpsc::UnboundedReceiver<Job<In, Out>>,
    limits: BatchLimits,
) -> Option<Vec<Job<In, Out>>> {
    let mut batch = vec![queue.recv().await?];
    if !limits.linger.is_zero() && queue.len() + 1 < limits.size {
        tokio::time::sleep(limits.linger).await;
    }
    while batch.len() < limits.size
        && let Ok(job) = queue.try_recv()
    {
        batch.push(job);
    }
    batch.retain(|job| job.lease.is_held() && !job.reply.is_closed());
    Some(batch)
}

async fn run<In, Out, F>(batch: Vec<Job<In, Out>>, call: &mut impl FnMut(Vec<In>) -> F)
where
    F: Future<Output = Vec<Out>>,
{
    if batch.is_empty() {
        return;
    }
    let (inputs, leases, replies): (Vec<_>, Vec<_>, Vec<_>) = batch
        .into_iter()
        .map(|job| (job.input, job.lease, job.reply))
        .collect();
    let outputs = while_held(&leases, call(inputs)).await.unwrap_or_default();
    for (reply, output) in replies.into_iter().zip(outputs) {
        // The lane may have stopped waiting.
        let _ = reply.send(output);
    }
}
