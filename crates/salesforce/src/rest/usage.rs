//! The org's daily allowances of API calls and of event deliveries.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use handoff_core::backoff::Backoff;
use handoff_core::lock;
use handoff_core::timing::scaled;
use handoff_core::usage::{API_RESERVE_FROM, Allowance, OrgUsage};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::time::Instant;

use crate::{Error, ErrorKind, Org};

/// Only a call tells whether the usage has fallen, so the calls that ask get rarer.
const FIRST_RECHECK: Duration = Duration::from_secs(2);
const LONGEST_RECHECK: Duration = Duration::from_mins(10);

/// What the org has last said of its allowances.
#[derive(Default)]
pub(super) struct Usage {
    pub api_calls: Option<(Allowance, Timestamp)>,
    /// With the number of events that this program had received by then.
    deliveries: Option<(Allowance, u64)>,
    /// While something waits for API calls: how often the org has been asked, and when it is next.
    recheck: Option<(u32, Instant)>,
}

impl Org {
    /// The allowances as of the latest replies. Deliveries include those received here since.
    pub fn usage(&self) -> OrgUsage {
        let Ok(rest) = self.rest() else {
            return OrgUsage::default();
        };
        let received = self.events_received();
        let usage = lock(&rest.usage);
        OrgUsage {
            at: usage.api_calls.map(|(_, at)| at),
            api_calls: usage.api_calls.map(|(calls, _)| calls),
            deliveries: usage.deliveries.map(|(then, received_then)| Allowance {
                used: then
                    .used
                    .saturating_add(received.saturating_sub(received_then)),
                ..then
            }),
        }
    }

    /// Whether the latest reply said that this percentage of the day's API calls is used.
    pub fn is_past(&self, percent: u8) -> bool {
        self.usage()
            .api_calls
            .is_some_and(|calls| calls.has_reached(percent))
    }

    /// Like [`Self::is_past`], for a caller that makes no calls meanwhile. Now and then it asks the
    /// org again.
    pub async fn is_still_past(&self, percent: u8) -> Result<bool, Error> {
        if !self.is_past(percent) {
            return Ok(false);
        }
        let usage = &self.rest()?.usage;
        let is_due = {
            let mut usage = lock(usage);
            let now = Instant::now();
            let (asked, due) = usage.recheck.unwrap_or((0, now));
            if due <= now {
                let wait = scaled(Backoff::nth(FIRST_RECHECK, LONGEST_RECHECK, asked));
                usage.recheck = Some((asked.saturating_add(1), now + wait));
            }
            due <= now
        };
        if is_due {
            self.ping().await?;
        }
        let is_past = self.is_past(percent);
        if !is_past {
            lock(usage).recheck = None;
        }
        Ok(is_past)
    }

    /// Fails while the last of the day's calls are left to the org's other users.
    pub(super) async fn keep_reserve(&self) -> Result<(), Error> {
        if self.is_still_past(API_RESERVE_FROM).await? {
            let message = format!(
                "the org has used {API_RESERVE_FROM}% of its daily API calls; Handoff waits until some are free"
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        Ok(())
    }

    /// Makes the cheapest call that there is, to learn the org's clock and its API usage.
    pub async fn ping(&self) -> Result<(), Error> {
        self.get::<IgnoredAny>("reach the REST API", "")
            .await
            .map(drop)
    }

    /// Asks for the day's event deliveries. The user needs View Setup and Configuration.
    pub async fn read_limits(&self) -> Result<(), Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Limits {
            daily_delivered_platform_events: Option<Limit>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Limit {
            max: u64,
            /// Negative in an org that may exceed its allocation.
            remaining: i64,
        }
        let limits: Limits = self.get("read the org's limits", "limits").await?;
        let received = self.events_received();
        lock(&self.rest()?.usage).deliveries =
            limits.daily_delivered_platform_events.map(|limit| {
                let used = limit.max.saturating_sub_signed(limit.remaining);
                (
                    Allowance {
                        used,
                        allowed: limit.max,
                    },
                    received,
                )
            });
        Ok(())
    }

    fn events_received(&self) -> u64 {
        self.pubsub()
            .map_or(0, |pubsub| pubsub.received.load(Relaxed))
    }
}

/// The API usage in a `Sforce-Limit-Info` header.
pub(super) fn api_usage(limit_info: &str) -> Option<Allowance> {
    let usage = limit_info
        .split([',', ';'])
        .find_map(|entry| entry.trim().strip_prefix("api-usage="))?;
    let (used, allowed) = usage.split_once('/')?;
    Some(Allowance {
        used: used.parse().ok()?,
        allowed: allowed.parse().ok()?,
    })
}
