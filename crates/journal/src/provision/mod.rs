//! Making the stores, and updating them when the configuration changes.

mod erase_guard;
mod free_space;
mod layout;
mod plan;
mod preflight;

use std::time::Duration;

use handoff_core::config::Config;

use self::layout::Layout;
use self::plan::{Change, Plan};
use crate::hospital::last_case_id;
use crate::names::{CASES, CHECKPOINTS, HOSPITAL, LEASES};
use crate::nats::Bucket;
use crate::{Connection, Error, Lease, Names, Result};

const RETRY_SETUP_EVERY: Duration = Duration::from_millis(100);

/// Makes the stores that are missing, and updates those that differ from the configuration.
pub(crate) async fn make_or_update(connection: &Connection, config: &Config) -> Result<()> {
    let names = Names(config.name.to_string());
    let layout = Layout::new(connection, config);
    if let Some(change) = layout.leases.needed_change().await? {
        change.apply(&layout.leases.stream).await?;
    }
    if needed_changes(&layout).await?.is_empty() {
        return Ok(());
    }

    // Measuring the free space reserves it for a moment, so programs must take turns.
    let leases = Bucket::new(connection, &names, LEASES);
    let lease = loop {
        match Lease::acquire(&leases, "setup", "setup").await? {
            Some(lease) => break lease,
            None => tokio::time::sleep(RETRY_SETUP_EVERY).await,
        }
    };
    let cases = Bucket::new(connection, &names, CASES);
    let outcome = apply_changes(&layout, &cases).await;
    lease.release().await;
    outcome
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
async fn apply_changes(layout: &Layout, cases: &Bucket) -> Result<()> {
    let leases = &layout.leases.stream;
    let changes = needed_changes(layout).await?;
    let free_bytes = space_for_defaults(layout, &changes).await?;
    for (plan, mut change) in changes {
        if let Change::Create(settings) = &mut change {
            if plan.configured_limit().is_none() {
                settings["max_bytes"] = plan.default_limit.within(free_bytes).into();
            }
            if plan.kind == HOSPITAL {
                // A case's id is a sequence of this stream, and cases can outlive the stream.
                let last_id = last_case_id(cases).await?;
                settings["first_seq"] = last_id.map_or(0, |id| id + 1).into();
            }
            if plan.kind != CHECKPOINTS {
                erase_guard::check(leases).await?;
            }
        }
        match change.apply(&plan.stream).await {
            Err(error) if erase_guard::was_erased(&error) => {
                erase_guard::raise(leases, &plan.stream.name).await?;
                change.apply(&plan.stream).await?;
            }
            applied => applied?,
        }
    }
    erase_guard::clear(leases).await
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
    let free = free_space::measure(&layout.leases, layout::PLENTY + configured).await?;
    Ok(free.saturating_sub(configured))
}
