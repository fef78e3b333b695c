//! What an erasure found, and what it could not reach. It holds no values.

use std::collections::BTreeSet;

use handoff_core::{ChangeType, time};
use handoff_journal::Sought;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::deletions::Undelivered;
use super::holdings::Holdings;

/// What no erasure reaches.
const NOT_REACHED: [NotReached; 6] = [
    NotReached {
        place: "targets",
        detail: "They get the record's deletion, and the rest is up to them. A mirror with \
                 `deletes: soft` keeps its row.",
    },
    NotReached {
        place: "sources",
        detail: "If the record still exists there, its next change or reconcile is captured.",
    },
    NotReached {
        place: "backups",
        detail: "After restoring one, run this command again.",
    },
    NotReached {
        place: "other records",
        detail: "Their events and cases stay, even where they quote this record's values.",
    },
    NotReached {
        place: "ids",
        detail: "The record's id and its parent's, and digests of values, stay in NATS, logs and \
                 `journal.archive`.",
    },
    NotReached {
        place: "servers' files",
        detail: "NATS can keep copies that it had removed before, and a cluster its Raft log, until \
                 it compacts them. It overwrites nothing in an encrypted store. PostgreSQL keeps \
                 deleted rows until a vacuum, and in its WAL. Disks keep freed blocks.",
    },
];

/// What has been erased or, in a preview, what would be.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    /// What happened to the records up to this time is erased. `None` in a preview.
    pub erased_at: Option<String>,
    pub erased_by: Option<String>,
    #[serde(rename = "finished")]
    pub is_finished: bool,
    pub records: Vec<RecordReceipt>,
    /// What a later run has to do, and why.
    pub unfinished: Vec<String>,
    pub not_reached: &'static [NotReached],
}

/// What was found of one record.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordReceipt {
    /// As it was given.
    pub id: String,
    pub sources: BTreeSet<String>,
    pub events: Tally,
    pub blobs: Tally,
    pub parked: Tally,
    pub cases: Tally,
    pub rows_kept_aside: usize,
    /// The routes that remembered anything of it.
    pub remembered_by: BTreeSet<String>,
    /// Whether Handoff knows that the record has been deleted.
    pub deletion_seen: bool,
    /// The routes that have yet to deliver its deletion, or a gap that may stand for it.
    pub deletion_pending_on: BTreeSet<String>,
}

/// Counts what several searches have found, each thing once.
#[derive(Debug, Default)]
pub struct Tally(BTreeSet<String>);

#[derive(Debug, Serialize)]
pub struct NotReached {
    pub place: &'static str,
    pub detail: &'static str,
}

impl RecordReceipt {
    /// False for an id that is misspelt, or whose record has left every store.
    pub fn was_found(&self) -> bool {
        !self.sources.is_empty()
            || self.cases.count() + self.rows_kept_aside + self.remembered_by.len() > 0
    }
}

impl Tally {
    pub fn count(&self) -> usize {
        self.0.len()
    }
}

impl Serialize for Tally {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.count().serialize(serializer)
    }
}

impl Receipt {
    pub(super) fn new(ids: Vec<String>) -> Self {
        let record = |id| RecordReceipt {
            id,
            ..RecordReceipt::default()
        };
        Self {
            erased_at: None,
            erased_by: None,
            is_finished: false,
            records: ids.into_iter().map(record).collect(),
            unfinished: Vec::new(),
            not_reached: &NOT_REACHED,
        }
    }

    /// Turns a preview into the receipt of an erasure that has been recorded.
    pub(super) fn begin(&mut self, at: Timestamp, who: &str) {
        self.erased_at = Some(time::format(at));
        self.erased_by = Some(who.to_owned());
        self.unfinished.clear();
    }

    /// Adds what a search has found.
    pub(super) fn count(&mut self, sought: &Sought, found: &Holdings, undelivered: &Undelivered) {
        for event in found.envelopes() {
            if let Some(place) = sought.place_of(event) {
                let record = &mut self.records[place];
                record.sources.insert(event.source.clone());
                record.blobs.0.extend(event.blob.clone());
                record.deletion_seen |= event.change_type == ChangeType::Delete;
            }
        }
        for event in found.events.iter().filter(|event| event.is_erasable) {
            let events = &mut self.records[event.place].events;
            events.0.insert(event.sequence.to_string());
        }
        // A deletion that is parked again has a new id, so these are counted by their event keys.
        for parked in found.hospital.parked.values() {
            let event = &parked.parked.envelope;
            if let Some(place) = sought.place_of(event) {
                let name = format!("{} {}", parked.route, event.event_key);
                self.records[place].parked.0.insert(name);
            }
        }
        for case in found.hospital.cases.values() {
            if let Some(place) = sought.place_of_case(case) {
                let name = format!("{} {}", case.route, case.event_key);
                self.records[place].cases.0.insert(name);
            }
        }
        for found in &found.memories {
            let record = &mut self.records[found.place];
            record.deletion_seen |= found.memory.expires.is_some();
            if found.memory.holds_values() {
                record.remembered_by.insert(found.route.clone());
            }
        }
        for (place, record) in self.records.iter_mut().enumerate() {
            record.deletion_pending_on = undelivered.routes_of(place);
        }
    }

    /// `rows` has the id of each row that mirrors keep aside.
    pub(super) fn count_rows(&mut self, sought: &Sought, rows: &[String]) {
        for record in &mut self.records {
            record.rows_kept_aside = 0;
        }
        for &place in rows.iter().filter_map(|id| sought.ids.get(id)) {
            self.records[place].rows_kept_aside += 1;
        }
    }
}
