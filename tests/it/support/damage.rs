//! What a bad disk does to a stream's files. The server must be stopped.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

const PAGE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    FlipBit,
    ZeroPage,
    RemoveBlock,
    CutBlock,
}

/// A stream's folder in a server's store.
pub fn stream_folder(store: &Path, stream: &str) -> PathBuf {
    store.join("jetstream/$G/streams").join(stream)
}

/// The files that hold a stream's messages, the newest first.
pub fn blocks(stream_folder: &Path) -> Vec<PathBuf> {
    let number = |path: &PathBuf| path.file_stem()?.to_str()?.parse::<u32>().ok();
    let mut blocks: Vec<_> = fs::read_dir(stream_folder.join("msgs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "blk"))
        .collect();
    blocks.sort_by_key(|path| Reverse(number(path)));
    blocks
}

impl Damage {
    pub const ALL: [Self; 4] = [
        Self::FlipBit,
        Self::ZeroPage,
        Self::RemoveBlock,
        Self::CutBlock,
    ];

    /// Damages the stream where it has this text. False if it has it nowhere.
    pub fn strike(self, stream_folder: &Path, text: &str) -> bool {
        for path in blocks(stream_folder) {
            let mut bytes = fs::read(&path).unwrap();
            let mut windows = bytes.windows(text.len());
            let Some(at) = windows.position(|window| window == text.as_bytes()) else {
                continue;
            };
            match self {
                Self::FlipBit => bytes[at] ^= 1,
                Self::ZeroPage => {
                    let page = bytes.chunks_mut(PAGE).nth(at / PAGE).unwrap();
                    page.fill(0);
                }
                Self::CutBlock => bytes.truncate(at),
                Self::RemoveBlock => return fs::remove_file(&path).is_ok(),
            }
            fs::write(&path, bytes).unwrap();
            return true;
        }
        false
    }
}

/// Flips a bit of the stream's settings, after which the server cannot open it.
pub fn spoil_settings(stream_folder: &Path) {
    let path = stream_folder.join("meta.inf");
    let mut bytes = fs::read(&path).unwrap();
    bytes[40] ^= 1;
    fs::write(&path, bytes).unwrap();
}
