//! The child processes, from the parent's side.

use std::collections::VecDeque;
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
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use crate::child::{ARGUMENT, write_frames};
use crate::{CHILDREN, CPU_SECONDS, MEMORY_MIB, OUTPUT_MIB};

/// For a child that is frozen or starved. One that is busy meets its processor limit first.
const DEADLINE: Duration = Duration::from_secs(60);

static PERMITS: Semaphore = Semaphore::const_new(CHILDREN);
static IDLE: Mutex<Vec<Evaluator>> = Mutex::new(Vec::new());

/// One run of a script. Its failure's text completes a sentence that begins "the expression".
pub(crate) struct Request {
    pub arguments: Vec<u8>,
    pub reply: oneshot::Sender<Outcome>,
}

type Outcome = Result<Value, Failure>;

/// Answers each request. They go to one child together, and singly if that does not survive them,
/// which shows whose fault it was.
pub(crate) async fn evaluate(script: &[u8], mut requests: VecDeque<Request>) {
    let _permit = PERMITS.acquire().await;
    requests.retain(|request| !request.reply.is_closed());
    if requests.len() > 1 {
        let idle = lock(&IDLE).pop();
        if let Ok(evaluator) = idle.map_or_else(Evaluator::start, Ok) {
            drop(timeout(DEADLINE, evaluator.run_all(script, &mut requests)).await);
        }
    }
    for Request { arguments, reply } in requests {
        if !reply.is_closed() {
            drop(reply.send(evaluate_alone(script, &arguments).await));
        }
    }
}

/// Runs a script in an idle child, or in a new one.
async fn evaluate_alone(script: &[u8], arguments: &[u8]) -> Outcome {
    let mut request = Vec::new();
    write_frames(&mut request, script, arguments);
    let request = &request;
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
    let outcome = timeout(DEADLINE, attempts)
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
    async fn run(mut self, request: &[u8]) -> io::Result<Outcome> {
        let exchange = async {
            self.requests.write_all(request).await?;
            read_reply(&mut self.replies).await
        };
        let Ok(outcome) = exchange.await else {
            return self.exit_reason().await.map(Err);
        };
        lock(&IDLE).push(self);
        Ok(outcome)
    }

    /// Takes each request off the queue as it is answered.
    async fn run_all(mut self, script: &[u8], requests: &mut VecDeque<Request>) -> io::Result<()> {
        let mut frames = Vec::new();
        for request in &*requests {
            write_frames(&mut frames, script, &request.arguments);
        }
        let answer = async {
            while !requests.is_empty() {
                let outcome = read_reply(&mut self.replies).await?;
                drop(requests.pop_front().map(|it| it.reply.send(outcome)));
            }
            Ok(())
        };
        // The child reads no more while its replies fill their pipe.
        tokio::try_join!(self.requests.write_all(&frames), answer)?;
        lock(&IDLE).push(self);
        Ok(())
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

async fn read_reply(replies: &mut BufReader<ChildStdout>) -> io::Result<Outcome> {
    let result = read_frame(replies).await?;
    let failure = read_frame(replies).await?;
    if !failure.is_empty() {
        return Ok(Err(serde_json::from_slice(&failure)?));
    }
    let not_json = |_| Failure::permanent("gave a result that is not JSON");
    Ok(serde_json::from_slice(&result).map_err(not_json))
}

async fn read_frame(replies: &mut BufReader<ChildStdout>) -> io::Result<Vec<u8>> {
    let length = replies.read_u64().await? as usize;
    if length > OUTPUT_MIB << 20 {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut frame = vec![0; length];
    replies.read_exact(&mut frame).await?;
    Ok(frame)
}
