//! Events a second, from how far the journal and the consumers move between readings.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use handoff_core::time::seconds_between;
use handoff_journal::{ConsumerState, Journal, Overview};
use jiff::Timestamp;

use crate::Result;

/// The least time over which a rate is measured.
pub const SHORTEST_SPAN: Duration = Duration::from_secs(1);
const READINGS_KEPT: usize = 6;

/// The latest readings, the oldest first.
#[derive(Default)]
pub struct Rates(VecDeque<Reading>);

struct Reading {
    at: Timestamp,
    last_sequence: u64,
    /// By route and shard, how many events the consumer has finished, if there is a consumer.
    finished: BTreeMap<String, Vec<Option<u64>>>,
}

impl Rates {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, overview: &Overview) {
        let mut finished = BTreeMap::new();
        for route in &overview.routes {
            let consumers = route.shards.iter().map(|shard| shard.consumer.as_ref());
            let counts = consumers.map(|consumer| consumer.map(ConsumerState::finished));
            finished.insert(route.record.name.clone(), counts.collect());
        }
        self.0.push_back(Reading {
            at: overview.at,
            last_sequence: overview.journal.last_sequence,
            finished,
        });
        if self.0.len() > READINGS_KEPT {
            self.0.pop_front();
        }
    }

    /// The seconds between the first reading and the last.
    pub fn span(&self) -> f64 {
        self.first_and_last()
            .map_or(0.0, |(first, last)| seconds_between(first.at, last.at))
    }

    /// How fast the source's events enter the journal.
    pub async fn of_source(&self, journal: &Journal, source: &str) -> Result<f64> {
        let Some((first, last)) = self.first_and_last() else {
            return Ok(0.0);
        };
        let events = journal.events();
        let since_first = events.count_for_source(source, first.last_sequence).await?;
        let since_last = events.count_for_source(source, last.last_sequence).await?;
        Ok(self.per_second(since_first.saturating_sub(since_last)))
    }

    /// How fast the route finishes events.
    pub fn of_route(&self, route: &str) -> f64 {
        let readings = Vec::from_iter(self.0.iter().filter_map(|it| it.finished.get(route)));
        let mut events = 0;
        for pair in readings.windows(2) {
            for counts in pair[0].iter().zip(pair[1]) {
                if let (&Some(before), &Some(after)) = counts {
                    // A count that has fallen began again from zero, when the consumer was reset.
                    events += after.checked_sub(before).unwrap_or(after);
                }
            }
        }
        self.per_second(events)
    }

    fn first_and_last(&self) -> Option<(&Reading, &Reading)> {
        self.0.front().zip(self.0.back())
    }

    /// Rounded to a tenth.
    fn per_second(&self, events: u64) -> f64 {
        let seconds = self.span().max(SHORTEST_SPAN.as_secs_f64());
        (events as f64 / seconds * 10.0).round() / 10.0
    }
}
