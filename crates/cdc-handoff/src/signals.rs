//! What tells a program to stop: SIGTERM, Ctrl-C, or a stdout that nobody reads any more.

use std::os::fd::AsFd;

use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{Exit, Result};

/// From now on the signal does not end the process.
pub fn catch(kind: SignalKind) -> Result<Signal> {
    signal(kind).map_err(|error| Exit::Failed(format!("cannot handle signals: {error}")))
}

/// SIGTERM and SIGINT. Once this has been made, neither ends the process by itself.
pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub fn listen() -> Result<Self> {
        Ok(Self {
            terminate: catch(SignalKind::terminate())?,
            interrupt: catch(SignalKind::interrupt())?,
        })
    }

    pub async fn next(&mut self) -> SignalKind {
        tokio::select! {
            _ = self.terminate.recv() => SignalKind::terminate(),
            _ = self.interrupt.recv() => SignalKind::interrupt(),
        }
    }

    /// Cancels `stop` at the first signal. A Ctrl-C after that ends the process at once.
    pub async fn forward_to(mut self, stop: CancellationToken) {
        loop {
            let signal = self.next().await;
            if signal == SignalKind::interrupt() && stop.is_cancelled() {
                std::process::exit(1);
            }
            tracing::info!("finishing what is in flight; Ctrl-C stops at once");
            stop.cancel();
        }
    }
}

/// Cancels `stop` when stdout is a pipe whose reader has gone, as `head` does. If stdout is a file,
/// it cannot be watched, and this returns at once.
pub async fn stop_when_stdout_closes(stop: CancellationToken) {
    let stdout = std::io::stdout().as_fd().try_clone_to_owned();
    if let Ok(pipe) = stdout.and_then(pipe::Sender::from_owned_fd_unchecked)
        && pipe.ready(Interest::ERROR).await.is_ok()
    {
        tracing::warn!("stdout has been closed; stopping");
        stop.cancel();
    }
}
