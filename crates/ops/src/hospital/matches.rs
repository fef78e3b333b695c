//! The cases that a filter or a selection has found.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryStreamExt, future, stream};
use handoff_core::hospital::Verb;
use handoff_journal::{Journal, QueueId};
use serde::Serialize;

use super::command::Step;
use super::detail::Listed;
use super::group::{Group, group};
use super::summary::Summary;
use crate::Result;

const CONCURRENT_READS: usize = 64;

/// Cases as they were when they were found. It serves as a command's preview.
#[derive(Clone, Debug, Default)]
pub struct Matches {
    /// The oldest first.
    pub rows: Vec<Row>,
}

/// A line of a list.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    #[serde(flatten)]
    pub case: Arc<Summary>,
    /// How many events wait for it.
    pub parked_behind: u64,
}

impl Matches {
    /// `cases` must have every open case, each with whether it matches. `parked` is how many events
    /// each key has in the hospital.
    pub(super) fn among<'a>(
        cases: impl Iterator<Item = (&'a Arc<Summary>, bool)>,
        mut parked: HashMap<QueueId, u64>,
    ) -> Self {
        let mut matching = Vec::new();
        for (case, is_match) in cases {
            // An open case's own event is parked too, but waits behind nothing.
            if !case.state.is_closed()
                && let Some(count) = parked.get_mut(&case.queue)
            {
                *count = count.saturating_sub(1);
            }
            matching.extend(is_match.then_some(case));
        }
        let row = |case: &Arc<Summary>| Row {
            parked_behind: match parked.get(&case.queue) {
                Some(&count) if case.state.holds_key() => count,
                _ => 0,
            },
            case: case.clone(),
        };
        Self {
            rows: matching.into_iter().map(row).collect(),
        }
    }

    /// Empty beyond the end.
    pub fn page(&self, offset: usize, limit: usize) -> &[Row] {
        let rest = self.rows.get(offset..).unwrap_or_default();
        &rest[..limit.min(rest.len())]
    }

    /// How many events wait behind all of these cases.
    pub fn parked_behind(&self) -> u64 {
        self.rows.iter().map(|row| row.parked_behind).sum()
    }

    /// The largest first.
    pub fn groups(&self) -> Vec<Group> {
        group(&self.rows)
    }

    /// The steps that do the same with each of these cases, unless it has changed by then.
    pub fn steps(&self, verb: &Verb) -> Vec<Step> {
        let step = |row: &Row| Step {
            case: row.case.key(),
            verb: verb.clone(),
            seen: Some(row.case.version),
        };
        self.rows.iter().map(step).collect()
    }
}

/// The whole cases of some rows, as they are now. One that has gone is left out.
pub fn read_cases<'a>(
    journal: &'a Journal,
    rows: &'a [Row],
) -> impl Stream<Item = Result<Listed>> + Send + 'a {
    stream::iter(rows.iter().cloned())
        .map(move |row| async move {
            let case = journal.hospital().case_at(&row.case.key()).await?;
            Ok(case.map(|case| Listed::new(case, row.parked_behind)))
        })
        .buffered(CONCURRENT_READS)
        .try_filter_map(future::ok)
        .boxed()
}
