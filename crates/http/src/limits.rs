//! How fast, and how many at once, an endpoint may be called by this process.

use std::num::NonZeroU16;
use std::time::Duration;

use handoff_core::config::Rate;
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until};

/// Timers fire this late. Without an allowance for it, high rates would fall short.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// A rate limit and a concurrency limit. Calls are evenly spaced, and idle time earns no burst, so
/// the rate holds whatever window the server measures it over.
pub struct Limits {
    spacing: Duration,
    next_call: Mutex<Instant>,
    permits: Semaphore,
}

/// Permission to make one call. It counts against the concurrency limit until it is dropped.
#[must_use]
pub struct Turn<'a> {
    _permit: Option<SemaphorePermit<'a>>,
}

impl Limits {
    pub fn new(rate: Option<Rate>, concurrency: Option<NonZeroU16>) -> Self {
        Self {
            spacing: rate.map_or(Duration::ZERO, Rate::spacing),
            next_call: Mutex::new(Instant::now()),
            permits: Semaphore::new(
                concurrency.map_or(Semaphore::MAX_PERMITS, |permits| permits.get().into()),
            ),
        }
    }

    /// Waits until both limits allow a call. Callers are served in order of arrival, and one that
    /// stops waiting uses none of the rate.
    pub async fn turn(&self) -> Turn<'_> {
        let permit = self.permits.acquire().await.ok();
        let mut next_call = self.next_call.lock().await;
        if *next_call > Instant::now() {
            sleep_until(*next_call).await;
        }
        *next_call = (*next_call).max(Instant::now() - TIMER_SLACK) + self.spacing;
        Turn { _permit: permit }
    }
}
