//! Finds the ids that only a table has, in memory that does not grow with the table.

use std::hash::{BuildHasher, RandomState};

/// 2 MiB. In a table of a million rows, each extra row casts doubt on about four others.
const BUCKETS: usize = 1 << 18;

/// For each bucket of ids, the sum of the hashes of those in the table, less those that the org
/// returned. A bucket whose sum is not zero may have an extra row, and no other bucket has one.
pub(super) struct IdSums {
    hasher: RandomState,
    sums: Vec<u64>,
}

impl IdSums {
    pub fn new() -> Self {
        Self {
            hasher: RandomState::new(),
            sums: vec![0; BUCKETS],
        }
    }

    pub fn seen_in_table(&mut self, id: &str) {
        let (bucket, hash) = self.place(id);
        self.sums[bucket] = self.sums[bucket].wrapping_add(hash);
    }

    /// For a record that the table has too. Counting one twice only casts needless doubt.
    pub fn seen_in_org(&mut self, id: &str) {
        let (bucket, hash) = self.place(id);
        self.sums[bucket] = self.sums[bucket].wrapping_sub(hash);
    }

    pub fn may_be_extra(&self, id: &str) -> bool {
        self.sums[self.place(id).0] != 0
    }

    pub fn has_doubts(&self) -> bool {
        self.sums.iter().any(|sum| *sum != 0)
    }

    fn place(&self, id: &str) -> (usize, u64) {
        let hash = self.hasher.hash_one(id);
        (hash as usize % BUCKETS, hash)
    }
}
