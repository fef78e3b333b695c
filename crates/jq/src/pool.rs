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
/// How many children one expression may use at once, so that one which loops on every event leaves
/// some for the others.
pub(crate) const CHILDREN_PER_EXPRESSION: usize = 3;
/// For a child that is frozen or starved. One that is busy meets its processor limit first.
const DEADLINE: Duration = Duration::from_secs(60);

static PERMITS: Semaphore = Semaphore::const_new(CHILDREN);
static IDLE: Mutex<Vec<Evaluator>> = Mutex::new(Vec::new());

/// Runs a request in an idle child, or in a new one. A failure's text completes a sentence that
/// begins "the expression".
pub(crate) async fn evaluate(request: &[u8]) -> Result<Value, Failure> {
    let _permit = PERMITS.acquire().await;
    let attempts = async {
        let idle = lock(&IDLE).pop();
        // An idle child may have been killed since its last use, which is no fault of this event.
        if let Some(evaluator) = idle
            && let Ok(outcome) = evaluator.run(request).await
        {
            return Ok(outcome);
        }
        Evaluator::start()?.run(request).await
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

/// One child process. Dropping it kills the process, so the reply to a cancelled request is never
/// taken for the reply to the next.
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
            .envs(std::env::var_os("TZ").map(|zone| ("TZ", zone)))
            // Its own process group keeps Ctrl-C from it, so it works while the parent shuts down.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let requests = process.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let replies = process.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self {
            process,
            requests,
            replies: BufReader::new(replies),
        })
    }

    /// Sends a request, and returns the child to the pool if it survives. The outer error means
    /// that the process failed, and the inner one that the expression did.
    async fn run(mut self, request: &[u8]) -> io::Result<Result<Value, Failure>> {
        let Ok((result, failure)) = self.exchange(request).await else {
            return self.exit_reason().await.map(Err);
        };
        lock(&IDLE).push(self);
        if !failure.is_empty() {
            return Ok(Err(serde_json::from_slice(&failure)?));
        }
        let value = serde_json::from_slice(&result)
            .map_err(|_| Failure::permanent("gave a result that is not JSON"));
        Ok(value)
    }

    async fn exchange(&mut self, request: &[u8]) -> io::Result<(Vec<u8>, Vec<u8>)> {
        self.requests.write_all(request).await?;
        let result = self.read_frame().await?;
        let failure = self.read_frame().await?;
        Ok((result, failure))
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

    /// Why the child ended during a request: a failure if the expression broke a limit, and an I/O
    /// error otherwise.
    async fn exit_reason(self) -> io::Result<Failure> {
        // Closing the pipes ends a child that is still running.
        drop(self.requests);
        drop(self.replies);
        let ended = self.process.wait_with_output().await?;
        // A stack overflow and a failed allocation both abort; only stderr tells them apart.
        let stderr = String::from_utf8_lossy(&ended.stderr);
        if ended.status.signal() == Some(Signal::XCPU.as_raw()) {
            Ok(Failure::permanent(format!(
                "ran for more than {CPU_SECONDS} seconds; look for an endless loop"
            )))
        } else if stderr.contains("overflowed its stack") {
            Ok(Failure::permanent(
                "recursed too deeply; look for a function that calls itself without end",
            ))
        } else if stderr.contains("memory allocation of") || stderr.contains("capacity overflow") {
            Ok(Failure::permanent(format!(
                "needed more than {MEMORY_MIB} MiB of memory"
            )))
        } else if stderr.contains("panicked at") {
            Ok(Failure::permanent("crashed the jq interpreter").quoting(&stderr))
        } else {
            Err(io::Error::other(format!("it ended with {}", ended.status)))
        }
    }
}
