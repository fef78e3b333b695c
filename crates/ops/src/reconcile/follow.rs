//! Waiting for the edge to carry out a reconcile.

use std::collections::BTreeMap;
use std::time::Duration;

use handoff_core::position::{Position, Run, Tally};
use handoff_core::text::count;
use handoff_journal::{Journal, LEASE, Member, Role};
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::plan::Request;
use crate::{Error, Result};

const POLL_EVERY: Duration = Duration::from_millis(200);
const LONGEST_STANDSTILL: Duration = Duration::from_mins(10);

/// One source's reconcile, once all of its rows are in the journal.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Completed {
    pub source: String,
    /// The `correlationId` of its rows.
    pub run: String,
    #[serde(flatten)]
    pub tally: Tally,
    /// Targets may hold records that were deleted after this time.
    pub unreported_deletes: Option<Timestamp>,
    /// The objects that could not be read, and why. The edge goes on trying them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unread: BTreeMap<String, String>,
}

impl Request {
    /// Waits until the rows of a submitted request are in the journal. Meanwhile `progress` is
    /// given the tally so far, and whatever is holding the edge up.
    pub async fn follow(
        &self,
        journal: &Journal,
        mut progress: impl FnMut(Tally, Option<&str>),
    ) -> Result<Completed> {
        let source = &self.source;
        let id = &self.run.id;
        let mut last_pending = Vec::new();
        let mut moved_at = Instant::now();
        let mut edge_seen_at = Instant::now();
        loop {
            // The edge moves a run from the requests into the position. Reading them in the same
            // order cannot miss it in both.
            let requests = journal.sources().reconcile_requests(source).await?;
            let position = journal.sources().position::<Position>(source).await?;
            let mut pending = Vec::new();
            if let Some((Position { reconciles, .. }, _)) = position {
                if let Some(outcome) = reconciles.finished.iter().find(|outcome| outcome.id == *id)
                {
                    if let Some(cancelled) = &outcome.cancelled {
                        return Err(Error::conflict(format!(
                            "{} has cancelled reconcile {id} of source {source}",
                            cancelled.who
                        )));
                    }
                    return Ok(Completed {
                        source: source.clone(),
                        run: id.clone(),
                        tally: outcome.tally,
                        unreported_deletes: reconciles.unreported_deletes,
                        unread: unread(&outcome.set_aside, &reconciles.pending),
                    });
                }
                pending = reconciles.pending;
            }
            let tally = match pending.iter().find(|run| run.id == *id) {
                Some(run) => run.tally,
                None if requests.iter().any(|run| run.id == *id) => Tally::default(),
                None => {
                    return Err(Error::not_found(format!(
                        "source {source} no longer knows of run {id}; ask again"
                    )));
                }
            };

            let edges = journal.members().list(Role::Edge).await?;
            let active_edge = edges.iter().find(|edge| edge.active);
            let obstacle = obstacle(active_edge, source);
            progress(tally, obstacle);
            if active_edge.is_some() {
                edge_seen_at = Instant::now();
            }
            if pending != last_pending {
                last_pending = pending;
                moved_at = Instant::now();
            }
            if edge_seen_at.elapsed() > 2 * LEASE || moved_at.elapsed() > LONGEST_STANDSTILL {
                let obstacle = obstacle.unwrap_or("the active edge does not run this source");
                return Err(Error::unavailable(format!(
                    "{obstacle}; the request is kept, and goes on when it can"
                )));
            }
            sleep(POLL_EVERY).await;
        }
    }
}

fn unread(set_aside: &[String], pending: &[Run]) -> BTreeMap<String, String> {
    let with_cause = |object: &String| {
        let own = pending
            .iter()
            .filter(|run| run.object.as_ref() == Some(object));
        let cause = own.filter_map(|run| run.failure.clone()).next();
        (
            object.clone(),
            cause.unwrap_or_else(|| format!("{object} failed at first, and is read apart")),
        )
    };
    set_aside.iter().map(with_cause).collect()
}

/// What keeps the edge from reading a source, if that is known.
fn obstacle<'a>(active_edge: Option<&'a Member>, source: &str) -> Option<&'a str> {
    let Some(edge) = active_edge else {
        return Some("no edge is active");
    };
    let mut problems = edge.problems.iter();
    let problem = problems.find(|problem| problem.component.source.as_deref() == Some(source))?;
    Some(&problem.cause)
}

/// Fails if an object could not be read, or Salesforce accounted for fewer records than were asked
/// for by id.
pub fn require_all_read(runs: &[Completed]) -> Result<()> {
    if let Some(cause) = runs.iter().flat_map(|run| run.unread.values()).next() {
        return Err(Error::unavailable(format!(
            "{cause}; the edge goes on trying"
        )));
    }
    let missed: u64 = runs.iter().map(|run| run.tally.unreadable).sum();
    if missed == 0 {
        return Ok(());
    }
    Err(Error::not_found(format!(
        "Salesforce neither returned {} nor reported a delete; check the ids and the user's access",
        count(missed, "record")
    )))
}
