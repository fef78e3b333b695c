//! `handoff route`: pausing, resuming and removing.

use std::time::Duration;

use handoff_core::hospital::Case;
use handoff_journal::{Census, ConsumerState, Journal, RouteRecord};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::{Error, ErrorKind, Result};

/// A worker first finishes the deliveries that it has in flight.
const WORKERS_FOLLOW_WITHIN: Duration = Duration::from_secs(60);
const POLL_EVERY: Duration = Duration::from_millis(100);

/// What removing a route throws away.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holdings {
    pub route: String,
    pub backlog: u64,
    pub open_cases: usize,
}

/// The routes that have run on this journal and have not been removed.
pub async fn list(journal: &Journal) -> Result<Vec<RouteRecord>> {
    let mut routes = journal.routes().list().await?;
    routes.retain(|route| !route.removed);
    Ok(routes)
}

/// The route with this name, or an error that lists the routes that there are.
pub async fn find(journal: &Journal, name: &str) -> Result<RouteRecord> {
    let routes = journal.routes().list().await?;
    let why = match routes.iter().find(|route| route.name == name) {
        Some(route) if route.removed => "has been removed",
        Some(route) => return Ok(route.clone()),
        None => "has never run",
    };
    let known = routes.iter().filter(|route| !route.removed);
    let known = Vec::from_iter(known.map(|route| route.name.as_str())).join(", ");
    let message = format!("route {name:?} {why}; the journal's routes are: {known}");
    Err(Error::new(ErrorKind::UnknownRoute, message))
}

/// Pauses or resumes the route, and waits for its workers. This overrides a pause by a replay.
pub async fn set_paused(journal: &Journal, route: &RouteRecord, paused: bool) -> Result<()> {
    let set = |route: &mut RouteRecord| {
        route.paused = paused;
        route.replaying = false;
    };
    change(journal, route, set).await
}

/// Counts what [`remove`] would throw away.
pub async fn holdings(journal: &Journal, route: &RouteRecord) -> Result<Holdings> {
    let backlog = backlog(journal, route).await?;
    let mut open = Census::default();
    let is_open = |case: Case| (case.route == route.name && !case.state.is_closed()).then_some(());
    journal.hospital().catch_up(&mut open, is_open).await?;
    Ok(Holdings {
        route: route.name.clone(),
        backlog,
        open_cases: open.cases().count(),
    })
}

/// Forgets the route, with its position, its cases and its parked events.
pub async fn remove(journal: &Journal, route: &RouteRecord) -> Result<()> {
    set_paused(journal, route, true).await?;
    journal.routes().erase(&route.name).await?;
    // Last, so that a removal which is cut short can be run again.
    change(journal, route, |route| route.removed = true).await
}

/// The events that the route has yet to take, over all shards.
pub(crate) async fn backlog(journal: &Journal, route: &RouteRecord) -> Result<u64> {
    let consumers = journal.consumers().list(route).await?;
    Ok(consumers.values().map(ConsumerState::backlog).sum())
}

/// Changes the route's record, and waits until every running worker has acted on it.
pub(crate) async fn change(
    journal: &Journal,
    route: &RouteRecord,
    change: impl Fn(&mut RouteRecord),
) -> Result<()> {
    let Some(changed) = journal.routes().change(&route.name, change).await? else {
        return Err(Error::conflict(format!(
            "route {} is no longer recorded",
            route.name
        )));
    };
    let deadline = Instant::now() + WORKERS_FOLLOW_WITHIN;
    while let Some(worker) = journal.members().lagging_worker(&changed).await? {
        if Instant::now() > deadline {
            return Err(Error::unavailable(format!(
                "the change is stored, but worker {} on {} has not acted on it yet",
                worker.pid, worker.host
            )));
        }
        sleep(POLL_EVERY).await;
    }
    Ok(())
}
