//! `handoff route`: pausing, resuming, renaming and removing.

use std::collections::BTreeMap;
use std::time::Duration;

use handoff_core::config::Name;
use handoff_core::hospital::Case;
use handoff_journal::{Census, Journal, RouteRecord};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::alone::alone;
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
    Ok(journal.routes().list_not_removed().await?)
}

/// The route with this name, or an error that lists the routes that there are.
pub async fn find(journal: &Journal, name: &str) -> Result<RouteRecord> {
    let routes = journal.routes().list().await?;
    let why = match routes.iter().find(|route| route.name == name) {
        Some(route) if route.removed => "has been removed or renamed",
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
    let work = async {
        set_paused(journal, route, true).await?;
        drop_unfinished_copy(journal, route).await?;
        forget(journal, route).await
    };
    match route.renaming_to {
        Some(_) => alone(journal, work).await,
        None => work.await,
    }
}

async fn forget(journal: &Journal, route: &RouteRecord) -> Result<()> {
    journal.routes().erase(&route.name).await?;
    // Last, so that a command which is cut short can be run again.
    change(journal, route, |route| route.removed = true).await
}

/// Gives a route another name, with its place, its cases and its memory. Gives the new id of each
/// case that has one. If it is cut short, the route stands still until it is run again.
pub async fn rename(
    journal: &Journal,
    route: &RouteRecord,
    name: &Name,
) -> Result<BTreeMap<u64, u64>> {
    alone(journal, rename_alone(journal, &route.name, name)).await
}

async fn rename_alone(journal: &Journal, old: &str, name: &str) -> Result<BTreeMap<u64, u64>> {
    let route = &find(journal, old).await?;
    if route.replaying {
        return Err(Error::conflict(format!(
            "a replay of {old} is running, or was cut short; finish it first"
        )));
    }
    let mut ids = BTreeMap::new();
    drop_unfinished_copy(journal, route).await?;
    if !is_copied(journal, route, name).await? {
        change(journal, route, |route| {
            route.renaming_to = Some(name.to_owned())
        })
        .await?;
        // A program may have begun a route of that name meanwhile.
        if let Err(error) = is_copied(journal, route, name).await {
            if error.kind() == ErrorKind::Conflict {
                change(journal, route, |route| route.renaming_to = None).await?;
            }
            return Err(error);
        }
        let stopped = find(journal, &route.name).await?;
        ids = journal.routes().copy(&stopped, name).await?;
    }
    forget(journal, route).await?;
    Ok(ids)
}

/// Refuses a change that a rename could leave behind.
pub(crate) fn refuse_renaming(route: &RouteRecord) -> Result<()> {
    match &route.renaming_to {
        Some(new) => Err(Error::conflict(format!(
            "route {0} is being renamed; wait for that or, if it was cut short, run `handoff route rename {0} {new}`",
            route.name
        ))),
        None => Ok(()),
    }
}

/// Whether an earlier rename has made the route under this name. Fails if the name is not free.
async fn is_copied(journal: &Journal, route: &RouteRecord, name: &str) -> Result<bool> {
    let old = &route.name;
    if old == name {
        return Err(Error::bad_request(format!(
            "route {old} has that name already"
        )));
    }
    for other in list(journal)
        .await?
        .iter()
        .filter(|other| other.name != *old)
    {
        let obstacle = match (other.id == route.id, other.name == name) {
            (true, true) if route.renaming_to.as_deref() == Some(name) => return Ok(true),
            (true, _) if other.renaming_to.is_some() => format!(
                "its last rename was cut short; run `handoff route rename {} {old}` first",
                other.name
            ),
            (true, _) => format!(
                "its last rename was cut short; run `handoff route rename {old} {}` first",
                other.name
            ),
            (false, true) => format!(
                "a route {name} has run already. If that was meant to be {old}, give it up with \
                 `handoff route remove {name}`; what it has delivered is then sent again"
            ),
            (false, false) if other.has_other_name(name) => format!(
                "route {} has had the name {name}, and keeps it until it is removed",
                other.name
            ),
            (false, false) => continue,
        };
        return Err(Error::conflict(format!("cannot rename {old}: {obstacle}")));
    }
    Ok(false)
}

/// Deletes what a rename that was cut short has stored for a route that does not exist.
async fn drop_unfinished_copy(journal: &Journal, route: &RouteRecord) -> Result<()> {
    if let Some(name) = &route.renaming_to {
        journal.routes().clear_name(route, name).await?;
    }
    Ok(())
}

/// The events that the route has yet to take, over all shards.
pub(crate) async fn backlog(journal: &Journal, route: &RouteRecord) -> Result<u64> {
    let last = journal.events().usage().await?.last_sequence;
    let standings = journal.routes().standings(route, last).await?;
    Ok(standings.iter().map(|shard| shard.backlog).sum())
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
                "the change is stored, but {worker} has not acted on it yet"
            )));
        }
        sleep(POLL_EVERY).await;
    }
    Ok(())
}
