//! A route's `remember`: values kept from the target's answers, for the record's later events and
//! for its children's.

use std::sync::Arc;

use handoff_core::config::{self, Config, ConfigError};
use handoff_core::failure::Failure;
use handoff_core::{ChangeType, Envelope, Fields, field};
use handoff_salesforce::ids;
use serde_json::Value;

use super::memory::RecordMemory;
use super::refetch::Refetcher;
use super::{ANSWER_VARIABLES, NamedPrograms, store_failure};
use crate::shard::OwnedShard;

pub struct Remember {
    settings: config::Remember,
    route: String,
    config: Arc<Config>,
    refetcher: Arc<Refetcher>,
    values: NamedPrograms,
}

impl Remember {
    pub fn compile(
        settings: &config::Remember,
        route: &str,
        config: &Arc<Config>,
        refetcher: &Arc<Refetcher>,
    ) -> Result<Self, ConfigError> {
        Ok(Self {
            settings: settings.clone(),
            route: route.to_owned(),
            config: config.clone(),
            refetcher: refetcher.clone(),
            values: NamedPrograms::compile(&settings.values, &ANSWER_VARIABLES)?,
        })
    }

    /// Takes each value that is not remembered from its seed field. A field that the event lacks is
    /// read from Salesforce, because even a CREATE may be a replay of a record that the target has.
    pub async fn seed(
        &self,
        envelope: &Envelope,
        memory: &mut RecordMemory<'_>,
    ) -> Result<(), Failure> {
        for (name, seed_field) in &self.settings.seed {
            if memory.current.values.contains_key(name) {
                continue;
            }
            let value = self.field(envelope, seed_field, memory).await?;
            if !value.is_null() {
                memory.current.values.insert(name.clone(), value);
            }
        }
        Ok(())
    }

    /// Remembers the record's parent, if this event names it.
    pub fn note_parent(&self, envelope: &Envelope, memory: &mut RecordMemory<'_>) {
        if let Some(parent) = &self.settings.parent
            && let Some(named) = field(&envelope.fields, &parent.field)
        {
            memory.current.parent = record_id(named);
        }
    }

    /// The value of `$parent`. It fails, retryably, while the parent has not been delivered.
    pub async fn parent(
        &self,
        envelope: &Envelope,
        memory: &mut RecordMemory<'_>,
    ) -> Result<Value, Failure> {
        let shard = memory.shard;
        let Some(parent) = &self.settings.parent else {
            // Under an aggregate key, a child's sequence key is its parent's id.
            return match ids::to_18(&envelope.sequence_key)
                .filter(|id| Some(id) != envelope.record_id.as_ref())
            {
                Some(id) => Ok(remembered(shard, &self.route, &id).await?.into()),
                None => Ok(Value::Null),
            };
        };
        self.note_parent(envelope, memory);
        if memory.current.parent.is_none() {
            memory.current.parent = record_id(&self.field(envelope, &parent.field, memory).await?);
        }
        let Some(id) = &memory.current.parent else {
            return Ok(Value::Null);
        };
        let mut values = remembered(shard, &parent.route, id).await?;
        if values.is_empty() {
            values = self.seeds_of_parent(shard, &parent.route, id).await?;
        }
        if values.is_empty() && envelope.change_type != ChangeType::Delete {
            return Err(Failure::retryable(format!(
                "route {} has not delivered the record that {} names",
                parent.route.value, parent.field
            )));
        }
        Ok(values.into())
    }

    /// Takes the values from an answer. One that is null leaves what was remembered.
    pub async fn learn(
        &self,
        answer: &Value,
        event: &Value,
        is_delete: bool,
        memory: &mut RecordMemory<'_>,
    ) -> Result<(), Failure> {
        // These failures need review: were the case skipped or collapsed, the record's next event
        // would create it in the target again.
        let values = self.values.run(answer, &[event, &memory.values()]).await;
        let values = values.map_err(Failure::for_review)?;
        memory
            .current
            .values
            .extend(values.into_iter().filter(|(_, value)| !value.is_null()));
        if memory.current.values.is_empty() && !self.values.is_empty() && !is_delete {
            let failure = Failure::permanent(
                "the target accepted the event, but its answer has none of the values to remember",
            );
            return Err(failure.quoting(&answer.to_string()).for_review());
        }
        Ok(())
    }

    /// A field of the event's record: from the event if that has it, and otherwise from Salesforce.
    async fn field(
        &self,
        envelope: &Envelope,
        name: &str,
        memory: &mut RecordMemory<'_>,
    ) -> Result<Value, Failure> {
        if let Some(value) = field(&envelope.fields, name) {
            return Ok(value.clone());
        }
        if memory.fetched.is_none()
            && envelope.change_type != ChangeType::Delete
            && let Some(id) = envelope.refetchable()
        {
            let read =
                self.refetcher
                    .read(&envelope.source, &envelope.entity, id, &memory.shard.lease);
            memory.fetched = Some(read.await?.unwrap_or_default());
        }
        let value = memory
            .fetched
            .as_ref()
            .and_then(|fields| field(fields, name));
        Ok(value.cloned().unwrap_or_default())
    }

    /// A parent that reached the target before Handoff was set up has nothing remembered, but its
    /// seed fields may be filled.
    async fn seeds_of_parent(
        &self,
        shard: &OwnedShard,
        route: &str,
        id: &str,
    ) -> Result<Fields, Failure> {
        let mut values = Fields::new();
        let Some(route) = self.config.routes.get(route) else {
            return Ok(values);
        };
        let Some(remember) = route
            .remember
            .as_ref()
            .filter(|remember| !remember.seed.is_empty())
        else {
            return Ok(values);
        };
        let Some((source, entity)) = sole_object(&self.config, route) else {
            return Ok(values);
        };
        let fields = self
            .refetcher
            .read(source, &entity, id, &shard.lease)
            .await?
            .unwrap_or_default();
        for (name, seed_field) in &remember.seed {
            if let Some(value) = field(&fields, seed_field).filter(|value| !value.is_null()) {
                values.insert(name.clone(), value.clone());
            }
        }
        Ok(values)
    }
}

/// The source and the object of a route that delivers only one object.
fn sole_object<'a>(config: &Config, route: &'a config::Route) -> Option<(&'a str, String)> {
    let mut carried = Vec::new();
    for name in route.sources() {
        let listed = config
            .sources
            .get(name)
            .map(|source| source.objects())
            .unwrap_or_default();
        let objects = if listed.is_empty() {
            route.entities.clone()
        } else {
            listed
        };
        carried.extend(
            objects
                .into_iter()
                .filter(|object| route.takes(object))
                .map(|object| (name, object)),
        );
    }
    carried.pop().filter(|_| carried.is_empty())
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
