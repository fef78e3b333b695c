//! The child processes, from the parent's side.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Duration;

use handoff_core::failure::Failure;
use handoff_core::lock;
use rustix::process::Signal;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::Semaphore;

use crate::child::ARGUMENT;
use crate::{CPU_SECONDS, MEMORY_MIB, OUTPUT_MIB};

const CHILDREN: usize = 8;
/// How many one expression may use, so that one which runs away on every event leaves room for the others.
pub(crate) const SHARE: usize = 3;
/// For a child that is frozen or starved. One that is busy meets its processor limit first.
const DEADLINE: Duration = Duration::from_secs(60);

static ROOM: Semaphore = Semaphore::const_new(CHILDREN);
static IDLE: Mutex<Vec<Evaluator>> = Mutex::new(Vec::new());

/// An error's text follows "the expression".
pub(crate) async fn evaluate(request: &[u8]) -> Result<Value, Failure> {
    let _room = ROOM.acquire().await;
    let attempts = async {
        let idle = lock(&IDLE).pop();
        // An idle child may have been killed since its last use, which is no fault of this event.
        if let Some(evaluator) = idle
            && let Ok(outcome) = evaluator.ask(request).await
        {
            return Ok(outcome);
        }
        Evaluator::start()?.ask(request).await
    };
    let outcome = tokio::time::timeout(DEADLINE, attempts)
        .await
        .unwrap_or_else(|late| Err(late.into()));
    outcome.unwrap_or_else(|error| {
        Err(Failure::retryable(format!(
            "could not be run in a child process: {error}"
        )))
    })
}

/// Dropping it kills the process, so an abandoned request's reply is never taken for the next one's.
struct Evaluator {
    process: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

impl Evaluator {
    fn start() -> io::Result<Self> {
        // This link leads to the running program even after an upgrade has replaced its file.
        let program = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe()?
        };
        let mut process = Command::new(program)
            .arg0("handoff-jq")
            .arg(ARGUMENT)
            .env_clear()
            // In a group of its own it does not hear Ctrl-C, and serves the parent through its shutdown.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let (requests, replies) = process
            .stdin
            .take()
            .zip(process.stdout.take())
            .ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self {
            process,
            requests,
            replies: BufReader::new(replies),
        })
    }

    /// The outer error is the process's, and the inner one the expression's.
    async fn ask(mut self, request: &[u8]) -> io::Result<Result<Value, Failure>> {
        let Ok((result, failure)) = self.exchange(request).await else {
            return self.cause_of_death().await.map(Err);
        };
        lock(&IDLE).push(self);
        Ok(match failure.is_empty() {
            true => serde_json::from_slice(&result)
                .map_err(|_| Failure::permanent("gave a result that is not JSON")),
            false => Err(serde_json::from_slice(&failure)?),
        })
    }

    async fn exchange(&mut self, request: &[u8]) -> io::Result<(Vec<u8>, Vec<u8>)> {
        self.requests.write_all(request).await?;
        Ok((self.read_frame().await?, self.read_frame().await?))
    }

    async fn read_frame(&mut self) -> io::Result<Vec<u8>> {
        let length = self.replies.read_u64().await? as usize;
        if length > OUTPUT_MIB << 20 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut frame = vec![0; length];
        self.replies.read_exact(&mut frame).await?;
        Ok(frame)
    }

    async fn cause_of_death(self) -> io::Result<Failure> {
        drop((self.requests, self.replies));
        let ended = self.process.wait_with_output().await?;
        // Rust aborts alike for the stack and for the heap. Only its last words tell them apart.
        let said = String::from_utf8_lossy(&ended.stderr);
        if ended.status.signal() == Some(Signal::XCPU.as_raw()) {
            Ok(Failure::permanent(format!(
                "ran for more than {CPU_SECONDS} seconds; look for an endless loop"
            )))
        } else if said.contains("overflowed its stack") {
            Ok(Failure::permanent(
                "recursed too deeply; look for a function that calls itself without end",
            ))
        } else if said.contains("memory allocation of") || said.contains("capacity overflow") {
            Ok(Failure::permanent(format!(
                "needed more than {MEMORY_MIB} MiB of memory"
            )))
        } else if said.contains("panicked at") {
            Ok(Failure::permanent("crashed the jq interpreter").quoting(&said))
        } else {
            Err(io::Error::other(format!("it ended with {}", ended.status)))
        }
    }
}
