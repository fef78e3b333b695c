//! Writing the records of purged events.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use handoff_core::archive::{Record, file_name};
use handoff_journal::{Journaled, Survey};
use jiff::Timestamp;
use serde_json::json;

/// The folder that `journal.archive` names. It has a subfolder for each day.
pub struct Archive {
    pub directory: PathBuf,
}

impl Archive {
    /// Writes one file, in the folder of the day on which the first event was `stored`. The file is
    /// named after that event, so writing it again after a crash replaces it.
    pub async fn write(
        &self,
        journal_id: &str,
        stored: Timestamp,
        events: &[Journaled],
        survey: &Survey,
    ) -> io::Result<()> {
        let Some(first) = events.first() else {
            return Ok(());
        };
        let day = self.directory.join(stored.strftime("%F").to_string());
        let name = file_name(journal_id, first.sequence);
        let lines: String = events.iter().map(|event| line(event, survey)).collect();
        tokio::task::spawn_blocking(move || write_durably(&day, &name, &lines)).await?
    }
}

/// An event's record, with the routes that it was meant for.
fn line(event: &Journaled, survey: &Survey) -> String {
    let Journaled { sequence, envelope } = event;
    let mut routes = Vec::new();
    for (route, _) in &survey.routes {
        let had_begun = route.start < *sequence;
        let reads_source = route.sources.contains(&envelope.source);
        let is_addressed = route.is_addressed_by(envelope.only.as_ref());
        if had_begun && reads_source && is_addressed {
            routes.push(route.name.clone());
        }
    }
    let record = json!(Record::new(*sequence, envelope, routes));
    format!("{record}\n")
}

/// Once this returns, the whole file survives a power cut. Before that, it is not there at all.
fn write_durably(day: &Path, name: &str, lines: &str) -> io::Result<()> {
    fs::create_dir_all(day)?;
    let unfinished = day.join(format!(".{name}"));
    let mut file = File::create(&unfinished)?;
    file.write_all(lines.as_bytes())?;
    file.sync_all()?;
    fs::rename(unfinished, day.join(name))?;
    // The file is a new entry of the day's folder, which may be a new entry of the archive.
    for directory in day.ancestors().take(2) {
        File::open(directory)?.sync_all()?;
    }
    Ok(())
}
