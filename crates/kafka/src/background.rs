//! librdkafka's requests block, and so does closing a client. Both happen on a thread of the
//! client's own, which the program does not wait for when it stops.

use std::pin::Pin;
use std::sync::mpsc;
use std::task::{Context, Poll};
use std::thread;

use tokio::sync::oneshot;

use crate::{Error, ErrorKind};

type Job<State> = Box<dyn FnOnce(&mut State) + Send>;

/// A thread that owns some state, runs jobs on it in order, and drops it when this is dropped.
pub struct Background<State>(mpsc::Sender<Job<State>>);

/// The answer to a request that has been started. Waiting for it by reference can be cancelled.
pub struct Pending<T>(oneshot::Receiver<Result<T, Error>>);

impl<State: Send + 'static> Background<State> {
    pub fn start(mut state: State) -> Result<Self, Error> {
        let (jobs, queue) = mpsc::channel::<Job<State>>();
        let serve = move || queue.into_iter().for_each(|job| job(&mut state));
        match thread::Builder::new().name("kafka".into()).spawn(serve) {
            Ok(_) => Ok(Self(jobs)),
            Err(error) => Err(Error::new(
                ErrorKind::Unavailable,
                format!("cannot start a thread: {error}"),
            )),
        }
    }

    pub fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut State) -> Result<T, Error> + Send + 'static,
    ) -> Pending<T> {
        let (reply, answer) = oneshot::channel();
        // If the thread has died, `reply` is dropped, and the caller hears of it from that.
        let _ = self.0.send(Box::new(|state| drop(reply.send(job(state)))));
        Pending(answer)
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let died = |_| Error::new(ErrorKind::Unavailable, "the Kafka client has stopped");
        let answer = Pin::new(&mut self.0).poll(context);
        answer.map(|answer| answer.map_err(died)?)
    }
}
