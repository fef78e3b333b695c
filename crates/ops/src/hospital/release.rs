//! Waiting for the events that were parked behind a case, once the case has let go of its key.

use std::collections::BTreeSet;
use std::time::Duration;

use handoff_core::hospital::{Case, State};
use handoff_journal::Journal;
use tokio::time::{Instant, sleep};

use super::obstacle::{POLL_EVERY, reason_to_give_up};
use super::outcome::Report;
use crate::Result;

/// How many of a key's oldest parked events are watched for movement. One is too few, because a
/// skipped event stays where it is.
const EVENTS_WATCHED: usize = 4;

/// Waits until the key of each `freed` case has nothing left to release, or is held by a new case.
pub async fn wait(
    journal: &Journal,
    mut freed: Vec<Case>,
    patience: Duration,
    report: &mut Report,
) -> Result<()> {
    let mut fewest_left = u64::MAX;
    let mut last_oldest = Vec::new();
    let mut moved_at = Instant::now();
    loop {
        let left = count_unreleased(journal, &mut freed, &mut report.new_cases).await?;
        let Some(watched) = freed.first() else {
            return Ok(());
        };
        // On a busy key, new events may be parked as fast as old ones leave. The count then stays
        // the same, but the oldest events change.
        let oldest = journal
            .hospital()
            .parked_with(watched, EVENTS_WATCHED)
            .await?;
        let oldest: Vec<u64> = oldest.into_iter().map(|(id, _)| id).collect();
        if left < fewest_left || !oldest.starts_with(&last_oldest) {
            fewest_left = left;
            moved_at = Instant::now();
        }
        last_oldest = oldest;
        let is_overdue = moved_at.elapsed() > patience;
        if let Some(reason) = reason_to_give_up(journal, &freed, is_overdue).await? {
            report.gave_up = Some(format!(
                "{left} parked events are still to be released: {reason}"
            ));
            return Ok(());
        }
        sleep(POLL_EVERY).await;
    }
}

/// Counts the events that the keys of `freed` have yet to release, and drops from `freed` the
/// cases whose keys have none. A case that now holds one of the keys is added to `new_cases`.
async fn count_unreleased(
    journal: &Journal,
    freed: &mut Vec<Case>,
    new_cases: &mut Vec<u64>,
) -> Result<u64> {
    let hospital = journal.hospital();
    // Each key's parked events share one subject.
    let mut counts = hospital.parked_counts().await?;
    freed.retain(|case| counts.contains_key(&hospital.parked_subject(case)));
    if freed.is_empty() {
        return Ok(0);
    }
    let subjects = BTreeSet::from_iter(freed.iter().map(|case| hospital.parked_subject(case)));
    for case in hospital.cases(None).await? {
        let subject = hospital.parked_subject(&case);
        if case.state == State::Skipped {
            // Its event stays parked, and is not waiting to be released.
            if let Some(count) = counts.get_mut(&subject) {
                *count = count.saturating_sub(1);
            }
        } else if case.state.holds_key() && subjects.contains(&subject) {
            counts.remove(&subject);
            if case.state != State::Pending {
                new_cases.push(case.id);
            }
        }
    }
    let unreleased = |case: &Case| {
        let subject = hospital.parked_subject(case);
        counts.get(&subject).copied().unwrap_or(0)
    };
    freed.retain(|case| unreleased(case) > 0);
    Ok(freed.iter().map(unreleased).sum())
}
