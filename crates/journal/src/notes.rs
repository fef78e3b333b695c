//! What a lane keeps besides its parked events: notes on events, holds on keys, and a marker that
//! tells the next owner whether calls may have been left in flight.

use std::collections::HashMap;
use std::time::Duration;

use handoff_core::hospital::{Hold, Note};
use handoff_core::keys;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::names::STATE;
use crate::nats::Bucket;
use crate::{Journal, Lease, Result};

/// Allows for a server's clock that is ahead of the worker's.
const HOLD_KEPT_LONGER: Duration = Duration::from_secs(60);

/// One route's notes in one shard, for that shard's owner.
#[derive(Clone)]
pub struct NoteShard {
    state: Bucket,
    /// With the rest of what the route remembers, so that it is removed with the route.
    prefix: String,
    lease: Lease,
}

/// Says that an owner has begun to call its target.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallMarker {
    /// False once it has ended in good order.
    pub is_calling: bool,
    pub doubt: Option<Doubt>,
}

/// The calls that an owner which died may have left in flight.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Doubt {
    /// They are for unacknowledged events, up to this journal sequence.
    pub through: u64,
    /// They had all begun by this time.
    pub since: Timestamp,
}

/// What a new owner finds.
#[derive(Default)]
pub struct StoredNotes {
    /// The sequence that each note is stored under, by the hash of its event's key.
    pub notes: HashMap<u64, u64>,
    pub holds: Vec<Hold>,
    pub marker: Option<CallMarker>,
}

impl NoteShard {
    pub fn new(journal: &Journal, route: &str, shard: u32, lease: &Lease) -> Self {
        Self {
            state: journal.0.installation.bucket(STATE),
            prefix: prefix(route, shard),
            lease: lease.clone(),
        }
    }

    /// Reads the holds and the marker, and finds out which events have notes.
    pub async fn load(&self) -> Result<StoredNotes> {
        let mut stored = StoredNotes::default();
        let mut has_holds = false;
        for key in self.state.keys(&self.key(">")).await? {
            let parts: Vec<&str> = key.split('.').skip(4).collect();
            match parts[..] {
                ["note", sequence, event] => {
                    stored
                        .notes
                        .extend(event.parse::<u64>().ok().zip(sequence.parse::<u64>().ok()));
                }
                ["hold", _] => has_holds = true,
                ["calls"] => stored.marker = self.state.get(&key).await?,
                _ => {}
            }
        }
        if has_holds {
            stored.holds = self.state.list(&self.key("hold.*")).await?;
        }
        Ok(stored)
    }

    pub async fn note(&self, sequence: u64, event: u64) -> Result<Option<Note>> {
        self.state.get(&self.note_key(sequence, event)).await
    }

    pub async fn put_note(&self, sequence: u64, event: u64, note: &Note) -> Result<()> {
        self.lease.check()?;
        self.state.put(&self.note_key(sequence, event), note).await
    }

    pub async fn remove_note(&self, sequence: u64, event: u64) -> Result<()> {
        self.lease.check()?;
        self.state.delete(&self.note_key(sequence, event)).await
    }

    /// The hold expires by itself.
    pub async fn put_hold(&self, hold: &Hold) -> Result<()> {
        self.lease.check()?;
        let key = self.key(&format!(
            "hold.{}",
            keys::digest([hold.sequence_key.as_str()])
        ));
        let left =
            Duration::try_from(hold.until.duration_since(Timestamp::now())).unwrap_or_default();
        self.state
            .put_expiring(&key, hold, left + HOLD_KEPT_LONGER)
            .await
    }

    pub async fn set_marker(&self, marker: Option<CallMarker>) -> Result<()> {
        self.lease.check()?;
        let key = self.key("calls");
        match marker {
            Some(marker) => self.state.put(&key, &marker).await,
            None => self.state.clear(&key).await,
        }
    }

    fn note_key(&self, sequence: u64, event: u64) -> String {
        note_key(&self.prefix, sequence, event)
    }

    fn key(&self, rest: &str) -> String {
        format!("{}.{rest}", self.prefix)
    }
}

pub(crate) fn prefix(route: &str, shard: u32) -> String {
    format!("memory.{route}.lane.{shard}")
}

pub(crate) fn note_key(prefix: &str, sequence: u64, event: u64) -> String {
    format!("{prefix}.note.{sequence}.{event}")
}

/// The hash of the event's key, if this key of the state bucket is a note's.
pub(crate) fn event_in_key(key: &str) -> Option<u64> {
    match Vec::from_iter(key.split('.'))[..] {
        ["memory", _, "lane", _, "note", _, event] => event.parse().ok(),
        _ => None,
    }
}
