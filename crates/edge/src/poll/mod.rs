//! What both kinds of poll share: the schedule, the watermark, and leaving out rows that have not changed.

mod api;
pub mod http;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use handoff_core::config::{Poll, Schedule, Start};
use handoff_core::position::{Began, Memory, Polling, Position, Seen};
use handoff_core::{Envelope, keys};
use handoff_journal::{BatchRoom, Outgoing};
use jiff::{SignedDuration, Timestamp};

pub use api::{Api, Expressions};

use crate::source::{Context, Events, Setback};

/// The position carries two hashes for each row of a turn.
pub const ROWS_IN_A_TURN: usize = 900;
/// Timers do not follow the calendar when it is corrected, or when the machine sleeps.
const LOOK_AT_THE_CLOCK_EVERY: Duration = Duration::from_secs(10);

pub struct Poller {
    pub context: Arc<Context>,
    pub overlap: SignedDuration,
    schedule: Schedule,
    room: BatchRoom,
}

/// A row as a run found it.
pub struct Found {
    row: String,
    state: String,
    envelope: Envelope,
    /// Whether a later window can hold it.
    pub may_return: bool,
}

/// The outcome of a turn's rows.
pub struct Sifted {
    /// How many of them fit in the turn, changed or not.
    pub taken: usize,
    changed: Vec<Envelope>,
}

impl Found {
    pub fn new(identity: &[&str], state: &str, envelope: Envelope) -> Self {
        let hash = |parts: &[&str]| keys::digest(parts.iter().copied())[..20].to_owned();
        Self {
            row: hash(identity),
            state: hash(&[state]),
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
    ) -> Result<Self, Setback> {
        if position.poll.is_none() {
            context.journal.seen().forget(&context.name, None).await?;
            position.poll = Some(Polling::new(
                (context.source.start != Start::Backfill).then_some(since),
            ));
        }
        let room = context.journal.sources().batch_room().await?;
        Ok(Self {
            context: context.clone(),
            overlap: poll.overlap,
            schedule: poll.schedule.clone(),
            room,
        })
    }

    /// A run that was missed is made up for once, at once.
    pub async fn due(&self, position: &Position) {
        let Some(last) = position.poll.as_ref().and_then(|polling| polling.last_run) else {
            return;
        };
        let due = self.schedule.after(last).unwrap_or(Timestamp::MAX);
        while let Some(now) = Some(Timestamp::now()).filter(|now| (last..due).contains(now)) {
            tokio::time::sleep(
                due.duration_since(now)
                    .unsigned_abs()
                    .min(LOOK_AT_THE_CLOCK_EVERY),
            )
            .await;
        }
    }

    /// Keeps the rows whose state is news, as many as one atomic batch holds. The position notes their states, and the
    /// bucket gets them from there in the next turn, so a row is remembered exactly when it is journaled.
    pub async fn sift(&self, memory: &mut Memory, found: Vec<Found>) -> Result<Sifted, Setback> {
        let Context { name, journal, .. } = &*self.context;
        journal
            .seen()
            .note(name, std::mem::take(&mut memory.unwritten))
            .await?;
        journal
            .seen()
            .forget(name, Some(std::mem::take(&mut memory.expired)))
            .await?;

        let recalled = journal
            .seen()
            .recall(name, found.iter().map(|found| found.row.clone()).collect())
            .await?;
        let (mut sifted, mut room) = (
            Sifted {
                taken: 0,
                changed: Vec::new(),
            },
            self.room,
        );
        let (mut news, mut refreshed) = (HashMap::<String, Seen>::new(), Vec::new());
        for (
            Found {
                row,
                state,
                envelope,
                may_return,
            },
            known,
        ) in found.into_iter().zip(recalled)
        {
            let Seen(_, last_state, revision) = news.get(&row).unwrap_or(&known).clone();
            if state != last_state {
                if !room.admit(&envelope) {
                    break;
                }
                sifted.changed.push(envelope);
                if may_return || revision > 0 {
                    news.insert(row.clone(), Seen(row, state, revision));
                }
            } else if revision <= memory.aging {
                refreshed.push(known);
            }
            sifted.taken += 1;
        }
        refreshed.retain(|Seen(row, ..)| !news.contains_key(row));
        journal.seen().note(name, refreshed).await?;
        memory.unwritten = news.into_values().collect();
        Ok(sifted)
    }

    /// Moves the watermark. Rows age by runs and not by the clock: after a long stop, the next window still has them.
    pub async fn finish(&self, polling: &mut Polling, began: Began) -> Result<(), Setback> {
        let (memory, now) = (&mut polling.memory, Timestamp::now());
        if memory
            .aging_since
            .is_none_or(|since| now.duration_since(since) >= self.overlap)
        {
            memory.expired = std::mem::replace(
                &mut memory.aging,
                self.context.journal.seen().last_revision().await?,
            );
            memory.aging_since = Some(now);
        }
        (polling.watermark, polling.last_run, polling.under_way) =
            (Some(began.theirs), Some(began.ours), None);
        Ok(())
    }
}

impl Sifted {
    /// A run that has only met known rows so far may be about to fail where it failed before, so it clears no problem.
    pub fn into_turn(
        self,
        position: &mut Position,
        polling: Polling,
        finished: Option<Began>,
    ) -> Option<Events> {
        position.poll = Some(polling);
        if let Some(began) = finished {
            (position.heard, position.newest) = (Some(Timestamp::now()), Some(began.ours));
        }
        let is_healthy = finished.is_some() || !self.changed.is_empty();
        let events = self.changed.into_iter().map(|envelope| Outgoing {
            envelope,
            dedupe: false,
            traceparent: None,
        });
        is_healthy.then(|| Box::new(events) as Events)
    }
}
