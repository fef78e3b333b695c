//! Each record's sequence key. Events with the same one are delivered in order.
//!
//! Under an aggregate key, a record's sequence key is the first parent that it was seen with. That is
//! stored and never changes, so moving a record to another parent cannot reorder its events.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use handoff_core::config::Key;
use handoff_core::{Envelope, Fields, keys};
use handoff_salesforce::{Row, ids};
use moka::future::Cache;
use serde_json::Value;

use super::context::OrgContext;
use crate::error::SourceError;

const CACHED_KEYS: u64 = 20_000;
const CONCURRENT_CALLS: usize = 64;

/// Finds sequence keys for one source. Clones share a cache.
#[derive(Clone)]
pub struct SequenceKeys {
    context: Arc<OrgContext>,
    cache: Cache<String, String>,
}

/// A record as an event or a row shows it.
pub struct RecordRef<'a> {
    pub object: &'a str,
    pub id: &'a str,
    pub fields: &'a Fields,
}

/// The sequence keys of one turn's records.
pub struct BatchKeys {
    context: Arc<OrgContext>,
    /// By record id, for the records that have a parent field.
    by_parent: HashMap<String, String>,
}

/// A record with a parent field, and that field's value if it is known.
struct Child {
    object: String,
    parent: Option<Value>,
}

impl SequenceKeys {
    pub fn new(context: &Arc<OrgContext>) -> Self {
        Self {
            context: context.clone(),
            cache: Cache::new(CACHED_KEYS),
        }
    }

    pub async fn for_rows(&self, object: &str, rows: &[Row]) -> Result<BatchKeys, SourceError> {
        let records = rows.iter().map(|row| RecordRef {
            object,
            id: &row.id,
            fields: &row.fields,
        });
        self.for_records(records.collect()).await
    }

    /// Finds the keys of these records in the cache, or else in NATS, and stores those that are new.
    pub async fn for_records(&self, records: Vec<RecordRef<'_>>) -> Result<BatchKeys, SourceError> {
        let mut by_parent = HashMap::new();
        let mut children = HashMap::new();
        for RecordRef { object, id, fields } in records {
            let Some(field) = self.context.settings.key.parent_field(object) else {
                continue;
            };
            if let Some(key) = self.cache.get(id).await {
                by_parent.insert(id.to_owned(), key);
                continue;
            }
            children.entry(id.to_owned()).or_insert_with(|| Child {
                object: object.to_owned(),
                parent: handoff_core::field(fields, field).cloned(),
            });
        }
        let stored = self.read_stored(children.keys().cloned().collect()).await?;
        children.retain(|id, _| !stored.contains_key(id));
        self.look_up_parents(&mut children).await?;
        let new = self.store(children).await?;
        for (id, key) in stored.into_iter().chain(new) {
            self.cache.insert(id.clone(), key.clone()).await;
            by_parent.insert(id, key);
        }
        Ok(BatchKeys {
            context: self.context.clone(),
            by_parent,
        })
    }

    async fn read_stored(&self, ids: Vec<String>) -> Result<HashMap<String, String>, SourceError> {
        let context = &*self.context;
        let rule = &context.settings.key.rule();
        let reads = stream::iter(ids).map(|id| async move {
            let key = context
                .journal
                .parents()
                .get(&context.name, rule, &id)
                .await?;
            Ok::<_, SourceError>(key.map(|key| (id, key)))
        });
        let found: Vec<_> = reads
            .buffer_unordered(CONCURRENT_CALLS)
            .try_collect()
            .await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Asks Salesforce for the parents that no event gave. It has none for a purged or hidden record.
    async fn look_up_parents(
        &self,
        children: &mut HashMap<String, Child>,
    ) -> Result<(), SourceError> {
        let mut by_object = BTreeMap::<String, Vec<String>>::new();
        for (id, child) in children.iter() {
            if child.parent.is_none() {
                let ids = by_object.entry(child.object.clone()).or_default();
                ids.push(id.clone());
            }
        }
        for (object, ids) in by_object {
            let Some(field) = self.context.settings.key.parent_field(&object) else {
                continue;
            };
            for (id, parent) in self.context.org.field_values(&object, field, &ids).await? {
                if let Some(child) = children.get_mut(&id) {
                    child.parent = Some(parent);
                }
            }
        }
        Ok(())
    }

    /// Stores each record's key, and gives the one that counts: the first that was stored for it. A
    /// record without a parent is its own key.
    async fn store(
        &self,
        children: HashMap<String, Child>,
    ) -> Result<HashMap<String, String>, SourceError> {
        let context = &*self.context;
        let rule = &context.settings.key.rule();
        let claims = stream::iter(children).map(|(id, child)| async move {
            let wanted = child
                .parent
                .and_then(key_of_parent)
                .unwrap_or_else(|| id.clone());
            let key = context
                .journal
                .parents()
                .claim(&context.name, rule, &id, wanted)
                .await?;
            Ok((id, key))
        });
        claims
            .buffer_unordered(CONCURRENT_CALLS)
            .try_collect()
            .await
    }
}

/// A record id is used as it is, so that children share their parent's own key. Any other value is
/// hashed, since it may be one that must not be stored.
fn key_of_parent(parent: Value) -> Option<String> {
    let text = match parent {
        Value::Null => return None,
        Value::String(text) => text,
        other => other.to_string(),
    };
    let as_id = text.get(..15).and_then(ids::to_18);
    if as_id.is_some_and(|id| id == text) {
        Some(text)
    } else {
        Some(keys::digest([text.as_str()]))
    }
}

impl BatchKeys {
    /// Sets the sequence key of a record change. Any other envelope keeps the one that it has.
    pub fn apply(&self, mut envelope: Envelope) -> Envelope {
        if envelope.refetchable().is_some()
            && let Some(id) = &envelope.record_id
        {
            let key = if self.context.settings.key == Key::Global {
                &self.context.name
            } else {
                self.by_parent.get(id).unwrap_or(id)
            };
            envelope.sequence_key.clone_from(key);
        }
        envelope
    }
}
