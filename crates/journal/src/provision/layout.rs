//! The stores that an installation has, and the settings of each.

use handoff_core::config::{Config, Size};
use handoff_core::timing::scaled;
use serde_json::{Value, json};

use super::plan::{DefaultLimit, MIB, Plan, merged};
use crate::installation::Installation;
use crate::names::{BLOBS, CASES, CHECKPOINTS, HOSPITAL, JOURNAL, LEASES, STATE};
use crate::nats::Stream;
use crate::{Connection, LEASE, Names};

const GIB: u64 = 1 << 30;
/// The most values of one key that NATS lets a bucket keep.
const LONGEST_HISTORY: u64 = 64;

/// With this many bytes free, every store gets its largest default limit.
pub(super) const PLENTY: u64 = 40 * GIB;

pub(super) struct Layout {
    /// Made first, because making the others takes a lease.
    pub leases: Plan,
    /// In the order in which they are made.
    pub others: Vec<Plan>,
}

impl Layout {
    /// Together, the default limits leave a fifth of the free space unclaimed, because a server
    /// whose store is full cannot even renew a lease.
    pub fn new(connection: &Connection, config: &Config) -> Self {
        let planner = Planner {
            connection,
            names: Names(config.name.to_string()),
            config,
        };
        let lease_age = json!({"max_age": scaled(LEASE).as_nanos() as u64});
        let mut leases = planner.bucket(LEASES, &lease_age, DefaultLimit::new(8 * MIB, 1));
        // Without delete markers, a server that starts drops every old key, even one that is never to expire.
        let lasting_keys =
            json!({"allow_msg_ttl": true, "subject_delete_marker_ttl": 1_000_000_000});
        leases.configured = merged(leases.configured, &lasting_keys);
        Self {
            leases,
            others: vec![
                // First, for the sake of the erase guard.
                planner.bucket(CHECKPOINTS, &json!({}), DefaultLimit::new(64 * MIB, 100)),
                planner.bucket_with_removals(STATE, DefaultLimit::new(4 * GIB, 10)),
                planner.bucket_with_removals(CASES, DefaultLimit::new(2 * GIB, 10)),
                planner.blobs(DefaultLimit::new(GIB, 25)),
                planner.hospital(DefaultLimit::new(GIB, 20)),
                // Last, so that a program which finds the journal finds every store.
                planner.journal(DefaultLimit::new(10 * GIB, 2)),
            ],
        }
    }
}

struct Planner<'a> {
    connection: &'a Connection,
    names: Names,
    config: &'a Config,
}

impl Planner<'_> {
    fn journal(&self, default_limit: DefaultLimit) -> Plan {
        let settings = json!({
            "subjects": [self.names.all_events(), self.names.all_positions()],
            "allow_atomic": true,
            "metadata": Installation::new_metadata(self.config),
        });
        let journal = &self.config.journal;
        let mut plan = self.stream(JOURNAL, &settings, default_limit);
        plan.configured["duplicate_window"] = (journal.dedupe_window.0.as_nanos() as u64).into();
        with_limit(plan, journal.max_bytes)
    }

    fn hospital(&self, default_limit: DefaultLimit) -> Plan {
        let settings = json!({"subjects": [self.names.whole_hospital()]});
        let plan = self.stream(HOSPITAL, &settings, default_limit);
        with_limit(plan, self.config.hospital.max_bytes)
    }

    fn blobs(&self, default_limit: DefaultLimit) -> Plan {
        let settings = json!({
            "subjects": [self.names.blob_chunks(">"), self.names.blob_metadata(">")],
            "allow_rollup_hdrs": true,
        });
        self.stream(BLOBS, &settings, default_limit)
    }

    fn bucket(&self, kind: &'static str, extra: &Value, default_limit: DefaultLimit) -> Plan {
        let settings = json!({
            "subjects": [format!("{}>", self.names.key_prefix(kind))],
            "max_msgs_per_subject": 1,
            "allow_rollup_hdrs": true,
            "deny_delete": true,
        });
        self.stream(kind, &merged(settings, extra), default_limit)
    }

    /// A server does not note on disk that a history of one has pushed a value out. If the key is then
    /// removed, and the server crashes, that value is back, unless the bucket is replicated. What a
    /// rollup removes stays gone, but only a longer history leaves it anything to remove.
    fn bucket_with_removals(&self, kind: &'static str, default_limit: DefaultLimit) -> Plan {
        let mut plan = self.bucket(kind, &json!({"allow_msg_ttl": true}), default_limit);
        let is_replicated = self.config.nats.replicas > 1;
        let history = if is_replicated { 1 } else { LONGEST_HISTORY };
        plan.configured["max_msgs_per_subject"] = history.into();
        plan
    }

    fn stream(&self, kind: &'static str, settings: &Value, default_limit: DefaultLimit) -> Plan {
        let common = json!({
            "storage": "file",
            "retention": "limits",
            // A full store refuses writes. It never drops what it holds.
            "discard": "new",
            "allow_direct": true,
        });
        Plan {
            kind,
            stream: Stream::new(self.connection, self.names.stream(kind)),
            initial: merged(common, settings),
            configured: json!({"num_replicas": self.config.nats.replicas}),
            default_limit,
        }
    }
}

fn with_limit(mut plan: Plan, max_bytes: Option<Size>) -> Plan {
    if let Some(Size(bytes)) = max_bytes {
        plan.configured["max_bytes"] = bytes.into();
    }
    plan
}
