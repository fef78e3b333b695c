//! Searching the files that retention writes before it purges events.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use handoff_core::archive::{Record, is_file_of};
use tokio::task::spawn_blocking;

use super::found::{Found, FoundEvent, KeptIn, is_match};
use super::progress::Meter;

/// Reads only the files of this journal, since another journal's sequences mean other events.
pub async fn search(
    directory: &Path,
    journal_id: &str,
    terms: &BTreeSet<String>,
    found: &mut Found,
    meter: &mut Meter<'_>,
) -> io::Result<()> {
    let (directory, journal_id) = (directory.to_owned(), journal_id.to_owned());
    let files = spawn_blocking(move || files_of(&directory, &journal_id)).await??;
    for (done, file) in files.iter().enumerate() {
        meter.set(KeptIn::Archive, done as f64 / files.len() as f64);
        let (file, terms) = (file.clone(), terms.clone());
        for event in spawn_blocking(move || search_file(&file, &terms)).await?? {
            found.add(event);
        }
    }
    Ok(())
}

fn files_of(directory: &Path, journal_id: &str) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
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
                files.push(file.path());
            }
        }
    }
    Ok(files)
}

fn search_file(path: &Path, terms: &BTreeSet<String>) -> io::Result<Vec<FoundEvent>> {
    let mut events = Vec::new();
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
            events.push(event);
        }
    }
    Ok(events)
}
