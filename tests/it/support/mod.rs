//! Real servers and processes for tests. Everything here cleans up when it is dropped.

mod damage;
mod inspector;
mod kafka;
mod nats;
mod port;
mod postgres;
mod process;
mod proxy;
mod receiver;
mod world;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use damage::{Damage, blocks, spoil_settings, stream_folder};
pub use inspector::{Inspector, committed, transactions};
pub use kafka::{Kafka, Topic};
pub use nats::Nats;
pub use port::Port;
pub use postgres::Postgres;
pub use process::{Output, Process};
pub use proxy::Proxy;
pub use receiver::{Received, Receiver, Reply};
pub use world::World;

/// Long enough for several leases to run out on a busy machine.
const DEADLINE: Duration = Duration::from_secs(90);
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Waits until `condition` holds: `eventually("the lease to move", async || …).await`.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually_some(what, async || condition().await.then_some(())).await;
}

/// Waits until `probe` finds something, and returns it.
pub async fn eventually_some<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + DEADLINE;
    while Instant::now() < deadline {
        let began = Instant::now();
        if let Ok(Some(found)) = tokio::time::timeout_at(deadline.into(), probe()).await {
            return found;
        }
        // A costly probe, such as one that runs a program, must leave the cores to what it waits for.
        tokio::time::sleep((2 * began.elapsed()).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
    panic!("waited {DEADLINE:?} for {what}");
}

/// Notes that the test ends early for lack of `prerequisite`. In CI that is a failure.
#[track_caller]
fn skip(prerequisite: &str) {
    assert!(
        std::env::var_os("HANDOFF_TEST_NO_SKIP").is_none(),
        "this test needs {prerequisite}, and HANDOFF_TEST_NO_SKIP is set"
    );
    eprintln!("skipped: this test needs {prerequisite}");
}

/// Whether a program is on the path. If it is not, the test must [`skip`].
#[track_caller]
pub fn has_program(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_found = std::env::split_paths(&path).any(|folder| folder.join(name).is_file());
    if !is_found {
        skip(&format!("{name} on PATH"));
    }
    is_found
}

/// Whether a process can have a file system of its own. If not, the test must [`skip`].
pub async fn can_mount() -> bool {
    let mut command = std::process::Command::new("sh");
    let can = Process::run(command.args(["-c", "unshare -Urm true"]))
        .await
        .code
        == Some(0);
    if !can {
        skip("user namespaces");
    }
    can
}

/// The folder of captured events. If there is none, the test must [`skip`].
pub fn samples() -> Option<PathBuf> {
    let samples = std::env::var_os("HANDOFF_SAMPLES").map(PathBuf::from);
    if samples.is_none() {
        skip("HANDOFF_SAMPLES");
    }
    samples
}

/// A real org's describe reply, such as `Account_PersonAccount`, from the folder beside the samples.
pub fn describe(name: &str) -> Option<PathBuf> {
    Some(samples()?.join(format!("../describes/{name}.json")))
}

pub fn repository() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub fn http_client() -> reqwest::Client {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, which loopback can do without"
    )]
    let provider = rustls::crypto::ring::default_provider();
    // This fails when another test has been first, which is as good.
    let _ = provider.install_default();
    reqwest::Client::builder()
        .no_proxy()
        // Loading the system's authorities is slow, and the tests call plain HTTP.
        .tls_certs_only([])
        .timeout(DEADLINE)
        .build()
        .unwrap()
}
