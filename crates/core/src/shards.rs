//! Which worker should own which shards.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub const MAX_SHARDS: u32 = 1024;

/// Shard numbers, written as `0-7,12`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardSet(pub BTreeSet<u32>);

impl ShardSet {
    /// The first member that a journal of `shards` shards does not have.
    pub fn beyond(&self, shards: u32) -> Option<u32> {
        self.0.range(shards..).next().copied()
    }
}

impl FromStr for ShardSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut shards = BTreeSet::new();
        for part in text.split(',') {
            let (low, high) = part.split_once('-').unwrap_or((part, part));
            match (low.trim().parse::<u32>(), high.trim().parse::<u32>()) {
                (Ok(low), Ok(high)) if low <= high && high < MAX_SHARDS => {
                    shards.extend(low..=high)
                }
                _ => {
                    return Err(format!(
                        "{part:?} is not a shard or a range below {MAX_SHARDS}; write 0-7,12"
                    ));
                }
            }
        }
        Ok(Self(shards))
    }
}

impl fmt::Display for ShardSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shards: Vec<u32> = self.0.iter().copied().collect();
        let runs = shards.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

/// The shards that one worker may own, and how many of them it should.
#[derive(Debug, PartialEq)]
pub struct Share {
    pub eligible: BTreeSet<u32>,
    pub quota: usize,
}

/// The share of worker `id`, given the `others` and the shards that each is pinned to. A pinned
/// worker owns exactly its pinned shards. The other workers split the rest evenly, and those with
/// the lowest ids take the remainder.
pub fn share(
    shards: u32,
    id: &str,
    pinned: Option<&ShardSet>,
    others: &[(&str, Option<&ShardSet>)],
) -> Share {
    if let Some(pinned) = pinned {
        return Share {
            eligible: pinned.0.clone(),
            quota: pinned.0.len(),
        };
    }
    let is_pinned = |shard: &u32| {
        others
            .iter()
            .any(|(_, pins)| pins.is_some_and(|pins| pins.0.contains(shard)))
    };
    let eligible: BTreeSet<u32> = (0..shards).filter(|shard| !is_pinned(shard)).collect();
    let peers = others.iter().filter(|(_, pins)| pins.is_none());
    let workers = peers.clone().count() + 1;
    let rank = peers.filter(|(other, _)| *other < id).count();
    let quota = eligible.len() / workers + usize::from(rank < eligible.len() % workers);
    Share { eligible, quota }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_read_and_print_as_ranges() {
        assert_eq!(
            "12, 0-3,4".parse::<ShardSet>().unwrap().to_string(),
            "0-4,12"
        );
        for bad in ["", "7-3", "0-4000000000", "a"] {
            assert!(bad.parse::<ShardSet>().is_err(), "{bad}");
        }
    }

    #[test]
    fn free_workers_split_what_is_not_pinned() {
        let pins: ShardSet = "0-2".parse().unwrap();
        let first = share(8, "a", None, &[("b", None), ("c", Some(&pins))]);
        let second = share(8, "b", None, &[("a", None), ("c", Some(&pins))]);
        assert_eq!(
            first,
            Share {
                eligible: (3..8).collect(),
                quota: 3
            }
        );
        assert_eq!(second.quota, 2);
        assert_eq!(share(8, "c", Some(&pins), &[("a", None)]).eligible, pins.0);
    }
}
