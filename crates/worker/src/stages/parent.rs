//! `$parent`: what is remembered for the record that an event's record belongs to.

use std::sync::Arc;
use std::time::Duration;

use handoff_core::config::{self, Config};
use handoff_core::failure::Failure;
use handoff_core::timing::scaled;
use handoff_core::{ChangeType, Envelope, Fields, field, keys};
use handoff_journal::MissingParent;
use handoff_salesforce::ids;
use jiff::Timestamp;
use moka::future::Cache;
use serde_json::Value;

use super::memory::RecordMemory;
use super::records::Records;
use super::seeds::{Owner, Seeds};
use super::store_failure;
use crate::shard::OwnedShard;

/// A parent that comes from another source may be journaled this long after its child.
const SOURCES_DIFFER_BY: Duration = Duration::from_secs(3);
const ASK_AGAIN_AFTER: Duration = Duration::from_mins(15);
const MOST_ASKED: u64 = 10_000;

/// A route's `remember.parent`.
pub struct Parent {
    field: String,
    route: String,
    config: Arc<Config>,
    /// The parents that the edge has lately been asked for.
    asked: Cache<String, ()>,
}

/// Where the parent's route gets a record from.
struct Home<'a> {
    source: &'a str,
    object: Option<String>,
}

impl Parent {
    pub fn new(settings: &config::Parent, config: &Arc<Config>) -> Self {
        Self {
            field: settings.field.to_string(),
            route: settings.route.value.to_string(),
            config: config.clone(),
            asked: Cache::builder()
                .max_capacity(MOST_ASKED)
                .time_to_live(scaled(ASK_AGAIN_AFTER))
                .build(),
        }
    }

    /// Remembers the record's parent, if this event names it.
    pub fn note(&self, event: &Envelope, memory: &mut RecordMemory<'_>) {
        if let Some(named) = field(&event.fields, &self.field) {
            memory.current.parent = record_id(named);
        }
    }

    /// It fails, retryably, while the parent has not been delivered. `sequence` is the event's.
    pub async fn values(
        &self,
        records: &Records,
        event: &Envelope,
        sequence: u64,
        memory: &mut RecordMemory<'_>,
    ) -> Result<Value, Failure> {
        self.note(event, memory);
        if memory.current.parent.is_none()
            && field(&event.fields, &self.field).is_none()
            && records.can_read(event)
        {
            let fields = records.of_event(event, memory.fresh_read, memory).await?;
            memory.current.parent =
                fields.and_then(|fields| record_id(field(&fields, &self.field)?));
        }
        let Some(id) = &memory.current.parent else {
            return Ok(Value::Null);
        };
        let shard = memory.shard;
        let values = remembered(shard, &self.route, id).await?;
        if !values.is_empty() {
            return Ok(values.into());
        }
        Box::pin(self.find_missing(records, event, sequence, shard, id)).await
    }

    async fn find_missing(
        &self,
        records: &Records,
        child: &Envelope,
        sequence: u64,
        shard: &OwnedShard,
        id: &str,
    ) -> Result<Value, Failure> {
        let record = shard.journal.routes().get(&self.route).await;
        if let Some(new) = record.map_err(store_failure)?.and_then(|it| it.renaming_to) {
            return Err(Failure::outage(format!(
                "route {} has been renamed; write {new} in remember.parent, and send the workers SIGHUP",
                self.route
            )));
        }
        let home = self.home(records, id).await?;
        if let Some(home) = &home {
            let values = self.seeds(records, home, shard, id).await?;
            if !values.is_empty() {
                return Ok(values.into());
            }
        }
        if child.change_type == ChangeType::Delete {
            return Ok(Fields::new().into());
        }
        if let Some(home) = home
            && !self.asked.contains_key(id)
            && !self
                .may_be_on_its_way(&home, child, sequence, shard, id)
                .await
                .map_err(store_failure)?
        {
            let parent = MissingParent {
                route: self.route.clone(),
                object: home.object,
                id: id.to_owned(),
            };
            shard
                .journal
                .sources()
                .request_parent(home.source, &parent)
                .await
                .map_err(store_failure)?;
            self.asked.insert(parent.id, ()).await;
        }
        Err(Failure::retryable(format!(
            "route {} has not delivered the record that {} names",
            self.route, self.field
        )))
    }

    async fn home(&self, records: &Records, id: &str) -> Result<Option<Home<'_>>, Failure> {
        let Some(route) = self
            .config
            .routes
            .get(self.route.as_str())
            .filter(|_| ids::to_18(id).is_some())
        else {
            return Ok(None);
        };
        let mut of_any_object = None;
        for source in route.sources() {
            let Some(settings) = self
                .config
                .sources
                .get(source)
                .filter(|source| source.has_records())
            else {
                continue;
            };
            let mut objects = settings.objects();
            if objects.is_empty() {
                objects.clone_from(&route.entities);
            }
            if objects.is_empty() {
                of_any_object = Some(Home {
                    source,
                    object: None,
                });
            }
            for object in objects.into_iter().filter(|object| route.takes(object)) {
                if Box::pin(records.org.describe(&object)).await?.owns(id) {
                    return Ok(Some(Home {
                        source,
                        object: Some(object),
                    }));
                }
            }
        }
        Ok(of_any_object)
    }

    /// A parent that reached the target before Handoff was set up has nothing remembered, but its
    /// seed fields may be filled. Only its own route stores what they say.
    async fn seeds(
        &self,
        records: &Records,
        home: &Home<'_>,
        shard: &OwnedShard,
        id: &str,
    ) -> Result<Fields, Failure> {
        let route = self.config.routes.get(self.route.as_str());
        let seeds = route.map(|route| Seeds::of(&self.route, route));
        let (Some(seeds), Some(object)) = (seeds.filter(|seeds| !seeds.is_empty()), &home.object)
        else {
            return Ok(Fields::new());
        };
        let fields = records
            .refetcher
            .read(home.source, object, id, shard)
            .await?;
        let mut memory = RecordMemory::load(shard, &self.route, Some(id)).await?;
        let owner = Owner {
            object: Some(object),
            id,
            is_corrected: false,
        };
        seeds
            .adopt(records, &owner, &fields.unwrap_or_default(), &mut memory)
            .await?;
        Ok(memory.current.values)
    }

    /// Whether the parent's route may have an event for it already. This looks in the order in which
    /// an event moves. Under an aggregate key it can miss one, which costs only a needless `REFRESH`.
    async fn may_be_on_its_way(
        &self,
        home: &Home<'_>,
        child: &Envelope,
        sequence: u64,
        shard: &OwnedShard,
        id: &str,
    ) -> handoff_journal::Result<bool> {
        let age = Timestamp::now()
            .duration_since(child.received_at)
            .unsigned_abs();
        if home.source != child.source && age < SOURCES_DIFFER_BY {
            return Ok(true);
        }
        let journal = &shard.journal;
        let consumer = journal
            .consumers()
            .state(&self.route, keys::shard(id, journal.shards()))
            .await?;
        let is_past_child =
            consumer.is_some_and(|state| state.backlog() == 0 || state.floor() >= sequence);
        Ok(!is_past_child
            || journal.hospital().holds_key(&self.route, id).await?
            || !journal
                .memory()
                .get(&self.route, id)
                .await?
                .values
                .is_empty())
    }
}

/// `$parent` on a route without `remember.parent`. Under an aggregate key, a child's sequence key is
/// its parent's id.
pub async fn by_sequence_key(
    shard: &OwnedShard,
    route: &str,
    event: &Envelope,
) -> Result<Value, Failure> {
    match ids::to_18(&event.sequence_key).filter(|id| Some(id) != event.record_id.as_ref()) {
        Some(id) => Ok(remembered(shard, route, &id).await?.into()),
        None => Ok(Value::Null),
    }
}

async fn remembered(shard: &OwnedShard, route: &str, record: &str) -> Result<Fields, Failure> {
    let memory = shard.journal.memory().get(route, record).await;
    Ok(memory.map_err(store_failure)?.values)
}

/// A lookup field's value as the key that its record is remembered under.
fn record_id(value: &Value) -> Option<String> {
    let id = value.as_str()?;
    Some(ids::to_18(id).unwrap_or_else(|| id.to_owned()))
}
