//! Growing, jittered waits. The only module that knows the `backoff` crate.

use std::time::Duration;

use ::backoff::backoff::Backoff as _;
use ::backoff::{ExponentialBackoff, ExponentialBackoffBuilder};

/// Waits that double from `first` to `max`, each within a fifth of its step, for ever.
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn new(first: Duration, max: Duration) -> Self {
        Self(
            ExponentialBackoffBuilder::new()
                .with_initial_interval(first.min(max))
                .with_multiplier(2.0)
                .with_randomization_factor(0.2)
                .with_max_interval(max)
                .with_max_elapsed_time(None)
                .build(),
        )
    }

    /// The wait that [`Self::step`] gives after `earlier` waits, for callers that store only a
    /// count.
    pub fn nth(first: Duration, max: Duration, earlier: u32) -> Duration {
        let doubled = first.saturating_mul(2u32.saturating_pow(earlier));
        Self::new(doubled, max).step()
    }

    /// The next wait.
    pub fn step(&mut self) -> Duration {
        self.0
            .next_backoff()
            .unwrap_or(self.0.max_interval)
            .min(self.0.max_interval)
    }

    pub fn reset(&mut self) {
        self.0.reset();
    }
}

/// The pace for trying a broken connection again.
impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_millis(200), Duration::from_secs(5))
    }
}
