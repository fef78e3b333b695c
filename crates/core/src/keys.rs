//! The hashes that are part of the stored format. Changing one reorders or repeats users' events.

use sha2::{Digest, Sha256};

/// 32 hex digits that identify a list of parts. Each part is preceded by its length, so no two
/// lists run together.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hex::encode(&hash.finalize()[..16])
}

/// The first eight bytes of the text's SHA-256, big-endian.
pub fn number(text: &str) -> u64 {
    Sha256::digest(text)[..8]
        .iter()
        .fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// The shard that holds the events of a sequence key.
pub fn shard(sequence_key: &str, shards: u32) -> u32 {
    (number(sequence_key) % u64::from(shards)) as u32
}

/// A fresh identity for a process, a batch or a run.
pub fn random_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shard_hash_is_the_documented_one() {
        // SHA-256("abc") begins ba7816bf8f01cfea.
        assert_eq!(number("abc"), 0xba78_16bf_8f01_cfea);
        assert_eq!(shard("abc", 32), 0xea % 32);
    }

    #[test]
    fn parts_do_not_run_together() {
        assert_ne!(digest(["ab", "c"]), digest(["a", "bc"]));
    }
}
