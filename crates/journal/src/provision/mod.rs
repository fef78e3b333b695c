//! Making the stores, and updating them when the configuration changes.

mod account;
mod erase_guard;
mod free_space;
mod gone;
mod layout;
mod plan;
mod preflight;

use std::time::Duration;

use handoff_core::config::Config;

pub use self::account::ForeignStream;
use self::free_space::Room;
pub use self::gone::History;
use self::layout::Layout;
use self::plan::{Change, Plan};
use crate::hospital::last_known_id;
use crate::names::{CHECKPOINTS, HOSPITAL, JOURNAL, LEASES};
use crate::nats::{Bucket, Stream};
use crate::{Connection, Error, Lease, Names, Result};

const RETRY_SETUP_EVERY: Duration = Duration::from_millis(100);

/// More than any installation needs. From NATS 2.15 on, a stream with no limit allows only 1,000.
const MAX_CONSUMERS: u64 = 1_000_000;

/// What to do about stores that have held data, and are missing.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfGone {
    Refuse(History),
    /// An operator has asked for it.
    Remake,
}

/// Makes the stores that are missing, and updates those that differ from the configuration.
pub(crate) async fn make_or_update(
    connection: &Connection,
    config: &Config,
    if_gone: IfGone,
) -> Result<()> {
    let names = Names(config.name.to_string());
    let layout = Layout::new(connection, config);
    if let Some(change) = layout.leases.needed_change().await? {
        apply(&change, &layout.leases, if_gone).await?;
    }
    if needed_changes(&layout).await?.is_empty() {
        return allow_many_consumers(connection, &names).await;
    }

    // Measuring the free space reserves it for a moment, so programs must take turns.
    let leases = Bucket::new(connection, &names, LEASES);
    let lease = loop {
        match Lease::acquire(&leases, "setup", "setup").await? {
            Some(lease) => break lease,
            None => tokio::time::sleep(RETRY_SETUP_EVERY).await,
        }
    };
    let outcome = apply_changes(&layout, &names, if_gone).await;
    lease.release().await;
    outcome?;
    allow_many_consumers(connection, &names).await
}

/// The kinds of the stores that have held data, and are missing.
pub(crate) async fn gone_stores(
    connection: &Connection,
    config: &Config,
    history: History,
) -> Result<Vec<&'static str>> {
    let layout = Layout::new(connection, config);
    let gone = gone::find(&layout, history).await?;
    Ok(gone.iter().map(|plan| plan.kind).collect())
}

pub(crate) async fn refuse_gone(
    connection: &Connection,
    config: &Config,
    history: History,
) -> Result<()> {
    gone::refuse(&Layout::new(connection, config), history).await
}

async fn allow_many_consumers(connection: &Connection, names: &Names) -> Result<()> {
    let journal = Stream::new(connection, names.stream(JOURNAL));
    let mut settings = journal.settings().await?;
    if settings["max_consumers"].as_i64() > Some(0) {
        return Ok(());
    }
    settings["max_consumers"] = MAX_CONSUMERS.into();
    match journal.update(settings).await {
        // The account has a limit, which then applies, or the server is too old to have a default.
        Err(Error::Refused { .. }) => Ok(()),
        updated => updated,
    }
}

/// Fails with [`Error::Missing`] unless every store exists.
pub(crate) async fn require(connection: &Connection, config: &Config) -> Result<()> {
    let layout = Layout::new(connection, config);
    // The journal first, so that the error names it when there is nothing at all.
    for plan in layout.others.iter().rev().chain([&layout.leases]) {
        plan.stream.info().await.map_err(|error| match error {
            Error::Missing(store) => {
                Error::Missing(format!("{store}, which handoff-edge makes when it starts,"))
            }
            error => error,
        })?;
    }
    Ok(())
}

async fn needed_changes(layout: &Layout) -> Result<Vec<(&Plan, Change)>> {
    let mut changes = Vec::new();
    for plan in &layout.others {
        if let Some(change) = plan.needed_change().await? {
            changes.push((plan, change));
        }
    }
    Ok(changes)
}

/// Call this only with the setup lease.
async fn apply_changes(layout: &Layout, names: &Names, if_gone: IfGone) -> Result<()> {
    let leases = &layout.leases.stream;
    let changes = needed_changes(layout).await?;
    if let IfGone::Refuse(history) = if_gone {
        gone::refuse(layout, history).await?;
    }
    let free_bytes = space_for_defaults(layout, &changes).await?;
    for (plan, mut change) in changes {
        if let Change::Create(settings) = &mut change {
            if plan.configured_limit().is_none() {
                settings["max_bytes"] = plan.default_limit.within(free_bytes).into();
            }
            if plan.kind == HOSPITAL {
                // A case's id is a sequence of this stream, and cases can outlive the stream.
                let last_id = last_known_id(&leases.connection, names).await?;
                settings["first_seq"] = last_id.map_or(0, |id| id + 1).into();
            }
            if plan.kind != CHECKPOINTS && if_gone != IfGone::Remake {
                erase_guard::check(leases).await?;
            }
        }
        match apply(&change, plan, if_gone).await {
            Err(error) if erase_guard::was_erased(&error) => {
                erase_guard::raise(leases, &plan.stream.name).await?;
                change.apply(&plan.stream).await?;
            }
            applied => applied?,
        }
    }
    erase_guard::clear(leases).await
}

async fn apply(change: &Change, plan: &Plan, if_gone: IfGone) -> Result<()> {
    match change.apply(&plan.stream).await {
        Err(error) if erase_guard::was_erased(&error) && if_gone == IfGone::Remake => {
            change.apply(&plan.stream).await
        }
        applied => applied,
    }
}

/// The server's free bytes, less the configured limits of the stores that are about to be made.
async fn space_for_defaults(layout: &Layout, changes: &[(&Plan, Change)]) -> Result<u64> {
    let new_stores: Vec<&Plan> = changes
        .iter()
        .filter(|(_, change)| matches!(change, Change::Create(_)))
        .map(|(plan, _)| *plan)
        .collect();
    if new_stores.is_empty() {
        return Ok(0);
    }
    let configured: u64 = new_stores
        .iter()
        .filter_map(|plan| plan.configured_limit())
        .sum();
    Ok(
        match free_space::measure(&layout.leases, layout::PLENTY + configured).await? {
            Room::Free(bytes) => bytes.saturating_sub(configured),
            Room::ForEachStream(bytes) => bytes,
        },
    )
}
