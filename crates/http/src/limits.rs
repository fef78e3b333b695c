//! How fast, and how many at once, an endpoint may be called by this process.

use std::num::NonZeroU16;
use std::time::Duration;

use handoff_core::config::Rate;
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until};

/// Timers fire this late. Without an allowance for it, high rates would fall short.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// Calls are evenly spaced, and idle time earns no burst, so the rate holds however the other side counts.
pub struct Limits {
    spacing: Duration,
    next_call: Mutex<Instant>,
    places: Semaphore,
}

/// Keep it until the call is over.
#[must_use]
pub struct Turn<'a> {
    _place: Option<SemaphorePermit<'a>>,
}

impl Limits {
    pub fn new(rate: Option<Rate>, concurrency: Option<NonZeroU16>) -> Self {
        Self {
            spacing: rate.map_or(Duration::ZERO, Rate::spacing),
            next_call: Mutex::new(Instant::now()),
            places: Semaphore::new(
                concurrency.map_or(Semaphore::MAX_PERMITS, |places| places.get().into()),
            ),
        }
    }

    /// First come, first served. A caller that gives up waiting uses up nothing.
    pub async fn turn(&self) -> Turn<'_> {
        let place = self.places.acquire().await.ok();
        let mut next_call = self.next_call.lock().await;
        if *next_call > Instant::now() {
            sleep_until(*next_call).await;
        }
        *next_call = (*next_call).max(Instant::now() - TIMER_SLACK) + self.spacing;
        Turn { _place: place }
    }
}
