//! The HTTP target: how it fails, and what it has seen.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::checker::Seen;
use crate::support::{Received, Reply};

/// The route's `settle`. It outlasts the longest freeze, and the latest commit.
pub const SETTLE_SECONDS: u64 = 16;
const COMMIT_DELAY_MILLIS: std::ops::Range<u64> = 0..12_000;
/// A fault can leave unknown the outcomes of calls that are made this long after it began.
const FAULT_EXPLAINS: Duration = Duration::from_secs(60);

/// What is wrong with the target as a whole.
#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    /// It answers every call with this status.
    Outage(u16),
    /// It answers one call in twenty with a 504, and carries it out some seconds later.
    LateCommits,
}

#[derive(Default)]
pub struct Target {
    pub seen: Vec<Seen>,
    /// The transactions of the events that it has answered with an error.
    pub refused: HashSet<String>,
    /// The same for reconciled rows, which have none.
    pub refused_rows: Vec<Seen>,
    pub trouble: Option<Trouble>,
    /// It takes the poison in changes before this number.
    pub mended_before: usize,
    pub made: usize,
    /// When each fault began that can leave a delivery's outcome unknown.
    pub unsettling: Vec<Instant>,
    /// By event key, how many calls it has carried out late.
    pub late_commits: HashMap<String, usize>,
    /// The calls that it is still working on, and when each will be done.
    running: Vec<(Instant, Seen)>,
    calls: u64,
}

pub fn version(value: &Value) -> Option<usize> {
    value.as_u64().map(|version| version as usize)
}

impl Target {
    pub fn answer(&mut self, request: &Received) -> Reply {
        self.finish_calls();
        self.calls += 1;
        let event = &request.json;
        // A sender that is killed can leave half a request.
        let Some(seen) = self.read(event) else {
            return Reply::status(400);
        };
        let is_poison = event["changeType"] == "UPDATE"
            && event["fields"]["Phone"]
                .as_str()
                .is_some_and(|phone| phone.starts_with("poison"));
        let poison = seen
            .version
            .filter(|number| is_poison && *number >= self.mended_before);
        let status = match (self.trouble, poison) {
            (Some(Trouble::Outage(status)), _) => status,
            (_, Some(number)) => [400, 500, 502][number % 3],
            (Some(Trouble::LateCommits), _) if self.calls.is_multiple_of(20) => {
                let delay = fastrand::Rng::with_seed(self.calls).u64(COMMIT_DELAY_MILLIS);
                *self.late_commits.entry(seen.event_key.clone()).or_default() += 1;
                self.running
                    .push((Instant::now() + Duration::from_millis(delay), seen.clone()));
                504
            }
            _ => {
                self.seen.push(seen);
                return Reply::ok();
            }
        };
        match seen.transaction {
            Some(transaction) => drop(self.refused.insert(transaction)),
            None => self.refused_rows.push(seen),
        }
        Reply::status(status)
    }

    /// Carries out the late calls whose time has come, and says whether any are left.
    pub fn finish_calls(&mut self) -> bool {
        let now = Instant::now();
        let done = self.running.extract_if(.., |(due, _)| *due <= now);
        self.seen.extend(done.map(|(_, seen)| seen));
        !self.running.is_empty()
    }

    fn read(&self, event: &Value) -> Option<Seen> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let first_fault = self
            .unsettling
            .partition_point(|began| began.elapsed() > FAULT_EXPLAINS);
        Some(Seen {
            record: text(&event["recordId"])?,
            event_key: text(&event["eventKey"])?,
            transaction: text(&event["transaction"]["key"]),
            reconcile: text(&event["correlationId"]).filter(|_| event["transaction"].is_null()),
            is_reread: event["changeType"] == "REFRESH" || event["changeType"] == "DELETE",
            version: version(&event["fields"]["NumberOfEmployees"]),
            made: self.made,
            faults: first_fault..self.unsettling.len(),
        })
    }
}
