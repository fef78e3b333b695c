//! Real servers and processes for tests. Everything here cleans up when it is dropped.

mod inspector;
mod nats;
mod port;
mod postgres;
mod process;
mod proxy;
mod receiver;
mod world;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use inspector::{Inspector, committed, transactions};
pub use nats::Nats;
pub use port::Port;
pub use postgres::Postgres;
pub use process::{Output, Process};
pub use proxy::Proxy;
pub use receiver::{Received, Receiver, Reply};
pub use world::World;

/// Long enough for several leases to run out on a busy machine.
const DEADLINE: Duration = Duration::from_secs(90);

/// Waits until `condition` holds: `eventually("the lease to move", async || …).await`.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually_some(what, async || condition().await.then_some(())).await;
}

/// Waits until `probe` finds something, and returns it.
pub async fn eventually_some<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + DEADLINE;
    while Instant::now() < deadline {
        if let Ok(Some(found)) = tokio::time::timeout_at(deadline.into(), probe()).await {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    panic!("waited {DEADLINE:?} for {what}");
}

/// The folder of captured events, or `None`, with a note, if the test must skip.
pub fn samples() -> Option<PathBuf> {
    let samples = std::env::var_os("HANDOFF_SAMPLES").map(PathBuf::from);
    if samples.is_none() {
        eprintln!("skipped: this test needs HANDOFF_SAMPLES");
    }
    samples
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
        .timeout(DEADLINE)
        .build()
        .unwrap()
}
