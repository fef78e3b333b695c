//! Handoff's envelope, configuration and rules. Nothing here touches the network or the disk.

pub mod archive;
pub mod backoff;
pub mod breaker;
pub mod config;
mod envelope;
pub mod erasure;
mod event_fields;
pub mod failure;
pub mod hospital;
pub mod json;
pub mod keys;
pub mod latency;
pub mod loss;
pub mod mirror;
pub mod notification;
pub mod position;
pub mod shards;
pub mod telemetry;
pub mod text;
pub mod time;
pub mod timing;
pub mod usage;
mod verdict;
pub mod window;

pub use envelope::{ChangeType, Envelope, Fields, Incomplete, Transaction, field};
pub use event_fields::EventFields;
pub use verdict::Verdict;

/// The version that this release writes into everything it stores, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

/// Locks a mutex, ignoring poisoning: no panic leaves Handoff's shared data half-changed.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
