//! `handoff route`: pausing, resuming and removing.

use std::time::Duration;

use handoff_journal::{ConsumerState, Journal, RouteRecord};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::{Error, Result};

/// A worker first finishes the deliveries that it has in flight.
const WORKERS_FOLLOW_WITHIN: Duration = Duration::from_secs(60);

/// What removing a route throws away.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holdings {
    pub route: String,
    pub backlog: u64,
    pub open_cases: usize,
}

pub async fn find(journal: &Journal, name: &str) -> Result<RouteRecord> {
    let (removed, known): (Vec<_>, Vec<_>) = journal
        .routes()
        .list()
        .await?
        .into_iter()
        .partition(|route| route.removed);
    let names: Vec<&str> = known.iter().map(|route| route.name.as_str()).collect();
    let why = if removed.iter().any(|route| route.name == name) {
        "has been removed"
    } else {
        "has never run"
    };
    let unknown = || {
        Error::Usage(format!(
            "route {name:?} {why}; the journal's routes are: {}",
            names.join(", ")
        ))
    };
    known
        .iter()
        .find(|route| route.name == name)
        .cloned()
        .ok_or_else(unknown)
}

pub async fn set_paused(journal: &Journal, route: &RouteRecord, paused: bool) -> Result<()> {
    change(journal, route, |route| {
        (route.paused, route.replaying) = (paused, false)
    })
    .await
}

pub async fn holdings(journal: &Journal, route: &RouteRecord) -> Result<Holdings> {
    Ok(Holdings {
        route: route.name.clone(),
        backlog: journal
            .consumers()
            .list(route)
            .await?
            .values()
            .map(ConsumerState::backlog)
            .sum(),
        open_cases: journal
            .hospital()
            .cases(Some(&route.name))
            .await?
            .iter()
            .filter(|case| !case.state.is_closed())
            .count(),
    })
}

/// The route is marked removed last, so that a command which is cut short can be run again.
pub async fn remove(journal: &Journal, route: &RouteRecord) -> Result<()> {
    set_paused(journal, route, true).await?;
    journal.routes().erase(&route.name).await?;
    change(journal, route, |route| route.removed = true).await
}

/// Changes the route's record, and waits until every running worker has acted on it.
pub async fn change(
    journal: &Journal,
    route: &RouteRecord,
    change: impl Fn(&mut RouteRecord),
) -> Result<()> {
    let gone = || Error::Failed(format!("route {} is no longer recorded", route.name));
    let changed = journal
        .routes()
        .change(&route.name, change)
        .await?
        .ok_or_else(gone)?;
    let deadline = Instant::now() + WORKERS_FOLLOW_WITHIN;
    loop {
        match journal.members().lagging_worker(&changed).await? {
            None => return Ok(()),
            Some(worker) if Instant::now() > deadline => {
                let (host, pid) = (&worker.host, worker.pid);
                return Err(Error::Failed(format!(
                    "the change is stored, but worker {pid} on {host} has not acted on it yet"
                )));
            }
            Some(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}
