//! The folder in which the server of `handoff run` keeps its data.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use handoff_core::config::Config;
use handoff_journal::Names;
use jiff::Timestamp;

use crate::{Exit, Result};

/// Where the server keeps the streams of its one account.
const STREAMS: &str = "jetstream/$G/streams";
const SET_ASIDE: &str = "set-aside";
const SUFFIX: &str = "-data";
/// With fewer bytes free than this, one batch can fill the disk.
const LEAST_ROOM: u64 = 4 << 20;

#[derive(Clone)]
pub struct DataDir {
    pub path: PathBuf,
    /// The name of the installation's journal stream.
    journal: String,
}

impl DataDir {
    /// `nats.data_dir`, or else `handoff-data` for `handoff.yaml`.
    pub fn of(file: &Path, config: &Config) -> Result<Self> {
        let path = match &config.nats.data_dir {
            Some(setting) => setting.path()?,
            None => named_after(file),
        };
        let journal = Names(config.name.to_string()).stream("journal");
        Ok(Self { path, journal })
    }

    /// Whether the installation has run here, even if the server cannot open its journal now.
    pub fn has_journal(&self) -> bool {
        self.has_journal_in(&self.path)
    }

    fn has_journal_in(&self, directory: &Path) -> bool {
        directory.join(STREAMS).join(&self.journal).is_dir()
    }

    /// Refuses to begin a journal while one of the same name lies beside the file, and no file
    /// leads to it any more. Its undelivered events would be stranded.
    pub fn refuse_orphans(&self, file: &Path, config: &Config) -> Result<()> {
        if self.has_journal() {
            return Ok(());
        }
        let mut candidates = vec![named_after(file)];
        if config.nats.data_dir.is_none() {
            let beside = fs::read_dir(Path::new(".").join(file).with_file_name("."));
            let beside: Vec<PathBuf> = beside
                .into_iter()
                .flatten()
                .filter_map(|entry| Some(file.with_file_name(entry.ok()?.file_name())))
                .collect();
            let is_claimed = |directory: &PathBuf| {
                let mut files = beside.iter().filter(|other| is_configuration(other));
                files.any(|other| named_after(other) == *directory)
            };
            candidates.extend(beside.iter().filter(|it| !is_claimed(it)).cloned());
        }
        let Some(orphan) = candidates.iter().find(|it| self.has_journal_in(it)) else {
            return Ok(());
        };
        let (name, orphan, own) = (&config.name, orphan.display(), self.path.display());
        Err(Exit::Failed(format!(
            "{orphan} has a journal named {name}, but this file would begin an empty one in {own}, \
             and strand what that one has not delivered. To go on with it, rename {orphan} to \
             {own}, or point nats.data_dir at it. To begin afresh, move it elsewhere"
        )))
    }

    /// Moves a stream's files to where the server will not erase them, and says where that is.
    pub fn set_aside(&self, stream: &str) -> Result<Option<PathBuf>> {
        let files = self.path.join(STREAMS).join(stream);
        if !files.exists() {
            return Ok(None);
        }
        let folder = self.path.join(SET_ASIDE);
        let kept = folder.join(format!(
            "{stream}-{}",
            Timestamp::now().strftime("%FT%H%M%S%.3fZ")
        ));
        fs::create_dir_all(&folder)
            .and_then(|()| fs::rename(&files, &kept))
            .map_err(|error| Exit::Failed(format!("cannot move {}: {error}", files.display())))?;
        Ok(Some(kept))
    }

    /// Says so, if the folder's disk has no room.
    pub fn full_disk(&self) -> Option<String> {
        let disk = rustix::fs::statvfs(&self.path).ok()?;
        let lacks = if disk.f_bavail.saturating_mul(disk.f_frsize) < LEAST_ROOM {
            format!("less than {} is free", ByteSize(LEAST_ROOM))
        } else if disk.f_files > 0 && disk.f_favail == 0 {
            "it has no inode left".to_owned()
        } else {
            return None;
        };
        let path = std::path::absolute(&self.path).unwrap_or_else(|_| self.path.clone());
        Some(format!(
            "disk that holds {} is full: {lacks}",
            path.display()
        ))
    }
}

fn named_after(file: &Path) -> PathBuf {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    file.with_file_name(format!("{stem}{SUFFIX}"))
}

fn is_configuration(path: &Path) -> bool {
    let extension = path.extension().and_then(OsStr::to_str);
    matches!(extension, Some("yaml" | "yml" | "json"))
}
