//! Searching the files that retention writes before it purges events.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use handoff_core::archive::{Record, is_file_of};

use super::found::{Found, FoundEvent, KeptIn, is_match};

/// Reads only the files of this journal, since another journal's sequences mean other events.
pub fn search(
    directory: &Path,
    journal_id: &str,
    terms: &BTreeSet<String>,
    found: &mut Found,
) -> io::Result<()> {
    for day in fs::read_dir(directory)? {
        let day = day?.path();
        if !day.is_dir() {
            continue;
        }
        for file in fs::read_dir(&day)? {
            let file = file?;
            if let Some(name) = file.file_name().to_str()
                && is_file_of(journal_id, name)
            {
                search_file(&file.path(), terms, found)?;
            }
        }
    }
    Ok(())
}

fn search_file(path: &Path, terms: &BTreeSet<String>, found: &mut Found) -> io::Result<()> {
    for line in BufReader::new(File::open(path)?).lines() {
        let line = line?;
        if !terms.iter().any(|term| line.contains(term)) {
            continue;
        }
        let record: Record = serde_json::from_str(&line)?;
        let envelope = record.envelope();
        if is_match(&envelope, terms) {
            let mut event = FoundEvent::new(record.sequence, envelope, KeptIn::Archive);
            event.routes = Some(record.routes);
            found.add(event);
        }
    }
    Ok(())
}
