//! The nats-server that `handoff run` supervises when the file names none.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use handoff_core::backoff::Backoff;
use handoff_core::config::Secret;
use handoff_journal::MINIMUM_SERVER;
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::data_dir::DataDir;
use crate::nats_address::NatsAddress;
use crate::{Exit, Result};

const PROGRAM: &str = "nats-server";
const ADDRESS_FILE: &str = "server.json";
const LOG_FILE: &str = "server.log";
/// A server that was told to stop has this long to do so.
const STOP_WITHIN: Duration = Duration::from_secs(10);
/// A command that only looks whether a file is locked has let go of it by then.
const GLANCE: Duration = Duration::from_millis(300);
/// Ends the server when our end of its stdin closes, which happens even if we are killed.
const TIED_TO_US: &str =
    r#"exec 3<&0; (read -r _ <&3; kill $$) >/dev/null 2>&1 & exec nats-server -c server.conf"#;

/// What other programs read in order to find the server.
#[derive(Serialize, Deserialize)]
struct AddressFile {
    url: String,
    token: String,
}

/// A data directory with a server configured for it, which no other process may run.
pub struct OwnServer {
    pub data_dir: DataDir,
    restart: Notify,
    /// The directory, locked by `handoff run` alone. It keeps a second one out, and tells a command's
    /// server to make way.
    _claim: Option<File>,
    /// The log, locked. The server inherits the lock with the file, so it lasts until the server
    /// has ended, even if this process is killed. It keeps a second server off the same store.
    log: File,
    pub address: NatsAddress,
}

/// Whether a `handoff run` is using the folder.
pub fn is_claimed(data_dir: &DataDir) -> bool {
    File::open(&data_dir.path).is_ok_and(|folder| folder.try_lock_shared().is_err())
}

/// Whether the folder's server takes connections, which it does once it has read its store.
pub fn is_listening(data_dir: &DataDir) -> bool {
    let port = AddressFile::read(&data_dir.path).and_then(|address| address.port());
    find(data_dir.clone()).is_some()
        && port.is_some_and(|port| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok())
}

/// The server that is running on the folder now.
pub fn find(data_dir: DataDir) -> Option<NatsAddress> {
    let log = File::open(data_dir.path.join(LOG_FILE)).ok()?;
    let is_running = log.try_lock_shared().is_err();
    if !is_running {
        return None;
    }
    Some(AddressFile::read(&data_dir.path)?.into_address(data_dir))
}

/// The version of the nats-server on the path, if it will do.
pub async fn installed_version() -> Result<String> {
    let (major, minor) = MINIMUM_SERVER;
    let advice = format!(
        "install {PROGRAM} {major}.{minor} or later (https://nats.io/download), or set nats.url"
    );
    let mut command = Command::new(PROGRAM);
    command.arg("--version").kill_on_drop(true);
    let output = timeout(STOP_WITHIN, command.output()).await;
    let output = output.unwrap_or_else(|late| Err(late.into()));
    let output =
        output.map_err(|error| Exit::Failed(format!("cannot run {PROGRAM}: {error}; {advice}")))?;
    let said = String::from_utf8_lossy(&output.stdout);
    let version = said.trim().rsplit('v').next().unwrap_or_default();
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    let installed = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    if installed < MINIMUM_SERVER {
        return Err(Exit::Failed(format!(
            "the {PROGRAM} on the path is {version}; {advice}"
        )));
    }
    Ok(version.to_owned())
}

impl AddressFile {
    fn read(directory: &Path) -> Option<Self> {
        let json = fs::read(directory.join(ADDRESS_FILE)).ok()?;
        serde_json::from_slice(&json).ok()
    }

    fn port(&self) -> Option<u16> {
        self.url.rsplit(':').next()?.parse().ok()
    }

    fn into_address(self, data_dir: DataDir) -> NatsAddress {
        NatsAddress {
            urls: Secret::new(self.url),
            token: Some(Secret::new(self.token)),
            data_dir: Some(data_dir),
        }
    }
}

impl OwnServer {
    /// Claims the data directory, and writes the server's configuration there.
    pub async fn prepare(data_dir: DataDir) -> Result<Self> {
        installed_version().await?;
        let directory = data_dir.path.clone();
        let unusable =
            |error: io::Error| Exit::Failed(format!("cannot use {}: {error}", directory.display()));
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&directory)
            .map_err(unusable)?;
        let claim = File::open(&directory).map_err(unusable)?;
        if !locks_within(&claim, GLANCE).await {
            return Err(Exit::Failed(format!(
                "another `handoff run` is using {}",
                directory.display()
            )));
        }
        let log = open_log(&directory).map_err(unusable)?;
        if !locks_within(&log, 2 * STOP_WITHIN).await {
            return Err(Exit::Failed(format!(
                "an earlier {PROGRAM} is still using {}",
                directory.display()
            )));
        }
        log.set_len(0).map_err(unusable)?;
        let server = Self::new(data_dir, log, Some(claim)).map_err(unusable)?;
        tracing::info!(
            "starting {PROGRAM} at {}, with its data in {}",
            server.address.urls.expose(),
            directory.display()
        );
        Ok(server)
    }

    /// For a command. `None` while a server is running, or `handoff run` is about to start one.
    pub fn borrow(data_dir: &DataDir) -> io::Result<Option<Self>> {
        let log = open_log(&data_dir.path)?;
        if is_claimed(data_dir) || log.try_lock().is_err() {
            return Ok(None);
        }
        Self::new(data_dir.clone(), log, None).map(Some)
    }

    fn new(data_dir: DataDir, log: File, claim: Option<File>) -> io::Result<Self> {
        Ok(Self {
            address: configure(&data_dir.path)?.into_address(data_dir.clone()),
            data_dir,
            restart: Notify::new(),
            _claim: claim,
            log,
        })
    }

    /// Stops the server, which is then started again. It does nothing while that is under way.
    pub fn restart(&self) {
        self.restart.notify_waiters();
    }

    pub fn log_path(&self) -> PathBuf {
        self.data_dir.path.join(LOG_FILE)
    }

    /// Keeps the server running until `stop`.
    pub async fn supervise(&self, stop: &CancellationToken) {
        let mut backoff = Backoff::default();
        loop {
            match self.run(stop).await {
                _ if stop.is_cancelled() => return,
                Ok(status) => {
                    tracing::warn!(
                        "{PROGRAM} ended ({status}); see {}",
                        self.log_path().display()
                    )
                }
                Err(error) => tracing::warn!("cannot run {PROGRAM}: {error}"),
            }
            if stop
                .run_until_cancelled(sleep(backoff.step()))
                .await
                .is_none()
            {
                return;
            }
        }
    }

    /// Runs the server once.
    pub async fn run(&self, stop: &CancellationToken) -> io::Result<std::process::ExitStatus> {
        let mut command = Command::new("sh");
        // The server gets a process group of its own, so that Ctrl-C reaches only us and it stays
        // up until deliveries have finished.
        command
            .args(["-c", TIED_TO_US])
            .current_dir(&self.data_dir.path)
            .process_group(0);
        let mut server = command
            .stdin(Stdio::piped())
            .stdout(self.log.try_clone()?)
            .stderr(self.log.try_clone()?)
            .spawn()?;
        let tie = server.stdin.take();
        tokio::select! {
            ended = server.wait() => return ended,
            () = stop.cancelled() => {}
            () = self.restart.notified() => tracing::warn!("restarting {PROGRAM}, to clear its write errors"),
        }
        drop(tie);
        if timeout(STOP_WITHIN, server.wait()).await.is_err() {
            server.start_kill()?;
        }
        server.wait().await
    }
}

fn open_log(directory: &Path) -> io::Result<File> {
    OpenOptions::new()
        .create(true)
        .append(true)
        .open(directory.join(LOG_FILE))
}

async fn locks_within(file: &File, limit: Duration) -> bool {
    let locked = async {
        while file.try_lock().is_err() {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(limit, locked).await.is_ok()
}

/// Writes the server's files. The port and the token stay the same from one run to the next, so
/// that programs which were connected can reconnect.
fn configure(directory: &Path) -> io::Result<AddressFile> {
    let earlier = AddressFile::read(directory);
    let earlier_port = earlier.as_ref().and_then(AddressFile::port);
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let port = bind(earlier_port.unwrap_or(0))
        .or_else(|_| bind(0))?
        .local_addr()?
        .port();
    let token = match earlier {
        Some(earlier) => earlier.token,
        None => {
            let mut bytes = [0; 16];
            getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
            format!("{:032x}", u128::from_be_bytes(bytes))
        }
    };
    let settings = format!(
        "# Written by `handoff run` each time that it starts.\nlisten: \"127.0.0.1:{port}\"\n\
         authorization {{ token: \"{token}\" }}\njetstream {{ store_dir: \".\", sync_interval: always }}\n"
    );
    fs::write(directory.join("server.conf"), settings)?;
    fs::write(directory.join(".gitignore"), "*\n")?;
    let address = AddressFile {
        url: format!("nats://127.0.0.1:{port}"),
        token,
    };
    fs::write(directory.join(ADDRESS_FILE), serde_json::to_vec(&address)?)?;
    Ok(address)
}
