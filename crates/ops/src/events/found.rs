//! What a search looks for, and what it has found.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use handoff_core::Envelope;
use handoff_core::hospital::Case;
use jiff::Timestamp;
use serde::Serialize;

/// Where an event was found. The variants run from the fullest copy to the barest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum KeptIn {
    Journal,
    Hospital,
    Archive,
    /// Only a case's description of it is left.
    Case,
}

/// The fullest copy of an event that a search came across.
pub struct FoundEvent {
    /// Its sequence in the journal.
    pub sequence: u64,
    /// Outside the journal it may lack its values, and more.
    pub envelope: Envelope,
    /// When it was journaled, or else the nearest time that is known.
    pub stored_at: Timestamp,
    pub kept_in: KeptIn,
    /// The routes that an archived event was for.
    pub routes: Option<Vec<String>>,
}

/// A search's results so far.
#[derive(Default)]
pub struct Found {
    /// By journal sequence.
    pub events: BTreeMap<u64, FoundEvent>,
    /// Older events were dropped to stay within the limit.
    pub has_more: bool,
    /// The route and journal sequence of every event that is parked in the searched shards.
    pub parked: HashSet<(String, u64)>,
    /// The cases that bear on the events, the oldest first.
    pub cases: Vec<Case>,
    pub archive_error: Option<String>,
    limit: usize,
}

impl FoundEvent {
    pub fn new(sequence: u64, envelope: Envelope, kept_in: KeptIn) -> Self {
        Self {
            sequence,
            stored_at: envelope.received_at,
            envelope,
            kept_in,
            routes: None,
        }
    }
}

impl Found {
    /// Keeps the newest `limit` events.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }

    /// Keeps the event, unless a copy that is as full has been found already.
    pub fn add(&mut self, event: FoundEvent) {
        let known = self.events.get(&event.sequence);
        if known.is_none_or(|known| event.kept_in < known.kept_in) {
            self.events.insert(event.sequence, event);
        }
        if self.events.len() > self.limit {
            self.events.pop_first();
            self.has_more = true;
        }
    }
}

/// Whether the event's key, its correlation id or its record's id is one of the search terms.
pub fn is_match(envelope: &Envelope, terms: &BTreeSet<String>) -> bool {
    let record_id = envelope.record_id.as_ref();
    terms.contains(&envelope.event_key)
        || terms.contains(&envelope.correlation_id)
        || record_id.is_some_and(|id| terms.contains(id))
}
