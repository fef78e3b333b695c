//! The archive that retention writes before it purges events.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{ChangeType, Envelope, FORMAT_VERSION};

/// One line of an archive file: a purged event, without its field values.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    v: u32,
    /// The event's sequence in the journal.
    pub sequence: u64,
    event_key: String,
    source: String,
    entity: String,
    record_id: Option<String>,
    change_type: ChangeType,
    #[serde(with = "crate::time")]
    commit_timestamp: Timestamp,
    correlation_id: String,
    /// The routes that had finished with the event.
    pub routes: Vec<String>,
}

impl Record {
    pub fn new(sequence: u64, envelope: &Envelope, routes: Vec<String>) -> Self {
        let Envelope {
            event_key,
            source,
            entity,
            record_id,
            change_type,
            commit_timestamp,
            correlation_id,
            ..
        } = envelope.clone();
        Self {
            v: FORMAT_VERSION,
            sequence,
            event_key,
            source,
            entity,
            record_id,
            change_type,
            commit_timestamp,
            correlation_id,
            routes,
        }
    }

    /// The event, as far as the archive kept it.
    pub fn envelope(&self) -> Envelope {
        Envelope {
            record_id: self.record_id.clone(),
            correlation_id: self.correlation_id.clone(),
            commit_timestamp: self.commit_timestamp,
            received_at: self.commit_timestamp,
            ..Envelope::new(
                self.event_key.clone(),
                &self.source,
                "",
                &self.entity,
                self.change_type,
            )
        }
    }
}

/// Names a file after its first event. The padding makes names sort in journal order.
pub fn file_name(journal_id: &str, first_sequence: u64) -> String {
    format!("{journal_id}-{first_sequence:020}.jsonl")
}

pub fn is_file_of(journal_id: &str, name: &str) -> bool {
    name.starts_with(journal_id) && name.ends_with(".jsonl")
}
