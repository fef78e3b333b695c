//! Backpressure: how many events a reader may ask its origin for.

use std::time::Duration;

use crate::janitor::CROWDED;
use crate::source::MAX_CREDIT;

const SLOW_WRITE: Duration = Duration::from_secs(1);

/// The credit shrinks once the journal is crowded or its writes are slow, but never to nothing.
pub fn credit(fill: f64, last_write: Duration) -> u32 {
    let room = ((1.0 - fill) / (1.0 - CROWDED)).min(1.0);
    let speed = SLOW_WRITE.div_duration_f64(last_write.max(SLOW_WRITE));
    let credit = f64::from(MAX_CREDIT) * room * speed;
    (credit.round() as u32).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credit_shrinks_as_the_journal_fills_or_slows() {
        let quick = Duration::from_millis(5);
        let slow = Duration::from_secs(4);
        assert_eq!(credit(0.5, quick), 100);
        assert_eq!(credit(0.9, quick), 50);
        assert_eq!(credit(0.5, slow), 25);
        assert_eq!(credit(1.0, slow), 1);
    }
}
