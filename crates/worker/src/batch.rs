//! Lets the heads of many shards share one call.

use std::time::Duration;

use handoff_core::failure::Failure;
use handoff_journal::Lease;
use tokio::sync::{mpsc, oneshot};

struct Job<In, Out> {
    input: In,
    lease: Lease,
    reply: oneshot::Sender<Result<Out, Failure>>,
}

/// One call runs at a time, and the next takes all that has gathered meanwhile. A call always starts after its
/// inputs were submitted, and never includes one whose lease has run out.
pub(crate) struct Batcher<In, Out> {
    // Each lane waits for its reply, so the number of lanes bounds this.
    jobs: mpsc::UnboundedSender<Job<In, Out>>,
}

impl<In: Send + 'static, Out: Send + 'static> Batcher<In, Out> {
    /// `call` gives one result for each input, in order. It waits `linger` for company before a call that is not full.
    pub fn spawn<F>(
        most: usize,
        linger: Duration,
        mut call: impl FnMut(Vec<In>) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Vec<Result<Out, Failure>>> + Send,
    {
        let (jobs, mut queue) = mpsc::unbounded_channel::<Job<In, Out>>();
        tokio::spawn(async move {
            while let Some(first) = queue.recv().await {
                if !linger.is_zero() && queue.len() + 1 < most {
                    tokio::time::sleep(linger).await;
                }
                let gathered = std::iter::once(first)
                    .chain(std::iter::from_fn(|| queue.try_recv().ok()))
                    .take(most);
                let wanted = gathered.filter(|job| job.lease.is_held() && !job.reply.is_closed());
                let (inputs, replies): (Vec<_>, Vec<_>) =
                    wanted.map(|job| (job.input, job.reply)).unzip();
                if inputs.is_empty() {
                    continue;
                }
                for (reply, result) in replies.into_iter().zip(call(inputs).await) {
                    drop(reply.send(result));
                }
            }
        });
        Self { jobs }
    }

    pub async fn submit(&self, input: In, lease: &Lease) -> Result<Out, Failure> {
        let (reply, result) = oneshot::channel();
        drop(self.jobs.send(Job {
            input,
            lease: lease.clone(),
            reply,
        }));
        match result.await {
            Ok(result) => result,
            Err(_) => {
                while_held(lease).await;
                Err(Failure::retryable(
                    "a batch ended without a result for this event",
                ))
            }
        }
    }
}

/// Returns at once while the lease holds, and otherwise never: a lane is dropped when its lease is lost.
pub(crate) async fn while_held(lease: &Lease) {
    if !lease.is_held() {
        std::future::pending::<()>().await;
    }
}
