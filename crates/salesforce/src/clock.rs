//! The org's clock. Commit times and stamps are by it, and this machine's may differ by hours.

use std::sync::Mutex;

use handoff_core::lock;
use jiff::{SignedDuration, Timestamp};
use reqwest::header::{DATE, HeaderMap};

/// A `Date` header has whole seconds and takes time to arrive, so less than this means nothing.
const SAME_TIME: SignedDuration = SignedDuration::from_secs(3);

/// Follows the `Date` header of logins and REST replies.
#[derive(Default)]
pub(crate) struct Clock(Mutex<SignedDuration>);

impl Clock {
    pub fn observe(&self, headers: &HeaderMap) {
        let parser = jiff::fmt::rfc2822::DateTimeParser::new();
        let date = headers
            .get(DATE)
            .and_then(|date| parser.parse_timestamp(date).ok());
        if let Some(date) = date {
            let ahead = date.duration_since(Timestamp::now());
            *lock(&self.0) = if ahead.abs() > SAME_TIME {
                ahead
            } else {
                SignedDuration::ZERO
            };
        }
    }

    pub fn now(&self) -> Timestamp {
        let now = Timestamp::now();
        now.checked_add(self.ahead()).unwrap_or(now)
    }

    pub fn ahead(&self) -> SignedDuration {
        *lock(&self.0)
    }
}
