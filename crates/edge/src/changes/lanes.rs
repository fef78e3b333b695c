//! Each record's sequence key. Under an aggregate key it is the record's first parent, for good.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use handoff_core::config::Key;
use handoff_core::{Envelope, Fields};
use handoff_salesforce::ids;
use moka::future::Cache;
use serde_json::Value;

use crate::source::{Context, Setback};

const CACHED_LANES: u64 = 20_000;
const CONCURRENT_CALLS: usize = 64;

#[derive(Clone)]
pub struct Lanes {
    context: Arc<Context>,
    cache: Cache<String, String>,
}

/// A record as an event or a row shows it.
pub struct Sighting<'a> {
    pub object: &'a str,
    pub id: &'a str,
    pub fields: &'a Fields,
}

/// The sequence keys of one batch.
pub struct Assigned {
    context: Arc<Context>,
    parents: HashMap<String, String>,
}

/// A record with a parent field, and that field's value if it is known.
struct Child {
    object: String,
    parent: Option<Value>,
}

impl Lanes {
    pub fn new(context: &Arc<Context>) -> Self {
        Self {
            context: context.clone(),
            cache: Cache::new(CACHED_LANES),
        }
    }

    /// Finds the lanes of these records, and stores those that are new.
    pub async fn assign(&self, records: Vec<Sighting<'_>>) -> Result<Assigned, Setback> {
        let Context {
            name,
            source,
            journal,
            ..
        } = &*self.context;
        let (mut parents, mut unplaced) = (HashMap::new(), HashMap::new());
        for Sighting { object, id, fields } in records {
            let Some(field) = source.key.parent_field(object) else {
                continue;
            };
            if let Some(lane) = self.cache.get(id).await {
                parents.insert(id.to_owned(), lane);
            } else {
                let child = || Child {
                    object: object.to_owned(),
                    parent: handoff_core::field(fields, field).cloned(),
                };
                unplaced.entry(id.to_owned()).or_insert_with(child);
            }
        }
        let rule = &source.key.rule();
        let reads =
            stream::iter(unplaced.keys().cloned().collect::<Vec<_>>()).map(|id| async move {
                journal
                    .parents()
                    .get(name, rule, &id)
                    .await
                    .map(|lane| lane.map(|lane| (id, lane)))
            });
        let stored: Vec<_> = reads
            .buffer_unordered(CONCURRENT_CALLS)
            .try_collect()
            .await?;
        let mut found: HashMap<String, String> = stored.into_iter().flatten().collect();
        unplaced.retain(|id, _| !found.contains_key(id));

        self.look_up(&mut unplaced).await?;
        let claims = stream::iter(unplaced).map(|(id, child)| async move {
            let lane = child.parent.and_then(lane_of).unwrap_or_else(|| id.clone());
            journal
                .parents()
                .claim(name, rule, &id, lane)
                .await
                .map(|lane| (id, lane))
        });
        found.extend(
            claims
                .buffer_unordered(CONCURRENT_CALLS)
                .try_collect::<Vec<_>>()
                .await?,
        );
        for (id, lane) in found {
            self.cache.insert(id.clone(), lane.clone()).await;
            parents.insert(id, lane);
        }
        Ok(Assigned {
            context: self.context.clone(),
            parents,
        })
    }

    /// Asks Salesforce for the parents that no event gave. It returns none for a record that is purged or hidden.
    async fn look_up(&self, children: &mut HashMap<String, Child>) -> Result<(), Setback> {
        let mut by_object = BTreeMap::<String, Vec<String>>::new();
        for (id, child) in children.iter().filter(|(_, child)| child.parent.is_none()) {
            by_object
                .entry(child.object.clone())
                .or_default()
                .push(id.clone());
        }
        for (object, ids) in by_object {
            let Some(field) = self.context.source.key.parent_field(&object) else {
                continue;
            };
            for (id, parent) in self.context.org.field_values(&object, field, &ids).await? {
                children
                    .entry(id)
                    .and_modify(|child| child.parent = Some(parent));
            }
        }
        Ok(())
    }
}

/// An id is the parent's own lane. Any other value is hashed, since it may be one that must not be stored.
fn lane_of(parent: Value) -> Option<String> {
    let text = match parent {
        Value::Null => return None,
        Value::String(text) => text,
        other => other.to_string(),
    };
    let is_id = text
        .get(..15)
        .and_then(ids::to_18)
        .is_some_and(|id| id == text);
    Some(if is_id {
        text
    } else {
        handoff_core::keys::digest([text.as_str()])
    })
}

impl Assigned {
    /// An envelope that is not a record change keeps the lane that it has.
    pub fn place(&self, mut envelope: Envelope) -> Envelope {
        if let Some(id) = envelope
            .record_id
            .as_ref()
            .filter(|_| envelope.refetchable().is_some())
        {
            let is_global = self.context.source.key == Key::Global;
            let lane = if is_global {
                &self.context.name
            } else {
                self.parents.get(id).unwrap_or(id)
            };
            envelope.sequence_key.clone_from(lane);
        }
        envelope
    }
}
