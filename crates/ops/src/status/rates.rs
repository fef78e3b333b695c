//! Events a second, from how far the journal and the consumers move between readings.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use handoff_core::time::seconds_between;
use handoff_journal::{Journal, Overview, RouteOverview};
use jiff::Timestamp;

use crate::Result;

pub const SHORTEST_SPAN: Duration = Duration::from_secs(1);
const READINGS_KEPT: usize = 6;

#[derive(Default)]
pub struct Rates(VecDeque<Reading>);

struct Reading {
    at: Timestamp,
    last_sequence: u64,
    /// By route, the count of each shard that has a consumer.
    finished: BTreeMap<String, Vec<Option<u64>>>,
}

impl Rates {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn note(&mut self, overview: &Overview) {
        let counts = |route: &RouteOverview| {
            route
                .shards
                .iter()
                .map(|shard| shard.consumer.as_ref().map(|consumer| consumer.finished()))
                .collect()
        };
        let finished = overview
            .routes
            .iter()
            .map(|route| (route.record.name.clone(), counts(route)))
            .collect();
        self.0.push_back(Reading {
            at: overview.at,
            last_sequence: overview.journal.last_sequence,
            finished,
        });
        self.0.drain(..self.0.len().saturating_sub(READINGS_KEPT));
    }

    pub fn span(&self) -> f64 {
        self.0
            .front()
            .zip(self.0.back())
            .map_or(0.0, |(first, last)| seconds_between(first.at, last.at))
    }

    pub async fn of_source(&self, journal: &Journal, source: &str) -> Result<f64> {
        let Some((first, last)) = self.0.front().zip(self.0.back()) else {
            return Ok(0.0);
        };
        let since_first = journal
            .events()
            .count_for_source(source, first.last_sequence)
            .await?;
        let since_last = journal
            .events()
            .count_for_source(source, last.last_sequence)
            .await?;
        Ok(self.per_second(since_first.saturating_sub(since_last)))
    }

    pub fn of_route(&self, route: &str) -> f64 {
        let counts: Vec<_> = self
            .0
            .iter()
            .filter_map(|reading| reading.finished.get(route))
            .collect();
        let steps = counts
            .windows(2)
            .flat_map(|pair| pair[0].iter().zip(pair[1]));
        // A count that has fallen began again at a reset.
        let rises = steps.filter_map(|(&before, &after)| after?.checked_sub(before?).or(after));
        self.per_second(rises.sum())
    }

    fn per_second(&self, events: u64) -> f64 {
        (events as f64 / self.span().max(SHORTEST_SPAN.as_secs_f64()) * 10.0).round() / 10.0
    }
}
