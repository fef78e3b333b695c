//! Values kept from a target's answers, for the record's later events and its children's.

use handoff_core::config::{self, ConfigError};
use handoff_core::failure::Failure;
use handoff_core::{ChangeType, Envelope, Fields, field};
use handoff_journal::Memory;
use handoff_salesforce::{Current, ids};
use serde_json::Value;

use super::{ANSWER_VARIABLES, NamedPrograms};
use crate::batch::while_held;
use crate::lane::Lane;
use crate::pipeline::stored;

pub struct Remember {
    settings: config::Remember,
    values: NamedPrograms,
}

/// One record's memory during one attempt. Without a record it is empty, and is never stored.
#[derive(Default)]
pub struct Recall {
    record: Option<String>,
    pub memory: Memory,
    stored: Memory,
    /// The record in Salesforce, if this attempt has had to read it.
    current: Option<Fields>,
}

impl Recall {
    pub async fn load(lane: &Lane, record: Option<&str>) -> Result<Self, Failure> {
        let Some(record) = record else {
            return Ok(Self::default());
        };
        let memory = lane
            .journal
            .memory()
            .get(&lane.route.name, record)
            .await
            .map_err(stored)?;
        Ok(Self {
            record: Some(record.to_owned()),
            stored: memory.clone(),
            memory,
            current: None,
        })
    }

    pub async fn save(&mut self, lane: &Lane) -> Result<(), Failure> {
        if let Some(record) = self.record.as_ref().filter(|_| self.memory != self.stored) {
            while_held(&lane.lease).await;
            lane.journal
                .memory()
                .put(&lane.route.name, record, &self.memory)
                .await
                .map_err(stored)?;
            self.stored = self.memory.clone();
        }
        Ok(())
    }

    pub fn values(&self) -> Value {
        self.memory.values.clone().into()
    }

    /// A field of the event's record: from the event if it says, and otherwise from Salesforce.
    async fn field(
        &mut self,
        lane: &Lane,
        envelope: &Envelope,
        name: &str,
    ) -> Result<Value, Failure> {
        if let Some(value) = field(&envelope.fields, name) {
            return Ok(value.clone());
        }
        if self.current.is_none()
            && let Some(id) = envelope
                .refetchable()
                .filter(|_| envelope.change_type != ChangeType::Delete)
        {
            self.current = Some(read(lane, &envelope.source, &envelope.entity, id).await?);
        }
        Ok(self
            .current
            .as_ref()
            .and_then(|current| field(current, name))
            .cloned()
            .unwrap_or_default())
    }
}

fn record_named(value: &Value) -> Option<String> {
    value
        .as_str()
        .map(|id| ids::to_18(id).unwrap_or_else(|| id.to_owned()))
}

async fn read(lane: &Lane, source: &str, entity: &str, id: &str) -> Result<Fields, Failure> {
    match lane
        .route
        .refetcher
        .current(source, entity, id, &lane.lease)
        .await?
    {
        Current::Found(row) => Ok(row.fields),
        Current::Deleted => Ok(Fields::new()),
        Current::Unreadable => Err(super::refetch::unreadable(entity)),
    }
}

impl Remember {
    pub fn compile(settings: &config::Remember) -> Result<Self, ConfigError> {
        Ok(Self {
            settings: settings.clone(),
            values: NamedPrograms::compile(&settings.values, &ANSWER_VARIABLES)?,
        })
    }

    /// Takes what is not remembered from the record's own fields. Even a CREATE may be a replay of a record that the
    /// target has long had, so a field that the event lacks is read, not taken to be empty.
    pub async fn seed(
        &self,
        lane: &Lane,
        envelope: &Envelope,
        recall: &mut Recall,
    ) -> Result<(), Failure> {
        for (name, field) in &self.settings.seed {
            if !recall.memory.values.contains_key(name) {
                let value = recall.field(lane, envelope, field).await?;
                recall
                    .memory
                    .values
                    .extend((!value.is_null()).then(|| (name.clone(), value)));
            }
        }
        Ok(())
    }

    pub fn note_parent(&self, envelope: &Envelope, recall: &mut Recall) {
        if let Some(named) = self
            .settings
            .parent
            .as_ref()
            .and_then(|parent| field(&envelope.fields, &parent.field))
        {
            recall.memory.parent = record_named(named);
        }
    }

    pub async fn parent(
        &self,
        lane: &Lane,
        envelope: &Envelope,
        recall: &mut Recall,
    ) -> Result<Value, Failure> {
        let Some(parent) = &self.settings.parent else {
            let Some(id) = ids::to_18(&envelope.sequence_key)
                .filter(|id| Some(id) != envelope.record_id.as_ref())
            else {
                return Ok(Value::Null);
            };
            return Ok(lane
                .journal
                .memory()
                .get(&lane.route.name, &id)
                .await
                .map_err(stored)?
                .values
                .into());
        };
        self.note_parent(envelope, recall);
        if recall.memory.parent.is_none() {
            recall.memory.parent =
                record_named(&recall.field(lane, envelope, &parent.field).await?);
        }
        let Some(id) = &recall.memory.parent else {
            return Ok(Value::Null);
        };
        let mut values = lane
            .journal
            .memory()
            .get(&parent.route, id)
            .await
            .map_err(stored)?
            .values;
        if values.is_empty() {
            values = seeds_of_parent(lane, &parent.route, id).await?;
        }
        if values.is_empty() && envelope.change_type != ChangeType::Delete {
            let route = &parent.route.value;
            return Err(Failure::retryable(format!(
                "route {route} has not delivered the record that {} names",
                parent.field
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
        recall: &mut Recall,
    ) -> Result<(), Failure> {
        // If this case were skipped or collapsed, the record's next event would create it in the target again.
        let for_review = |failure| Failure {
            needs_review: true,
            ..failure
        };
        let values = self
            .values
            .run(answer, &[event, &recall.values()])
            .await
            .map_err(for_review)?;
        recall
            .memory
            .values
            .extend(values.into_iter().filter(|(_, value)| !value.is_null()));
        if recall.memory.values.is_empty() && !self.values.is_empty() && !is_delete {
            let failure = Failure::permanent(
                "the target accepted the event, but its answer has none of the values to remember",
            );
            return Err(for_review(failure.quoting(&answer.to_string())));
        }
        Ok(())
    }
}

/// A parent that reached the target before Handoff did has nothing remembered, but its seed fields may be filled.
async fn seeds_of_parent(lane: &Lane, route: &str, id: &str) -> Result<Fields, Failure> {
    let config = &lane.route.config;
    let Some((route, remember)) = config
        .routes
        .get(route)
        .and_then(|route| Some((route, route.remember.as_ref()?)))
    else {
        return Ok(Fields::new());
    };
    let carried = route.sources().flat_map(|name| {
        let objects = config
            .sources
            .get(name)
            .map(|source| source.objects())
            .unwrap_or_default();
        let objects = if objects.is_empty() {
            route.entities.clone()
        } else {
            objects
        };
        objects
            .into_iter()
            .filter(|object| route.takes(object))
            .map(move |object| (name, object))
    });
    let carried: Vec<(&str, String)> = carried.collect();
    let ([(source, entity)], false) = (&carried[..], remember.seed.is_empty()) else {
        return Ok(Fields::new());
    };
    let current = read(lane, source, entity, id).await?;
    let seeds = remember
        .seed
        .iter()
        .filter_map(|(name, seed)| Some((name.clone(), field(&current, seed)?.clone())));
    Ok(seeds.filter(|(_, value)| !value.is_null()).collect())
}
