//! Faults that last until they are switched off. One-off faults, such as a cut stream, are methods
//! of [`Org`].

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Org, StreamError};

/// The faults that are switched on. The default has none.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Faults {
    /// The token endpoint answers `invalid_grant`.
    pub refuse_logins: bool,
    /// GetSchema answers `schema.api.unavailable`.
    pub fail_get_schema: bool,
    /// New subscriptions end with this error.
    pub refuse_subscriptions: Option<StreamError>,
    /// The most events in one response. 1 puts the siblings of a split event in different
    /// responses.
    pub events_per_response: Option<usize>,
    /// Counts down with every event sent. At 0, streams get neither events nor keepalives.
    pub events_left: Option<usize>,
    pub no_keepalives: bool,
    /// REST answers 503.
    pub rest_outage: bool,
    /// REST answers 403 `REQUEST_LIMIT_EXCEEDED`: the day's calls are spent.
    pub api_limit: bool,
    /// REST answers with the same code, because too many long calls are running.
    pub concurrency_limit: bool,
    /// REST and logins answer 420, as while the org moves.
    pub no_route: bool,
    /// The user lacks View Setup and Configuration, so `limits` and the Tooling API refuse.
    pub no_setup_access: bool,
    /// How many seconds the org's clock is ahead of this machine's.
    pub clock_ahead: i64,
    /// REST leaves out `Sforce-Limit-Info`.
    pub omit_limit_info: bool,
    /// The most rows in one page of a query.
    pub page_size: Option<usize>,
    /// A query that contains this text reads its rows, then waits to answer until the fault is
    /// cleared.
    pub hold_queries: Option<String>,
    /// The same for Collections retrieves.
    pub hold_retrieves: bool,
    /// The `statusCode` with which a Collections write fails, by record id or by external id in lower
    /// case. A message may follow it, after `: `.
    pub write_errors: BTreeMap<String, String>,
    /// A Collections write is committed, then waits to answer until the fault is cleared.
    pub hold_writes: bool,
    /// Counts down with every Collections write, which is committed and answered with 504.
    pub lost_write_replies: usize,
    /// A trigger that fails spares the other records of its call.
    pub trigger_fails_one_record: bool,
    /// A platform event whose payload has this text is not stored, and gets an error of its own.
    pub fail_events_with: Option<String>,
    /// A platform event whose id is on the bus already is answered as stored, and dropped.
    pub drop_repeated_events: bool,
}

impl Org {
    /// Reads or changes the faults: `sim.faults(|f| f.rest_outage = true)`.
    pub fn faults<T>(&self, change: impl FnOnce(&mut Faults) -> T) -> T {
        self.write(|state| change(&mut state.faults))
    }
}
