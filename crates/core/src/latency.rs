//! How long a target has lately taken to answer.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};

const CALLS_KEPT: usize = 256;

/// Of one worker's last 256 calls on one route.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Latency {
    pub median_seconds: f64,
    pub p95_seconds: f64,
}

/// The durations of the latest calls. Recording one takes no lock.
pub struct RecentCalls {
    microseconds: [AtomicU32; CALLS_KEPT],
    count: AtomicUsize,
}

impl Default for RecentCalls {
    fn default() -> Self {
        Self {
            microseconds: std::array::from_fn(|_| AtomicU32::new(0)),
            count: AtomicUsize::new(0),
        }
    }
}

impl RecentCalls {
    pub fn record(&self, took: Duration) {
        let slot = self.count.fetch_add(1, Relaxed) % CALLS_KEPT;
        let microseconds = took.as_micros().try_into().unwrap_or(u32::MAX);
        self.microseconds[slot].store(microseconds, Relaxed);
    }

    /// `None` before the first call.
    pub fn latency(&self) -> Option<Latency> {
        let used = self.microseconds.iter().take(self.count.load(Relaxed));
        let mut sorted = Vec::from_iter(used.map(|slot| slot.load(Relaxed)));
        sorted.sort_unstable();
        let percentile =
            |percent: usize| Some(f64::from(*sorted.get(sorted.len() * percent / 100)?) / 1e6);
        Some(Latency {
            median_seconds: percentile(50)?,
            p95_seconds: percentile(95)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_calls_count() {
        let calls = RecentCalls::default();
        assert_eq!(calls.latency(), None);
        calls.record(Duration::from_secs(30));
        assert_eq!(calls.latency().unwrap().median_seconds, 30.0);
        for milliseconds in 0..256 {
            calls.record(Duration::from_millis(milliseconds));
        }
        let latency = calls.latency().unwrap();
        assert_eq!(
            (latency.median_seconds, latency.p95_seconds),
            (0.128, 0.243)
        );
    }
}
