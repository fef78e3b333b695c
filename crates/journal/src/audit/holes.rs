//! Runs of sequences that have no message.

use std::ops::RangeInclusive;

use crate::nats::Stream;
use crate::{Outage, Result};

type Run = RangeInclusive<u64>;

/// Reads every message in a range, `readings` times, and gives what any reading lacked.
pub(super) async fn find(stream: &Stream, range: Run, readings: u64) -> Result<Vec<Run>> {
    let mut holes = Vec::new();
    if range.is_empty() {
        return Ok(holes);
    }
    let (first, last) = range.into_inner();
    for _ in 0..readings {
        let mut expected = first;
        while expected <= last {
            let mut sequences = stream.sequences(expected - 1, last, ">").await?;
            if sequences.is_empty() {
                // The replica that answered may only be behind, so the leader decides.
                sequences.push(next_on_leader(stream, expected, last).await?);
            }
            for sequence in sequences {
                if sequence > expected && expected <= last {
                    holes.push(expected..=last.min(sequence - 1));
                }
                expected = sequence + 1;
            }
        }
    }
    Ok(holes)
}

/// The first sequence from `from` on that has a message, or else the one after `last`.
async fn next_on_leader(stream: &Stream, from: u64, last: u64) -> Result<u64> {
    if let Some(message) = stream.first_after(from - 1, ">").await? {
        return Ok(message.sequence);
    }
    if stream.state().await?.last_sequence < last {
        return Err(Outage::Shrunk(stream.name.clone()).into());
    }
    Ok(last + 1)
}

/// What `runs` cover and `except` does not, in order. Both may overlap themselves.
pub(super) fn subtract(runs: Vec<Run>, except: Vec<Run>) -> Vec<Run> {
    let except = joined(except);
    let mut left = Vec::new();
    for run in joined(runs) {
        let (mut from, last) = run.into_inner();
        let ahead = &except[except.partition_point(|other| *other.end() < from)..];
        for other in ahead.iter().take_while(|other| *other.start() <= last) {
            if from < *other.start() {
                left.push(from..=other.start() - 1);
            }
            from = other.end() + 1;
        }
        if from <= last {
            left.push(from..=last);
        }
    }
    left
}

fn joined(mut runs: Vec<Run>) -> Vec<Run> {
    runs.sort_by_key(|run| *run.start());
    runs.dedup_by(|next, run| {
        let touches = *next.start() <= run.end() + 1;
        if touches {
            *run = *run.start()..=*run.end().max(next.end());
        }
        touches
    });
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_nothing_explains_is_left() {
        let found = vec![20..=30, 1..=5, 25..=40, 50..=50, 4..=9];
        let explained = vec![50..=50, 0..=2, 22..=22, 38..=45, 23..=24];
        assert_eq!(subtract(found, explained), [3..=9, 20..=21, 25..=37]);
    }
}
