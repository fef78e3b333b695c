//! The org's state, behind one lock, so that a change and its event are one step.

mod catalog;
mod change;
mod commit;
mod computed;
mod described;
mod field;
pub(crate) mod id;
mod keys;
mod object;
mod quirks;
mod setup;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use change::{Announcement, Change, HistoryEntry, Operation};
pub(crate) use field::{Field, datetime_text, whole_seconds};
pub use field::{Fields, Kind};
pub(crate) use object::{Column, ColumnSource, Object, Row};
pub use quirks::{Quirks, Trigger};

use crate::events::Bus;
use crate::oauth::Sessions;
use crate::pubsub::Streams;
use crate::rest::Api;
use crate::{Error, Faults, Result};

/// The user who logs in, and who makes every change.
pub(crate) const USER_ID: &str = "005xx0000000001AAA";

/// A handle on the org. Clones share it.
#[derive(Clone)]
pub struct Org {
    state: Arc<Mutex<State>>,
    written: watch::Sender<()>,
}

#[derive(Default)]
pub(crate) struct State {
    pub org_id: String,
    pub instance_url: String,
    pub objects: Vec<Object>,
    pub history: Vec<HistoryEntry>,
    pub commits: i64,
    pub bus: Bus,
    pub sessions: Sessions,
    pub streams: Streams,
    pub api: Api,
    pub faults: Faults,
    pub calls: BTreeMap<Call, u64>,
}

/// The calls that the org counts, refused ones included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    Token,
    Subscribe,
    GetSchema,
    GetTopic,
    Publish,
    Describe,
    EventSchema,
    Retrieve,
    Update,
    Upsert,
    Delete,
    Query,
    QueryAll,
    QueryMore,
    Deleted,
    Limits,
    Resources,
    Tooling,
}

impl Org {
    pub(crate) fn new(instance_url: String) -> Self {
        let mut state = State {
            org_id: "00Dxx0000000001EAA".into(),
            instance_url,
            ..State::default()
        };
        catalog::install(&mut state);
        Self {
            state: Arc::new(Mutex::new(state)),
            written: watch::Sender::new(()),
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the state and wakes whatever waits on it.
    pub(crate) fn write<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        self.written.send_replace(());
        result
    }

    /// Signals after each [`Org::write`].
    pub(crate) fn writes(&self) -> watch::Receiver<()> {
        self.written.subscribe()
    }

    pub(crate) async fn until(&self, condition: impl Fn(&State) -> bool) {
        let mut writes = self.writes();
        while !condition(&self.lock()) && writes.changed().await.is_ok() {}
    }

    pub fn org_id(&self) -> String {
        self.lock().org_id.clone()
    }

    /// How many calls of this kind the org has received.
    pub fn calls(&self, call: Call) -> u64 {
        self.lock().calls.get(&call).copied().unwrap_or(0)
    }

    /// How many changes the history has.
    pub fn changes(&self) -> usize {
        self.lock().history.len()
    }

    /// Every change to a record, in commit order. Seeded rows have no history.
    pub fn history(&self) -> Vec<HistoryEntry> {
        self.lock().history.clone()
    }

    /// The populated fields of a record that is not deleted. Only fields that are stored: no
    /// formulas, `Id`, `IsDeleted` or `SystemModstamp`.
    pub fn record(&self, id: &str) -> Option<Fields> {
        let mut state = self.lock();
        let row = state.object_of(id).ok()?.rows.get(id)?;
        (!row.deleted).then(|| Fields::clone(&row.fields))
    }

    /// Every value that REST gives of the records that are not deleted, by id. Nulls are left out.
    pub fn current(&self, entity: &str) -> Result<BTreeMap<String, Fields>> {
        let mut state = self.lock();
        let object = &*state.object(entity)?;
        let values = |row: &Row| {
            let visible = object.columns.iter().filter(|it| !object.hides(it));
            let values = visible.map(|column| (column.name.clone(), row.get(column)));
            values.filter(|(_, value)| !value.is_null()).collect()
        };
        let live = object.rows.values().filter(|row| !row.deleted);
        Ok(live.map(|row| (row.id.to_string(), values(row))).collect())
    }

    /// [`Org::record`] for a whole object, by id.
    pub fn records(&self, entity: &str) -> Result<BTreeMap<String, Fields>> {
        let mut state = self.lock();
        let live = state
            .object(entity)?
            .rows
            .values()
            .filter(|row| !row.deleted);
        Ok(live
            .map(|row| (row.id.to_string(), Fields::clone(&row.fields)))
            .collect())
    }
}

impl State {
    /// The time by the org's clock.
    pub fn now(&self) -> Timestamp {
        let ahead = SignedDuration::from_secs(self.faults.clock_ahead);
        let now = Timestamp::now();
        now.checked_add(ahead).unwrap_or(now)
    }

    pub fn count(&mut self, call: Call) {
        *self.calls.entry(call).or_default() += 1;
    }

    pub fn object(&mut self, entity: &str) -> Result<&mut Object> {
        let object = self
            .objects
            .iter_mut()
            .find(|object| object.name.eq_ignore_ascii_case(entity));
        object.ok_or_else(|| Error::not_found(entity))
    }

    pub fn object_of(&mut self, id: &str) -> Result<&mut Object> {
        let object = self
            .objects
            .iter_mut()
            .find(|object| id.starts_with(&object.prefix));
        object.ok_or_else(|| id::malformed(id))
    }
}
