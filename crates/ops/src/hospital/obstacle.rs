//! When a command should stop waiting for workers.

use std::collections::BTreeSet;
use std::time::Duration;

use handoff_journal::{Journal, Role};

use crate::Result;

/// How often a command that waits looks again.
pub const POLL_EVERY: Duration = Duration::from_millis(200);

/// Why it is no use waiting for cases of these routes any longer. `None` means go on waiting.
///
/// A command gives up at once if none of its routes can move. Otherwise it gives up only when it
/// `is_overdue`: nothing has moved for as long as the operator was willing to wait. A paused
/// route still carries out skips and discards, so it is an obstacle only if the command `needs_sending`.
pub async fn reason_to_give_up(
    journal: &Journal,
    routes: &BTreeSet<&str>,
    needs_sending: bool,
    is_overdue: bool,
) -> Result<Option<String>> {
    if routes.is_empty() {
        return Ok(None);
    }
    let workers = journal.members().list(Role::Worker).await?;
    if workers.is_empty() {
        let reason = "no worker is running; start `handoff run` or `handoff-worker`";
        return Ok(Some(reason.to_owned()));
    }
    let records = journal.routes().list().await?;

    let mut obstacles = Vec::new();
    for &route in routes {
        let views = Vec::from_iter(workers.iter().filter_map(|worker| worker.routes.get(route)));
        let is_paused = records
            .iter()
            .any(|record| record.name == route && record.paused);
        let breaker = views.iter().find_map(|view| view.breaker.as_ref());
        if views.is_empty() {
            obstacles.push(format!(
                "no worker runs route {route}; enable it in the configuration"
            ));
        } else if needs_sending && is_paused {
            obstacles.push(format!(
                "route {route} is paused; run `handoff route resume {route}`"
            ));
        } else if is_overdue && let Some(cause) = breaker {
            obstacles.push(format!("route {route}'s breaker is open: {cause}"));
        }
    }
    let some_route_can_move = obstacles.len() < routes.len();
    if some_route_can_move && !is_overdue {
        return Ok(None);
    }
    if obstacles.is_empty() {
        obstacles.push("nothing has moved for a while; see `handoff status`".to_owned());
    }
    Ok(Some(obstacles.join("; ")))
}
