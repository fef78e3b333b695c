//! Writing the records of purged events.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use handoff_core::archive::{Record, file_name};
use handoff_journal::{Error, Journaled, Survey};
use jiff::Timestamp;
use serde_json::json;

pub struct Archive(pub PathBuf);

impl Archive {
    /// A file is named after its first event, so one that is written again after a crash replaces itself.
    pub async fn write(
        &self,
        id: &str,
        stored: Timestamp,
        events: &[Journaled],
        survey: &Survey,
    ) -> Result<(), Error> {
        let Some(first) = events.first() else {
            return Ok(());
        };
        let day = self.0.join(stored.strftime("%F").to_string());
        let name = file_name(id, first.sequence);
        let lines: String = events.iter().map(|event| line(event, survey)).collect();
        let written = tokio::task::spawn_blocking(move || write_durably(&day, &name, &lines)).await;
        written.unwrap_or_else(|crash| Err(crash.into())).map_err(|cause| {
            let directory = self.0.display();
            Error::Unsuitable(format!(
                "nothing is purged, since journal.archive ({directory}) is not writable: {cause}"
            ))
        })
    }
}

fn line(Journaled { sequence, envelope }: &Journaled, survey: &Survey) -> String {
    let routes = survey
        .routes
        .iter()
        .map(|(route, _)| route)
        .filter(|route| {
            route.start < *sequence
                && route.sources.contains(&envelope.source)
                && envelope
                    .only
                    .as_ref()
                    .is_none_or(|only| *only == route.name)
        });
    let record = json!(Record::new(
        *sequence,
        envelope,
        routes.map(|route| route.name.clone()).collect()
    ));
    format!("{record}\n")
}

fn write_durably(day: &Path, name: &str, lines: &str) -> io::Result<()> {
    fs::create_dir_all(day)?;
    let unfinished = day.join(format!(".{name}"));
    let mut file = File::create(&unfinished)?;
    file.write_all(lines.as_bytes())?;
    file.sync_all()?;
    fs::rename(unfinished, day.join(name))?;
    day.ancestors()
        .take(2)
        .try_for_each(|directory| File::open(directory)?.sync_all())
}
