//! A lane's notes on its events, and its knowledge of calls that the last owner left in flight.
//!
//! Most events have no note, so the lane keeps in memory which have, and reads only those.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use handoff_core::hospital::{Decision, Hold, Note, SHORTEST_DOUBT};
use handoff_core::timing::scaled;
use handoff_core::{Envelope, keys, lock};
use handoff_journal::{CallMarker, Doubt, Error, NoteShard, Result};
use jiff::Timestamp;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::Lane;
use super::retry_reporter::keep_trying;

pub(super) struct Notes<'a> {
    lane: &'a Lane,
    pub store: NoteShard,
    end: CancellationToken,
    /// The sequence that each note is stored under, by the hash of its event's key.
    noted: Mutex<HashMap<u64, u64>>,
    /// Calls that an owner which died may have left in flight.
    doubt: Option<Doubt>,
    /// The hashes of those calls' events, until each is tried again.
    in_doubt: Mutex<HashSet<u64>>,
    /// Set once the store says that this session makes calls.
    marked: OnceCell<()>,
}

/// What the last owner has left.
pub(super) struct Inherited {
    pub holds: Vec<Hold>,
    /// It did not end in good order.
    pub has_died: bool,
}

impl<'a> Notes<'a> {
    pub async fn load(lane: &'a Lane, end: CancellationToken) -> Result<(Self, Inherited)> {
        let shard = &lane.shard;
        let store = NoteShard::new(&shard.journal, &lane.route.name, shard.number, &shard.lease);
        let stored = store.load().await?;
        let mut notes = Self {
            lane,
            store,
            end,
            noted: Mutex::new(stored.notes),
            doubt: stored.marker.and_then(|marker| marker.doubt),
            in_doubt: Mutex::default(),
            marked: OnceCell::new(),
        };
        let has_died = stored.marker.is_some_and(|marker| marker.is_calling);
        if has_died {
            let consumers = shard.journal.consumers();
            let in_flight = match consumers.state(&lane.route.name, shard.number).await? {
                Some(state) => state.in_flight(),
                // The route has been renamed, or its consumer deleted. Any event may have been in flight.
                None => Some(shard.journal.events().usage().await?.last_sequence),
            };
            let earlier = notes.current_doubt().map(|doubt| doubt.through);
            let through = in_flight.max(earlier).unwrap_or(0);
            notes.doubt = Some(Doubt {
                through,
                since: Timestamp::now(),
            });
        }
        Ok((
            notes,
            Inherited {
                holds: stored.holds,
                has_died,
            },
        ))
    }

    /// Whether the target's calls can land late, or be answered from a memory of earlier ones.
    pub fn tracks_calls(&self) -> bool {
        self.lane.route.pipeline.settle().is_some()
    }

    pub fn settle(&self) -> Duration {
        self.lane.route.pipeline.settle().unwrap_or_default()
    }

    fn current_doubt(&self) -> Option<Doubt> {
        let lasts = self.settle().max(scaled(SHORTEST_DOUBT));
        self.doubt
            .filter(|doubt| Timestamp::now().duration_since(doubt.since).unsigned_abs() < lasts)
    }

    /// If the last owner died with this journal entry in flight: by when its call had begun.
    pub fn was_in_flight(&self, sequence: u64) -> Option<Timestamp> {
        self.doubt.filter(|doubt| sequence <= doubt.through)?;
        self.current_doubt().map(|doubt| doubt.since)
    }

    /// Takes note that the last owner may have been sending the event whose key has this hash.
    pub fn doubt(&self, event: u64) {
        lock(&self.in_doubt).insert(event);
    }

    /// Call it before every attempt. If the last owner may have been sending this event, it gives
    /// the time by which that call had begun.
    pub async fn before_call(&self, envelope: &Envelope) -> Result<Option<Timestamp>> {
        if !self.tracks_calls() {
            return Ok(None);
        }
        self.marked.get_or_try_init(|| self.mark(true)).await?;
        let mut in_doubt = lock(&self.in_doubt);
        let is_in_doubt =
            !in_doubt.is_empty() && in_doubt.remove(&keys::number(&envelope.event_key));
        Ok(self.doubt.filter(|_| is_in_doubt).map(|doubt| doubt.since))
    }

    /// Tells the next owner that every call has ended, and that what they left is stored.
    pub async fn mark_idle(&self) -> Result<()> {
        self.mark(false).await
    }

    pub fn has_called(&self) -> bool {
        self.marked.initialized()
    }

    async fn mark(&self, is_calling: bool) -> Result<()> {
        let doubt = self.current_doubt().filter(|doubt| doubt.through > 0);
        let marker = (is_calling || doubt.is_some()).then_some(CallMarker { is_calling, doubt });
        let write = || async {
            match self.store.set_marker(marker).await {
                // Delivering is how stores get room again, so it must not wait for room.
                Err(Error::Full(_)) => Ok(()),
                written => written,
            }
        };
        keep_trying(self.lane, "notes", &self.end, write).await
    }

    pub async fn get(&self, event_key: &str) -> Result<Note> {
        let Some((event, sequence)) = self.find(event_key) else {
            return Ok(Note::default());
        };
        let note = keep_trying(self.lane, "notes", &self.end, || {
            self.store.note(sequence, event)
        })
        .await?;
        Ok(note.unwrap_or_default())
    }

    fn find(&self, event_key: &str) -> Option<(u64, u64)> {
        let noted = lock(&self.noted);
        if noted.is_empty() {
            return None;
        }
        let event = keys::number(event_key);
        noted.get(&event).map(|sequence| (event, *sequence))
    }

    pub async fn put(&self, sequence: u64, event_key: &str, note: &Note) -> Result<()> {
        let event = keys::number(event_key);
        let sequence = *lock(&self.noted).entry(event).or_insert(sequence);
        keep_trying(self.lane, "notes", &self.end, || {
            self.store.put_note(sequence, event, note)
        })
        .await
    }

    /// For a note that only reports are based on, which delivery must not wait for.
    pub async fn put_if_room(&self, sequence: u64, event_key: &str, note: &Note) -> Result<()> {
        let event = keys::number(event_key);
        let sequence = *lock(&self.noted).entry(event).or_insert(sequence);
        let write = || async {
            match self.store.put_note(sequence, event, note).await {
                Err(Error::Full(_)) => Ok(()),
                written => written,
            }
        };
        keep_trying(self.lane, "notes", &self.end, write).await
    }

    /// What a replay is to do with the event that has this note.
    pub async fn decision(&self, note: &Note) -> Result<Option<Decision>> {
        if let Some(event_key) = &note.collapsed_into
            && self.get(event_key).await?.decision == Some(Decision::Withhold)
        {
            return Ok(Some(Decision::Withhold));
        }
        Ok(note.decision.clone())
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.noted).is_empty()
    }

    /// Removes the notes on events that have left the journal and are not `parked`.
    pub async fn prune(&self, parked: impl FnOnce() -> HashSet<u64>) -> Result<()> {
        let events = self.lane.shard.journal.events();
        let next = events.usage().await?.last_sequence + 1;
        let oldest = events
            .oldest()
            .await?
            .map_or(next, |(sequence, _)| sequence);
        // An event moves from the journal to the hospital, so looking in that order misses none.
        let parked = parked();
        let is_gone =
            |event: &u64, sequence: &mut u64| *sequence < oldest && !parked.contains(event);
        let gone: Vec<(u64, u64)> = lock(&self.noted).extract_if(is_gone).collect();
        for (event, sequence) in gone {
            self.store.remove_note(sequence, event).await?;
        }
        Ok(())
    }
}
