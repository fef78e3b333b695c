//! What each route remembers about each record, from one event to the next.

use std::collections::BTreeMap;
use std::time::Duration;

use handoff_core::hospital::Note;
use handoff_core::{Fields, keys};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Result;
use crate::installation::Installation;
use crate::names::STATE;
use crate::nats::Bucket;
use crate::notes;

const SALESFORCE_ID_LENGTH: usize = 18;

/// What one route remembers about one record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// The values that `remember` kept from the target's answers.
    pub values: Fields,
    /// The record's parent, as last seen. Most events do not name it.
    pub parent: Option<String>,
    /// A digest of the whole record as last delivered, without the fields that writeback changes.
    pub refreshed: Option<String>,
    /// For each field, a digest of what was last written back to it.
    pub written: BTreeMap<String, String>,
    /// For each seeded name, what its field was last known to hold. Anything else is a correction.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub seeds: BTreeMap<String, Seed>,
    /// How often the record has been unlinked, or linked to another record in the target. It is part
    /// of the idempotency key, since the target must not take a create for a repeated update.
    #[serde(default)]
    pub link: u32,
    /// The target has been sent the record's deletion, and nothing since.
    #[serde(default, rename = "deletedInTarget")]
    pub deleted_in_target: bool,
    /// Set while the record is deleted in its source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    /// Set while the last change that the route sent was one that Handoff had made.
    #[serde(default, rename = "lastEcho", skip_serializing_if = "Option::is_none")]
    pub last_echo: Option<LastEcho>,
    /// When a route that drops echoes last began to send a change of the record.
    #[serde(default, rename = "lastSent", skip_serializing_if = "Option::is_none")]
    pub last_sent: Option<Timestamp>,
    /// The record has been erased. Any values that are left go once its deletion is delivered.
    #[serde(default, rename = "erased", skip_serializing_if = "std::ops::Not::not")]
    pub is_erased: bool,
}

/// A change of Handoff's own that a route has delivered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastEcho {
    /// A digest of what was sent, if the route has a transform.
    pub request: Option<String>,
    /// The event's sequence in the journal.
    pub sequence: u64,
    pub sent: Timestamp,
    /// How many such changes in a row have each come after the one before was sent.
    pub rounds: u32,
    /// The same, since the last that brought news.
    pub empty_rounds: u32,
}

/// What is known of a seed field's value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Seed {
    Digest(String),
    /// An operator has set the value, whatever the field holds.
    Overridden,
}

impl Seed {
    /// A target's 7 is the same as a text field's "7" and a number field's 7.0.
    pub fn of(value: &Value) -> Self {
        let json = value.to_string();
        let text = value.as_str().or(json.strip_suffix(".0")).unwrap_or(&json);
        Self::Digest(keys::digest([text]))
    }
}

impl Memory {
    /// Forgets the values, so that the record is created again. Its seed fields then count only once
    /// they have changed.
    pub fn forget(&mut self) {
        for (name, value) in std::mem::take(&mut self.values) {
            self.seeds.entry(name).or_insert_with(|| Seed::of(&value));
        }
        self.link += 1;
        self.last_echo = None;
    }

    /// Whether there is anything that [`Self::erase_values`] would drop.
    pub fn holds_values(&self) -> bool {
        *self != self.without_values()
    }

    /// Drops every value and digest.
    pub fn erase_values(&mut self) {
        if self.holds_values() {
            *self = Self {
                link: self.link + 1,
                ..self.without_values()
            };
        }
    }

    fn without_values(&self) -> Self {
        Self {
            link: self.link,
            deleted_in_target: self.deleted_in_target,
            expires: self.expires,
            last_sent: self.last_sent,
            is_erased: self.is_erased,
            ..Self::default()
        }
    }

    /// Whether the target has had the deletion, and what is needed to send it again has been erased.
    pub fn is_erased_after_deletion(&self) -> bool {
        self.is_erased && self.deleted_in_target && self.values.is_empty()
    }

    /// Sets values for an operator. They hold until a seed field is corrected.
    pub fn set(&mut self, values: &Fields) {
        self.seeds
            .extend(values.keys().map(|name| (name.clone(), Seed::Overridden)));
        self.values.extend(values.clone());
        self.link += 1;
    }
}

/// A [`Memory`] for each route and record, kept until it expires or the route is removed.
pub struct MemoryStore {
    state: Bucket,
}

#[derive(Serialize, Deserialize)]
struct ReadField {
    name: String,
}

impl MemoryStore {
    pub(crate) fn new(installation: &Installation) -> Self {
        Self {
            state: installation.bucket(STATE),
        }
    }

    /// Empty if nothing is remembered.
    pub async fn get(&self, route: &str, record: &str) -> Result<Memory> {
        let memory = self.state.get(&key(route, record)).await?;
        Ok(memory.unwrap_or_default())
    }

    /// Stores what `change` makes of the record's memory, and returns that. It is called again if
    /// somebody else writes first.
    pub async fn change(
        &self,
        route: &str,
        record: &str,
        change: impl Fn(Memory) -> Memory,
    ) -> Result<Memory> {
        let time_left = |memory: &Memory| {
            let left = memory.expires?.duration_since(Timestamp::now());
            Some(Duration::try_from(left).unwrap_or_default())
        };
        let changed = |stored: Option<&Memory>| Some(change(stored.cloned().unwrap_or_default()));
        let key = key(route, record);
        Ok(self
            .state
            .update_with_ttl(&key, time_left, changed)
            .await?
            .value
            .unwrap_or_default())
    }

    /// The names that a route's records are stored under, in order. [`Self::get_stored`] takes them.
    pub async fn stored_names(&self, route: &str) -> Result<Vec<String>> {
        // The lanes' notes have longer keys, which this does not match.
        let keys = self.state.keys(&format!("memory.{route}.*")).await?;
        Ok(keys
            .iter()
            .filter_map(|key| Some(key.rsplit_once('.')?.1.to_owned()))
            .collect())
    }

    pub async fn get_stored(&self, route: &str, name: &str) -> Result<Option<Memory>> {
        self.state.get(&format!("memory.{route}.{name}")).await
    }

    /// Records that a route's `when` gets this field from the record, since events lack it.
    pub async fn note_read_for_filter(&self, route: &str, field: &str) -> Result<()> {
        let key = format!("memory.{route}.when.{}", keys::digest([field]));
        let note = |stored: Option<&ReadField>| {
            stored.is_none().then(|| ReadField {
                name: field.to_owned(),
            })
        };
        match self.state.update(&key, note).await {
            // Delivering is how stores get room again, so it must not wait for room.
            Err(crate::Error::Full(_)) => Ok(()),
            stored => stored.map(drop),
        }
    }

    /// Every field that has been [noted](Self::note_read_for_filter) for a route.
    pub async fn read_for_filter(&self, route: &str) -> Result<Vec<String>> {
        let fields: Vec<ReadField> = self.state.list(&format!("memory.{route}.when.*")).await?;
        Ok(fields.into_iter().map(|field| field.name).collect())
    }

    /// A lane's note on the event at a sequence of the journal.
    pub async fn note_on(
        &self,
        route: &str,
        shard: u32,
        sequence: u64,
        event_key: &str,
    ) -> Result<Option<Note>> {
        let key = notes::note_key(
            &notes::prefix(route, shard),
            sequence,
            keys::number(event_key),
        );
        self.state.get(&key).await
    }

    /// Forgets all of a route's records, and its lanes' notes.
    pub(crate) async fn erase(&self, route: &str) -> Result<()> {
        self.state.remove(&format!("memory.{route}.>")).await
    }
}

/// A Salesforce id stays readable. Any other name is hashed, as it may not be fit for a subject.
fn key(route: &str, record: &str) -> String {
    let is_short = (1..=SALESFORCE_ID_LENGTH).contains(&record.len());
    let is_alphanumeric = record.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let token = if is_short && is_alphanumeric {
        record.to_owned()
    } else {
        keys::digest([record])
    };
    format!("memory.{route}.{token}")
}
