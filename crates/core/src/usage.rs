//! How much of its daily allowances a Salesforce org has used.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// From this percentage of the day's API calls on, Handoff leaves the rest to the org's other users.
pub const API_RESERVE_FROM: u8 = 98;
/// From this percentage of the day's event deliveries on, operators are warned.
pub const DELIVERIES_WARNING_FROM: u8 = 80;

/// Something that the whole org may use so much of in any 24 hours.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    pub used: u64,
    pub allowed: u64,
}

/// Each part is unknown until Salesforce has said.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OrgUsage {
    /// When Salesforce last told the API calls, by its own clock.
    pub at: Option<Timestamp>,
    pub api_calls: Option<Allowance>,
    /// Change events and platform events, to every subscriber.
    pub deliveries: Option<Allowance>,
}

impl Allowance {
    /// Rounded down.
    pub fn percent(self) -> u64 {
        self.used.saturating_mul(100) / self.allowed.max(1)
    }

    pub fn has_reached(self, percent: u8) -> bool {
        self.percent() >= percent.into()
    }

    pub fn left(self) -> u64 {
        self.allowed.saturating_sub(self.used)
    }
}
