//! Data that has been lost.

use handoff_core::loss::{Loss, Remedy};
use handoff_core::text::span;

use super::finding::{Finding, FindingKind};
use super::snapshot::Snapshot;

/// One finding for each source, route or store.
pub fn undismissed(snapshot: &Snapshot) -> Vec<Finding> {
    let groups = snapshot.overview.losses.by_owner();
    groups.flat_map(|group| finding(snapshot, group)).collect()
}

/// It names the first loss that nothing makes up for, or else the first.
fn finding(snapshot: &Snapshot, losses: &[Loss]) -> Option<Finding> {
    let for_good = losses.iter().find(|loss| loss.remedy == Remedy::None);
    let loss = for_good.or(losses.first())?;
    let age = span(snapshot.age(loss.found_at) as i64);
    let mut what = format!("Data loss, found {age} ago: {} lost {loss}.", loss.owner);
    let command = if losses.len() > 1 {
        what += &format!(" That is one of its {} losses.", losses.len());
        "handoff losses list"
    } else {
        "handoff losses dismiss"
    };
    let advice = "Mend the cause, make up for what Handoff cannot, and then dismiss this.";
    Some(Finding::new(FindingKind::DataLost, what, advice).with_command(command))
}
