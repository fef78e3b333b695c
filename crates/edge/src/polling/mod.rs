//! What every kind of poll shares: the schedule, the watermark, and leaving out unchanged rows.

mod cursor;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use handoff_core::config::{Poll, Schedule, Start};
use handoff_core::position::{Position, SeenRow};
use handoff_core::{Envelope, keys};
use handoff_journal::{BatchRoom, Outgoing};
use jiff::{SignedDuration, Timestamp};

pub use cursor::{PollCursor, RunStart, SeenRows};

use crate::error::SourceError;
use crate::source::{Context, Events};

/// The position carries two hashes for each row of a turn, and must stay small.
pub const ROWS_IN_A_TURN: usize = 900;
/// Timers do not follow the calendar when it is corrected, or when the machine sleeps.
const LOOK_AT_THE_CLOCK_EVERY: Duration = Duration::from_secs(10);
const HASH_CHARS: usize = 20;

/// The part of a polling reader that does not depend on what is polled.
pub struct Poller {
    context: Arc<Context>,
    pub overlap: SignedDuration,
    schedule: Schedule,
    room: BatchRoom,
}

/// A row as a run found it.
pub struct PolledRow {
    identity_hash: String,
    state_hash: String,
    envelope: Envelope,
    /// Whether a later run can find it in this same state. If not, it need not be remembered.
    pub may_return: bool,
}

/// Those of a turn's rows that are to be journaled.
pub struct ChangedRows {
    /// How many rows were dealt with, changed or not. The rest did not fit in the batch.
    pub taken: usize,
    envelopes: Vec<Envelope>,
}

impl PolledRow {
    /// A row is journaled again only if its `state` differs from the last one with its `identity`.
    pub fn new(identity: &[&str], state: &str, envelope: Envelope) -> Self {
        let hash = |parts: &[&str]| keys::digest(parts.iter().copied())[..HASH_CHARS].to_owned();
        Self {
            identity_hash: hash(identity),
            state_hash: hash(&[state]),
            envelope,
            may_return: true,
        }
    }
}

impl Poller {
    /// A source that has not polled before begins at `since`, unless it backfills.
    pub async fn open<T>(
        context: &Arc<Context>,
        poll: &Poll<T>,
        position: &mut Position,
        since: Timestamp,
    ) -> Result<Self, SourceError> {
        if !position.has_cursor::<PollCursor>() {
            context.journal.seen().forget(&context.name, None).await?;
            let backfills = context.settings.start == Start::Backfill;
            let first_watermark = (!backfills).then_some(since);
            position.set_cursor(&PollCursor::new(first_watermark))?;
        }
        let room = context.journal.sources().batch_room().await?;
        Ok(Self {
            context: context.clone(),
            overlap: poll.overlap,
            schedule: poll.schedule.clone(),
            room,
        })
    }

    /// Waits for the next run. However many runs were missed, one is due at once.
    pub async fn wait_until_due(&self, cursor: &PollCursor) {
        let Some(last_run) = cursor.last_run else {
            return;
        };
        let due = self.schedule.after(last_run).unwrap_or(Timestamp::MAX);
        loop {
            let now = Timestamp::now();
            let clock_went_back = now < last_run;
            if now >= due || clock_went_back {
                return;
            }
            let remaining = due.duration_since(now).unsigned_abs();
            tokio::time::sleep(remaining.min(LOOK_AT_THE_CLOCK_EVERY)).await;
        }
    }

    /// Keeps the rows that have changed, as many as one atomic batch holds.
    ///
    /// Their new states go into `seen`, which is stored with them, and reach the state bucket only in
    /// the next turn. So a row is remembered exactly when it is journaled.
    pub async fn keep_changed(
        &self,
        seen: &mut SeenRows,
        rows: Vec<PolledRow>,
    ) -> Result<ChangedRows, SourceError> {
        self.update_bucket(seen).await?;
        let name = &self.context.name;
        let store = self.context.journal.seen();
        let identities = rows.iter().map(|row| row.identity_hash.clone()).collect();
        let remembered = store.recall(name, identities).await?;

        let mut changed = ChangedRows {
            taken: 0,
            envelopes: Vec::new(),
        };
        let mut room = self.room;
        let mut new_states = HashMap::<String, SeenRow>::new();
        let mut renewed = Vec::new();
        for (row, remembered) in rows.into_iter().zip(remembered) {
            // A page may hold the same row twice.
            let last = new_states.get(&row.identity_hash).unwrap_or(&remembered);
            let revision = last.revision;
            if row.state_hash != last.state {
                if !room.admit(&row.envelope) {
                    break;
                }
                changed.envelopes.push(row.envelope);
                let has_entry = revision > 0;
                if row.may_return || has_entry {
                    let state = SeenRow {
                        row: row.identity_hash.clone(),
                        state: row.state_hash,
                        revision,
                    };
                    new_states.insert(row.identity_hash, state);
                }
            } else if revision <= seen.aging {
                // Writing the entry again gives it a new revision, which keeps it from expiring.
                renewed.push(remembered);
            }
            changed.taken += 1;
        }
        renewed.retain(|entry| !new_states.contains_key(&entry.row));
        store.note(name, renewed).await?;
        seen.unwritten = new_states.into_values().collect();
        Ok(changed)
    }

    /// Carries out the writes and removals that earlier turns left in the position.
    async fn update_bucket(&self, seen: &mut SeenRows) -> Result<(), SourceError> {
        let name = &self.context.name;
        let store = self.context.journal.seen();
        let unwritten = std::mem::take(&mut seen.unwritten);
        store.note(name, unwritten).await?;
        store.forget(name, Some(seen.expired)).await?;
        seen.expired = 0;
        Ok(())
    }

    /// Moves the watermark to the start of the run that has just read its last row.
    ///
    /// Remembered rows expire here and not by a timer, because after a long stop the next window
    /// still holds them.
    pub async fn finish_run(
        &self,
        cursor: &mut PollCursor,
        start: RunStart,
    ) -> Result<(), SourceError> {
        let now = Timestamp::now();
        let seen = &mut cursor.seen;
        let aged_for = seen.aging_since.map(|since| now.duration_since(since));
        if aged_for.is_none_or(|age| age >= self.overlap) {
            seen.expired = seen.aging;
            seen.aging = self.context.journal.seen().last_revision().await?;
            seen.aging_since = Some(now);
        }
        cursor.watermark = Some(start.theirs);
        cursor.last_run = Some(start.ours);
        cursor.under_way = None;
        Ok(())
    }
}

impl ChangedRows {
    /// Ends a turn: puts the cursor in the position, and gives the result of `Reader::read`.
    /// `finished` is the start of the run, if this turn finished it.
    pub fn into_events(
        self,
        position: &mut Position,
        cursor: &PollCursor,
        finished: Option<RunStart>,
    ) -> Result<Option<Events>, SourceError> {
        position.set_cursor(cursor)?;
        if let Some(start) = finished {
            position.heard = Some(Timestamp::now());
            position.newest = Some(start.ours);
        } else if self.envelopes.is_empty() {
            // A run that has only met known rows may be about to fail where it failed before, so it
            // must not clear the source's problem yet.
            return Ok(None);
        }
        let events = self.envelopes.into_iter().map(|envelope| Outgoing {
            envelope,
            dedupe: false,
            traceparent: None,
        });
        Ok(Some(Box::new(events)))
    }
}
