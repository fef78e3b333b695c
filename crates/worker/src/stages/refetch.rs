//! Completes an envelope from its record's current state.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use handoff_core::config::Config;
use handoff_core::failure::Failure;
use handoff_core::{ChangeType, Envelope, Fields, Incomplete, lock};
use handoff_salesforce::{Current, Org};

use super::record_reads::{Need, ObjectReads, Recent};
use crate::shard::OwnedShard;

/// Reads records from Salesforce for all of a worker's routes. Its futures are part of every attempt,
/// so their large parts are boxed.
pub(crate) struct Refetcher {
    config: Arc<Config>,
    org: Org,
    recent: Recent,
    /// By source and object, so that a slow object holds up no other.
    objects: Mutex<HashMap<(String, String), Arc<ObjectReads>>>,
}

impl Refetcher {
    pub fn new(config: &Arc<Config>, org: &Org) -> Self {
        Self {
            config: config.clone(),
            org: org.clone(),
            recent: Recent::new(),
            objects: Mutex::default(),
        }
    }

    /// A record's fields as they are now, less those that its source excludes. `None` if it is deleted.
    pub async fn read(
        &self,
        source: &str,
        entity: &str,
        id: &str,
        shard: &OwnedShard,
    ) -> Result<Option<Fields>, Failure> {
        let object = self.object(source, entity)?;
        let state = Box::pin(object.read(id, Need::fresh(), shard)).await?;
        fields_of(&state, entity)
    }

    /// Like [`Self::read`], for an event's record. Routes and a record's backlog can share one read.
    pub async fn current(
        &self,
        envelope: &Envelope,
        need: Need,
        shard: &OwnedShard,
    ) -> Result<Option<Fields>, Failure> {
        let Some(id) = envelope.refetchable() else {
            return Err(Failure::permanent(
                "the event is incomplete, and names no record to read",
            ));
        };
        let object = self.object(&envelope.source, &envelope.entity)?;
        Box::pin(object.follow_schema(envelope)).await?;
        fields_of(
            &*Box::pin(object.read(id, need, shard)).await?,
            &envelope.entity,
        )
    }

    /// Gives an envelope what it lacks, or makes it a DELETE if its record is gone.
    pub async fn complete(
        &self,
        envelope: &mut Envelope,
        why: Incomplete,
        need: Need,
        shard: &OwnedShard,
    ) -> Result<(), Failure> {
        match self.current(envelope, need, shard).await? {
            Some(fields) => fill(envelope, why, fields),
            None => {
                envelope.change_type = ChangeType::Delete;
                envelope.fields.clear();
                envelope.changed.clear();
            }
        }
        envelope.incomplete = None;
        Ok(())
    }

    fn object(&self, source: &str, entity: &str) -> Result<Arc<ObjectReads>, Failure> {
        // Without the source's entry we would not know what it excludes.
        if !self.config.sources.contains_key(source) {
            return Err(Failure::permanent(format!(
                "source {source} is no longer in the configuration"
            )));
        }
        let mut objects = lock(&self.objects);
        let object = objects.entry((source.to_owned(), entity.to_owned()));
        let new = || {
            Arc::new(ObjectReads::new(
                &self.config,
                &self.org,
                &self.recent,
                source,
                entity,
            ))
        };
        Ok(object.or_insert_with(new).clone())
    }
}

fn fields_of(state: &Current, entity: &str) -> Result<Option<Fields>, Failure> {
    match state {
        Current::Found(row) => Ok(Some(row.fields.clone())),
        Current::Deleted => Ok(None),
        Current::Unreadable => Err(Failure::permanent(format!(
            "Salesforce neither returns this {entity} nor says that it is deleted; give the integration user access to it"
        ))),
    }
}

/// Adds current values to an envelope. Those that the event carried stay as they were, because
/// later events bring the later ones, in order.
fn fill(envelope: &mut Envelope, why: Incomplete, mut current: Fields) {
    match why {
        Incomplete::Gap => {
            envelope.change_type = ChangeType::Refresh;
            envelope.changed.clear();
            envelope.fields.clear();
        }
        Incomplete::Diff => {
            current.retain(|name, _| envelope.changed.contains(name));
            // A field that we may no longer read has not been cleared.
            envelope
                .changed
                .retain(|name| current.contains_key(name) || envelope.fields.contains_key(name));
        }
        Incomplete::Oversize | Incomplete::Ids | Incomplete::Undecodable => {}
    }
    current.append(&mut envelope.fields);
    envelope.fields = current.into();
}
