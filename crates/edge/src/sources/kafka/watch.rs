//! What successive surveys show: partitions that cannot be read, and when the source was last level
//! with the topic.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use handoff_core::text::count;
use handoff_core::timing::scaled;
use handoff_journal::{Component, Reporter};
use jiff::Timestamp;

use super::cursor::KafkaCursor;
use super::fetcher::Surveyed;
use crate::source::Context;

/// A transaction that has been open for this long shows in `handoff status`.
const LONG_TRANSACTION: Duration = Duration::from_secs(30);

pub struct Watch {
    problem: Reporter,
    /// By partition, the offset at which a transaction is open, and when that was first seen.
    open_transactions: BTreeMap<usize, (i64, Instant)>,
    /// The oldest survey whose offsets the source has yet to reach.
    goal: Option<(Timestamp, Vec<i64>)>,
}

impl Watch {
    pub fn new(context: &Context) -> Self {
        let partitions = Component::source(&context.name).part("partitions");
        Self {
            problem: context.health.reporter(partitions),
            open_transactions: BTreeMap::new(),
            goal: None,
        }
    }

    /// Reports the partitions that stand still while the others are read.
    pub fn report_stalls(&mut self, survey: &Surveyed) {
        let earlier = std::mem::take(&mut self.open_transactions);
        let mut stalls = Vec::new();
        for (partition, extent) in survey.partitions.iter().enumerate() {
            match extent {
                None => stalls.push(format!("partition {partition} has no leader")),
                Some(extent) if extent.stable < extent.end => {
                    let same = earlier.get(&partition).filter(|it| it.0 == extent.stable);
                    let (offset, since) = same.copied().unwrap_or((extent.stable, Instant::now()));
                    self.open_transactions.insert(partition, (offset, since));
                    if since.elapsed() >= scaled(LONG_TRANSACTION) {
                        stalls.push(format!(
                            "partition {partition} waits at offset {offset} for an open \
                             transaction, which its producer must commit or abort"
                        ));
                    }
                }
                Some(_) => {}
            }
        }
        match &stalls[..] {
            [] => self.problem.clear(),
            [only] => self.problem.raise(only),
            [first, rest @ ..] => self.problem.raise(format!(
                "{first}; {} cannot be read either",
                count(rest.len(), "other partition")
            )),
        }
    }

    /// Moves the cursor's `caught_up` to the newest survey that it has read to the end of.
    pub fn follow_progress(&mut self, survey: &Surveyed, cursor: &mut KafkaCursor) {
        let ends = survey.partitions.iter().map(|it| Some(it.as_ref()?.stable));
        let newest = ends.collect::<Option<_>>().map(|ends| (survey.began, ends));
        for (time, ends) in self.goal.take().into_iter().chain(newest) {
            let mut pairs = cursor.partitions.iter().zip(&ends);
            if pairs.any(|(partition, end)| partition.next < *end) {
                self.goal = Some((time, ends));
                break;
            }
            cursor.caught_up = time;
        }
    }
}
