//! Reading the records that retention leaves of purged events.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use handoff_core::archive::{Record, is_file_of};

use super::search::{Found, Kept, Sighting, is_named};

/// Only the files of this journal, since another's sequences mean other events.
pub fn search(
    directory: &Path,
    journal_id: &str,
    names: &BTreeSet<String>,
    found: &mut Found,
) -> io::Result<()> {
    for day in fs::read_dir(directory)? {
        let day = day?.path();
        for file in day
            .is_dir()
            .then(|| fs::read_dir(&day))
            .transpose()?
            .into_iter()
            .flatten()
        {
            let file = file?;
            if file
                .file_name()
                .to_str()
                .is_some_and(|name| is_file_of(journal_id, name))
            {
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
        let envelope = record.envelope();
        if is_named(&envelope, names) {
            found.add(
                record.sequence,
                Sighting {
                    routes: Some(record.routes),
                    ..Sighting::new(envelope, Kept::Archive)
                },
            );
        }
    }
    Ok(())
}
