//! How an edge takes its place among the running programs: it announces itself, and asks for the
//! lease.

use std::time::Duration;

use handoff_core::timing::scaled;
use handoff_journal::{ANNOUNCE_EVERY, Component, Health, Journal, Lease, Member};
use handoff_salesforce::Org;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

const LOOK_FOR_NEWS_EVERY: Duration = Duration::from_millis(500);
const ASK_FOR_LEASE_EVERY: Duration = Duration::from_millis(500);

/// Stands by until no other edge holds the lease, and takes it.
pub async fn wait_for_lease(journal: &Journal, id: &str, health: &Health) -> Lease {
    let reporter = health.reporter(Component::program("edge lease"));
    let mut has_logged = false;
    loop {
        match journal.leases().acquire_edge(id).await {
            Ok(Some(lease)) => return lease,
            Ok(None) => {
                reporter.clear();
                if !has_logged {
                    tracing::info!("another edge holds the lease; standing by");
                    has_logged = true;
                }
            }
            Err(error) => reporter.raise(error),
        }
        sleep(scaled(ASK_FOR_LEASE_EVERY)).await;
    }
}

/// Keeps telling `handoff status` whether this edge is active, and what its problems are.
pub async fn announce(
    journal: &Journal,
    mut member: Member,
    health: &Health,
    org: &Org,
    mut is_active: watch::Receiver<bool>,
) {
    let mut announced: Option<(Member, Instant)> = None;
    loop {
        member.active = *is_active.borrow_and_update();
        member.problems = health.problems();
        let is_current = |(last, at): &(Member, Instant)| {
            *last == member && at.elapsed() < scaled(ANNOUNCE_EVERY)
        };
        if !announced.as_ref().is_some_and(is_current) {
            // Usage changes with every event, so a change in it does not trigger an announcement.
            member.usage = org.usage();
            match journal.members().announce(&member).await {
                Ok(()) => announced = Some((member.clone(), Instant::now())),
                Err(error) => tracing::debug!("could not announce this edge: {error}"),
            }
        }
        drop(timeout(scaled(LOOK_FOR_NEWS_EVERY), is_active.changed()).await);
    }
}
