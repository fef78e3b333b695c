//! Child processes, with their output in files.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{eventually, eventually_some};

/// A running child. Dropping it kills the child and its descendants, and prints the end of its log
/// if the test is failing.
pub struct Process {
    name: String,
    child: Child,
    /// Kills the child's process group when its input closes, so nothing outlives even an interrupted test run.
    reaper: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// What a command that has ended left behind.
#[derive(Debug)]
pub struct Output {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let name = format!(
            "{:?} {:?}",
            command.get_program(),
            command.get_args().collect::<Vec<_>>()
        );
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        let mut reaper = Command::new("sh");
        reaper
            .args(["-c", "read -r _; kill -9 0"])
            .stdin(Stdio::piped())
            .process_group(0);
        let reaper = reaper.spawn().unwrap();
        command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap());
        let child = command.process_group(reaper.id().cast_signed()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self {
            name,
            child,
            reaper,
            stdout,
            stderr,
        }
    }

    /// Runs a command to its end.
    pub async fn run(command: &mut Command) -> Output {
        let mut process = Self::spawn(command);
        let code = process.exited().await.code();
        Output {
            code,
            stdout: process.stdout(),
            stderr: process.log(),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// kill -9. The process is gone when this returns.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exited().await
    }

    /// Stops it as a paused machine would be stopped: its connections stay open.
    pub fn freeze(&mut self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&mut self) {
        self.signal(Signal::CONT);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub async fn exited(&mut self) -> ExitStatus {
        eventually_some(&format!("{} to exit", self.name), async || {
            self.child.try_wait().unwrap()
        })
        .await
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    /// The complete lines of stdout so far, each as JSON.
    pub fn json_lines(&self) -> Vec<Value> {
        let stdout = self.stdout();
        let lines = stdout
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// All of stderr so far.
    pub fn log(&self) -> String {
        read(&self.stderr)
    }

    /// Waits for `text` in the log. Fails at once if the process exits without it.
    pub async fn logged(&mut self, text: &str) {
        let what = format!("{} to log {text:?}", self.name);
        eventually(&what, async || {
            let running = self.is_running();
            let found = self.log().contains(text);
            assert!(running || found, "it exited while we waited for {what}");
            found
        })
        .await;
    }

    /// Waits until the last that a worker has logged of its shards starts like this: `2 of 4`.
    pub async fn owning(&self, shards: &str) {
        let says_so = async || {
            self.log()
                .rsplit_once("owning ")
                .is_some_and(|(_, last)| last.starts_with(shards))
        };
        eventually(&format!("{} to own {shards}", self.name), says_so).await;
    }

    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "{} has already exited", self.name);
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        // Waiting for the reaper closes its input.
        let _ = self.reaper.wait();
        let _ = self.child.wait();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- end of the log of {}\n{}",
                self.name,
                lines[lines.len().saturating_sub(40)..].join("\n")
            );
        }
    }
}

impl Output {
    /// Stdout, of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Checks that the command failed with this code, and said this on stderr.
    #[track_caller]
    pub fn fails(self, code: i32, saying: &str) -> Self {
        assert!(
            self.code == Some(code) && self.stderr.contains(saying),
            "expected {code} and {saying:?}: {self:?}"
        );
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.success()).unwrap()
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}
