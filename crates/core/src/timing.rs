//! Lets a test shorten leases and retries, so that it need not wait out a real failover.

use std::sync::LazyLock;
use std::time::Duration;

/// Every program of one installation must be given the same value.
const VARIABLE: &str = "HANDOFF_TEST_SPEEDUP";

static SPEEDUP: LazyLock<u32> = LazyLock::new(|| {
    let value = std::env::var(VARIABLE).unwrap_or_default();
    value.parse().unwrap_or(1).max(1)
});

/// `usual`, divided by the whole number in `HANDOFF_TEST_SPEEDUP` if that is set.
pub fn scaled(usual: Duration) -> Duration {
    usual / *SPEEDUP
}
