//! Reading the records that retention leaves of purged events.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use handoff_core::{ChangeType, Envelope};
use jiff::Timestamp;
use serde::Deserialize;

use super::search::{Found, Kept, Sighting, is_named};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    sequence: u64,
    event_key: String,
    source: String,
    entity: String,
    record_id: Option<String>,
    change_type: ChangeType,
    commit_timestamp: Timestamp,
    correlation_id: String,
    routes: Vec<String>,
}

/// Only the files of this journal, since another's sequences mean other events.
pub fn search(directory: &Path, journal_id: &str, names: &BTreeSet<String>, found: &mut Found) -> io::Result<()> {
    for day in fs::read_dir(directory)? {
        let day = day?.path();
        for file in day.is_dir().then(|| fs::read_dir(&day)).transpose()?.into_iter().flatten() {
            let file = file?;
            if file.file_name().to_str().is_some_and(|name| name.starts_with(journal_id) && name.ends_with(".jsonl")) {
                search_file(&file.path(), names, found)?;
            }
        }
    }
    Ok(())
}

fn search_file(path: &Path, names: &BTreeSet<String>, found: &mut Found) -> io::Result<()> {
    for line in BufReader::new(File::open(path)?).lines() {
        let line = line?;
        if !names.iter().any(|name| line.contains(name)) {
            continue;
        }
        let record: Record = serde_json::from_str(&line)?;
        let envelope = Envelope {
            record_id: record.record_id,
            correlation_id: record.correlation_id,
            commit_timestamp: record.commit_timestamp,
            received_at: record.commit_timestamp,
            ..Envelope::new(record.event_key, &record.source, "", &record.entity, record.change_type)
        };
        if is_named(&envelope, names) {
            found.add(
                record.sequence,
                Sighting { routes: Some(record.routes), ..Sighting::new(envelope, Kept::Archive) },
            );
        }
    }
    Ok(())
}
