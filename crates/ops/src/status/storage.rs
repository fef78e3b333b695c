//! How full the journal and the other stores are.

use handoff_journal::{Names, Overview, RouteOverview, StreamState};
use serde::Serialize;

use super::finding::{Finding, FindingKind};
use super::snapshot::Snapshot;

/// Retention keeps the journal near 80% by itself, if it can.
const CROWDED_JOURNAL: f64 = 0.9;
/// The part of the journal's limit that undelivered events may take without a warning.
const MOST_UNDELIVERED: f64 = 0.5;
const CROWDED_STORE: f64 = 0.8;

/// One of the streams and buckets that can fill up.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Store {
    pub name: &'static str,
    pub bytes: u64,
    pub max_bytes: u64,
    /// From 0 for empty to 1 for full.
    pub fill: f64,
}

/// The journal first.
pub fn stores(overview: &Overview) -> Vec<Store> {
    let store = |name, usage: &StreamState| Store {
        name,
        bytes: usage.bytes,
        max_bytes: usage.max_bytes,
        fill: usage.fill(),
    };
    let mut stores = vec![store("journal", &overview.journal)];
    for (name, usage) in &overview.stores {
        stores.push(store(name, usage));
    }
    stores
}

pub fn journal_filling(overview: &Overview) -> Option<Finding> {
    let fill = overview.journal.fill();
    let undelivered = overview.undelivered_fill();
    if fill <= CROWDED_JOURNAL && undelivered <= MOST_UNDELIVERED {
        return None;
    }
    let mut what = format!("The journal is {} full", percent(fill));
    if undelivered > MOST_UNDELIVERED
        && let Some(slowest) = overview
            .routes
            .iter()
            .min_by_key(|route| done_through(route))
    {
        let name = &slowest.record.name;
        what += &format!("; {} waits for route {name}", percent(undelivered));
    }
    what += ". When it is full, capture waits.";
    let advice = "Let the routes catch up, or raise journal.max_bytes and restart the edge.";
    Some(Finding::new(FindingKind::JournalFilling, what, advice))
}

/// The sequence that the route has reached in its slowest shard.
fn done_through(route: &RouteOverview) -> Option<u64> {
    route.shards.iter().map(|shard| shard.done_through).min()
}

pub fn stores_filling(snapshot: &Snapshot) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (store, usage) in &snapshot.overview.stores {
        if usage.fill() <= CROWDED_STORE {
            continue;
        }
        let fill = percent(usage.fill());
        let what =
            format!("The {store} store is {fill} full. When it is full, work that needs it waits.");
        // The file sets the hospital's limit. The other limits are changed in NATS.
        findings.push(if *store == "hospital" {
            let advice = "Close cases, or raise hospital.max_bytes and restart the edge.";
            Finding::new(FindingKind::StoreFilling, what, advice)
                .with_command("handoff hospital list")
        } else {
            let stream = Names(snapshot.config.name.to_string()).stream(store);
            let doubled = usage.max_bytes * 2;
            Finding::new(FindingKind::StoreFilling, what, "Raise its limit.")
                .with_command(format!("nats stream edit {stream} --max-bytes {doubled}"))
        });
    }
    findings
}

fn percent(fraction: f64) -> String {
    format!("{:.0}%", fraction * 100.0)
}
