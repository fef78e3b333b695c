//! The files that settings take secrets, keys and certificates from, and noticing when they change.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use sha2::{Digest, Sha256};

use crate::lock;

const LARGEST_FILE: u64 = 1 << 20;

/// A digest of each file's contents, or `None` if it could not be read.
type Digests = BTreeMap<PathBuf, Option<[u8; 32]>>;

/// The files that this program has used, and that no [`SecretFiles`] has taken over yet.
static NEWLY_USED: Mutex<Digests> = Mutex::new(Digests::new());

/// The value of `${file:PATH}`: the file's text, without the line breaks at its end.
pub(super) fn value(path: &Path) -> Result<String, String> {
    SecretFiles::follow(path);
    let name = path.display();
    let bytes = read(path).map_err(|error| format!("cannot read {name}: {error}"))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.trim_end_matches(['\r', '\n']).to_owned()),
        _ => Err(format!("{name} is not text")),
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    // A pipe could be read only once, and might never end.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take(LARGEST_FILE + 1);
    if file.read_to_end(&mut bytes)? as u64 > LARGEST_FILE {
        return Err(io::Error::other("it is over the limit of 1 MiB"));
    }
    Ok(bytes)
}

fn digest(path: &Path) -> Option<[u8; 32]> {
    read(path).ok().map(|bytes| Sha256::digest(bytes).into())
}

/// Follows the files that this program has used. A program needs one at most.
#[derive(Default)]
pub struct SecretFiles {
    known: Digests,
    last_look: Digests,
}

impl SecretFiles {
    /// Call it before reading the file, so that a change in between is not missed.
    pub fn follow(path: &Path) {
        lock(&NEWLY_USED)
            .entry(path.to_owned())
            .or_insert_with(|| digest(path));
    }

    /// Reads the files, and gives one that has changed. Each change is reported once, and only when
    /// two looks agree: a file may be half written, or a certificate ahead of its key.
    pub fn look(&mut self) -> Option<PathBuf> {
        for (path, digest) in std::mem::take(&mut *lock(&NEWLY_USED)) {
            self.known.entry(path).or_insert(digest);
        }
        let look = self.known.keys().map(|path| (path.clone(), digest(path)));
        let last_look = std::mem::replace(&mut self.last_look, look.collect());
        if last_look != self.last_look {
            return None;
        }
        let has_changed = |path: &&PathBuf| self.known.get(*path) != last_look.get(*path);
        let changed = last_look.keys().find(has_changed).cloned();
        self.known = last_look;
        changed
    }
}
