//! A shard that this worker owns.

use std::sync::Arc;

use handoff_journal::{Journal, Lease};

/// One shard, for as long as this worker holds its lease.
#[derive(Clone)]
pub(crate) struct OwnedShard {
    pub number: u32,
    /// The [first name](handoff_journal::RouteRecord::first_name) of the route that works on it.
    pub first_name: Arc<str>,
    pub lease: Lease,
    pub journal: Journal,
}
