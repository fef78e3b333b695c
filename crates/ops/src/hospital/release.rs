//! Waiting for the events that were parked behind a case, once the case has let go of its key.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use handoff_core::hospital::{Case, State};
use handoff_journal::{Census, Journal, QueueId};
use tokio::time::{Instant, sleep};

use super::obstacle::{POLL_EVERY, reason_to_give_up};
use super::outcome::Report;
use crate::Result;

/// How many of a key's oldest parked events are watched for movement. One is too few, because a
/// skipped event stays where it is.
const EVENTS_WATCHED: usize = 4;
/// Counting a large hospital is work for the server, so the pause after a count is this many times
/// as long as the count was.
const PAUSE_PER_COUNT: u32 = 4;

/// A key that a case has let go of.
pub struct Freed {
    pub queue: QueueId,
    pub route: Arc<str>,
    pub shard: u32,
    pub sequence_key: String,
}

/// A case that is not closed.
struct Occupant {
    id: u64,
    state: State,
    queue: QueueId,
}

/// Waits until each `freed` key has nothing left to release, or is held by a new case.
pub async fn wait(
    journal: &Journal,
    mut freed: Vec<Freed>,
    patience: Duration,
    report: &mut Report,
) -> Result<()> {
    let mut fewest_left = u64::MAX;
    let mut last_oldest = Vec::new();
    let mut moved_at = Instant::now();
    let mut census = Census::default();
    while !freed.is_empty() {
        let began = Instant::now();
        let left =
            count_unreleased(journal, &mut census, &mut freed, &mut report.new_cases).await?;
        let pause = POLL_EVERY.max(began.elapsed() * PAUSE_PER_COUNT);
        let Some(watched) = freed.first() else {
            break;
        };
        // On a busy key, new events may be parked as fast as old ones leave. The count then stays
        // the same, but the oldest events change.
        let oldest = journal
            .hospital()
            .parked_with(
                &watched.route,
                watched.shard,
                &watched.sequence_key,
                EVENTS_WATCHED,
            )
            .await?;
        let oldest: Vec<u64> = oldest.into_iter().map(|(id, _)| id).collect();
        if left < fewest_left || !oldest.starts_with(&last_oldest) {
            fewest_left = left;
            moved_at = Instant::now();
        }
        last_oldest = oldest;
        let is_overdue = moved_at.elapsed() > patience;
        let mut routes = BTreeSet::new();
        routes.extend(freed.iter().map(|key| &*key.route));
        if let Some(reason) = reason_to_give_up(journal, &routes, true, is_overdue).await? {
            report.gave_up = Some(format!(
                "{left} parked events are still to be released: {reason}"
            ));
            break;
        }
        sleep(pause).await;
    }
    Ok(())
}

/// Counts the events that the `freed` keys have yet to release, and drops the keys that have none.
/// A case that now holds one of the keys is added to `new_cases`.
async fn count_unreleased(
    journal: &Journal,
    census: &mut Census<Occupant>,
    freed: &mut Vec<Freed>,
    new_cases: &mut Vec<u64>,
) -> Result<u64> {
    let hospital = journal.hospital();
    let mut counts = hospital.queue_lengths().await?;
    freed.retain(|key| counts.contains_key(&key.queue));
    if freed.is_empty() {
        return Ok(0);
    }
    let occupant = |case: Case| {
        (!case.state.is_closed()).then(|| Occupant {
            id: case.id,
            state: case.state,
            queue: hospital.queue_of(&case),
        })
    };
    hospital.catch_up(census, occupant).await?;
    let queues: HashSet<QueueId> = freed.iter().map(|key| key.queue).collect();
    for case in census.cases().filter(|case| queues.contains(&case.queue)) {
        if case.state == State::Skipped {
            // Its event stays parked, and is not waiting to be released.
            if let Some(count) = counts.get_mut(&case.queue) {
                *count = count.saturating_sub(1);
            }
        } else {
            counts.remove(&case.queue);
            if case.state != State::Pending {
                new_cases.push(case.id);
            }
        }
    }
    let unreleased = |key: &Freed| counts.get(&key.queue).copied().unwrap_or(0);
    freed.retain(|key| unreleased(key) > 0);
    Ok(freed.iter().map(unreleased).sum())
}
