//! Stopping a reconcile before its end.

use std::time::Duration;

use handoff_core::config::Config;
use handoff_core::position::{Cancellation, Position, Run, Tally};
use handoff_core::text::printable;
use handoff_journal::{Journal, LEASE};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::plan::choose_sources;
use crate::{Error, Result};

const POLL_EVERY: Duration = Duration::from_millis(200);
const LONGEST_TEXT: usize = 200;

/// A reconcile that is running, waiting, or only asked for.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Unfinished {
    pub source: String,
    #[serde(flatten)]
    pub run: Run,
    /// False for one that a mirror or a route is waiting for, and would ask for again.
    pub can_cancel: bool,
    /// Targets lack what it has yet to read, so cancelling it is recorded as a loss.
    pub leaves_gap: bool,
}

/// A reconcile that has been stopped.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cancelled {
    pub source: String,
    pub run: String,
    /// What it had journaled by then. Those rows are still delivered.
    #[serde(flatten)]
    pub tally: Tally,
    pub left_gap: bool,
}

/// The unfinished reconciles of one source of records, or of all, in the order of their turns.
pub async fn unfinished(
    config: &Config,
    journal: &Journal,
    source: Option<&str>,
) -> Result<Vec<Unfinished>> {
    let mut all: Vec<Unfinished> = Vec::new();
    for (source, _) in choose_sources(config, source, None)? {
        for run in journal.sources().unfinished_reconciles(source).await? {
            if all
                .iter()
                .any(|it| it.source == source && it.run.id == run.id)
            {
                continue;
            }
            all.push(Unfinished {
                source: source.to_owned(),
                can_cancel: run.reason.can_be_cancelled(),
                leaves_gap: run.fills_gap(),
                run,
            });
        }
    }
    Ok(all)
}

/// Asks the active edge to stop a reconcile, and waits until it has. Asking twice does no more.
pub async fn cancel(
    journal: &Journal,
    reconcile: &Unfinished,
    who: &str,
    why: Option<&str>,
) -> Result<Cancelled> {
    let Unfinished { source, run, .. } = reconcile;
    let id = &run.id;
    if !run.reason.can_be_cancelled() {
        return Err(Error::conflict(format!(
            "reconcile {id} ({}) cannot be cancelled: a route needs its rows, and would ask again",
            run.reason.name()
        )));
    }
    let cancellation = Cancellation {
        run: id.clone(),
        who: printable(who, LONGEST_TEXT),
        why: why.map(|why| printable(why, LONGEST_TEXT)),
    };
    let sources = journal.sources();
    sources.request_cancellation(source, &cancellation).await?;

    let deadline = Instant::now() + 2 * LEASE;
    while sources
        .cancellations(source)
        .await?
        .iter()
        .any(|it| it.run == *id)
    {
        if Instant::now() > deadline {
            return Err(Error::unavailable(format!(
                "no edge has cancelled reconcile {id} yet; the request is kept, and the next edge that reads source {source} carries it out"
            )));
        }
        sleep(POLL_EVERY).await;
    }
    let position = sources.position::<Position>(source).await?;
    let mut finished = position
        .into_iter()
        .flat_map(|(at, _)| at.reconciles.finished);
    match finished
        .find(|it| it.id == *id)
        .map(|it| (it.cancelled, it.tally))
    {
        Some((Some(cancelled), tally)) => Ok(Cancelled {
            source: source.clone(),
            run: id.clone(),
            tally,
            left_gap: cancelled.left_gap,
        }),
        _ => Err(Error::conflict(format!("reconcile {id} had already ended"))),
    }
}
