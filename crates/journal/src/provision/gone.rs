//! Stores that have held data, and that the server no longer has.
//!
//! The server reports a stream that it cannot open as missing, and erases its files when it is
//! asked to make it again. So only an operator may ask for that.

use futures_util::future::try_join_all;

use super::layout::Layout;
use super::plan::Plan;
use crate::names::{CHECKPOINTS, JOURNAL};
use crate::{Error, Result, StreamState};

/// Whether the caller knows that the stores have existed. What is left of them can show it too.
#[derive(Clone, Copy, PartialEq)]
pub enum History {
    Unknown,
    Existed,
}

/// Leases and checkpoints are left out: nothing is lost with them.
pub(super) async fn find(layout: &Layout, history: History) -> Result<Vec<&Plan>> {
    // In this order, so that stores which are just being made for the first time are not gone.
    if history == History::Unknown && !has_been_complete(layout).await? {
        return Ok(Vec::new());
    }
    let states = states(layout).await?;
    let missing = states.into_iter().filter(|(_, state)| state.is_none());
    let plans = missing.map(|(plan, _)| plan);
    Ok(plans.filter(|plan| plan.kind != CHECKPOINTS).collect())
}

/// Fails with [`Error::Gone`] if any store is.
pub(super) async fn refuse(layout: &Layout, history: History) -> Result<()> {
    let gone = find(layout, history).await?;
    if gone.is_empty() {
        return Ok(());
    }
    let streams = gone.iter().map(|plan| plan.stream.name.clone());
    Err(Error::Gone(streams.collect()))
}

/// The journal is made last, and nothing is written to the others before that.
async fn has_been_complete(layout: &Layout) -> Result<bool> {
    let shows_it = |(plan, state): &(&Plan, Option<StreamState>)| {
        let state = state.as_ref();
        state.is_some_and(|state| plan.kind == JOURNAL || state.last_sequence > 0)
    };
    Ok(states(layout).await?.iter().any(shows_it))
}

async fn states(layout: &Layout) -> Result<Vec<(&Plan, Option<StreamState>)>> {
    try_join_all(layout.others.iter().map(state)).await
}

async fn state(plan: &Plan) -> Result<(&Plan, Option<StreamState>)> {
    match plan.stream.state().await {
        Ok(state) => Ok((plan, Some(state))),
        Err(Error::Missing(_)) => Ok((plan, None)),
        Err(error) => Err(error),
    }
}
