//! Writes a delivery's outcome to its record in Salesforce, without setting off a loop.

use std::time::Duration;

use handoff_core::config::{self, Config, ConfigError};
use handoff_core::failure::Failure;
use handoff_core::{ChangeType, Envelope, Fields, field, keys};
use handoff_journal::Memory;
use handoff_salesforce::{FieldSet, MOST_RECORDS, Operation, Org, SaveRules, Write};
use serde_json::Value;

use super::memory::RecordMemory;
use super::seeds::Seeds;
use super::{ANSWER_VARIABLES, NamedPrograms};
use crate::batch::{BatchLimits, Batcher};

const BATCH: BatchLimits = BatchLimits {
    size: MOST_RECORDS,
    linger: Duration::from_millis(50),
    more_lingers: 0,
    calls: 1,
};
/// Salesforce sets these on every write.
pub const AUDIT_FIELDS: [&str; 3] = ["LastModifiedDate", "LastModifiedById", "SystemModstamp"];
/// How the origin of a change ends if a writeback made it.
const OUR_ORIGIN: &str = ";client=handoff";

pub struct Writeback {
    object: Option<String>,
    on_success: NamedPrograms,
    on_failure: NamedPrograms,
    /// The fields that this route's writes change.
    own_fields: FieldSet,
    /// The fields that any route's writes change.
    all_fields: FieldSet,
    seeds: Seeds,
    writes: Batcher<Write, Result<(), Failure>>,
}

impl Writeback {
    pub fn new(
        config: &Config,
        settings: &config::Writeback,
        seeds: &Seeds,
        org: &Org,
    ) -> Result<Self, ConfigError> {
        let org = org.clone();
        let rules = SaveRules {
            assignment_rules: settings.assignment_rules,
            duplicate_alerts: settings.duplicate_alerts,
        };
        let writebacks = config
            .routes
            .values()
            .filter_map(|route| route.writeback.as_ref());
        Ok(Self {
            object: settings.object.as_ref().map(ToString::to_string),
            on_success: NamedPrograms::compile(&settings.on_success, &ANSWER_VARIABLES)?,
            on_failure: NamedPrograms::compile(&settings.on_failure, &ANSWER_VARIABLES)?,
            own_fields: own_fields(settings),
            all_fields: FieldSet::new(
                writebacks
                    .flat_map(config::Writeback::fields)
                    .chain(AUDIT_FIELDS),
            ),
            seeds: seeds.clone(),
            writes: Batcher::spawn(BATCH, move |updates| update(org.clone(), updates, rules)),
        })
    }

    /// Whether the event says nothing but what this route has written.
    pub fn is_echo(&self, envelope: &Envelope) -> bool {
        changes_only(envelope, &self.own_fields) && !self.seeds.are_corrected_by(envelope)
    }

    pub fn reports_failures(&self) -> bool {
        !self.on_failure.is_empty()
    }

    /// What to write after a delivery.
    pub async fn success_fields(
        &self,
        envelope: &Envelope,
        answer: &Value,
        event: &Value,
        memory: &mut RecordMemory<'_>,
    ) -> Result<Fields, Failure> {
        let mut fields = self
            .on_success
            .run(answer, &[event, &memory.values()])
            .await?;
        // Another route's write, or a trigger's addition to ours, is delivered. Answering it with a
        // new value, such as the time, would cause another such event, and so on for ever.
        if is_ours(envelope)
            || self.repeats_last_refresh(envelope, memory)
            || changes_only(envelope, &self.all_fields)
        {
            fields.retain(|name, value| {
                value.is_null() || !memory.current.written.contains_key(name)
            });
        }
        Ok(fields)
    }

    /// What to write after a failure.
    pub async fn failure_fields(
        &self,
        failure: &Value,
        event: &Value,
        memory: &RecordMemory<'_>,
    ) -> Result<Fields, Failure> {
        self.on_failure
            .run(failure, &[event, &memory.values()])
            .await
    }

    /// Whether this REFRESH differs from the last only in what writeback changes. A REFRESH does not
    /// say what has changed, so a digest of the rest of the row is remembered.
    fn repeats_last_refresh(&self, envelope: &Envelope, memory: &mut RecordMemory<'_>) -> bool {
        let digest = (envelope.change_type == ChangeType::Refresh).then(|| {
            let others = envelope
                .fields
                .iter()
                .filter(|(name, _)| !self.all_fields.contains(name));
            let texts: Vec<String> = others
                .map(|(name, value)| format!("{name}={value}"))
                .collect();
            keys::digest(texts.iter().map(String::as_str))
        });
        let repeats = digest.is_some() && digest == memory.current.refreshed;
        memory.current.refreshed = digest;
        repeats
    }

    /// Writes those of `fields` that the record does not hold already.
    pub async fn write(
        &self,
        envelope: &Envelope,
        mut fields: Fields,
        memory: &mut RecordMemory<'_>,
    ) -> Result<(), Failure> {
        let Some(id) = envelope
            .record_id
            .clone()
            .filter(|_| envelope.change_type != ChangeType::Delete)
        else {
            return Ok(());
        };
        // Values that have waited in a case may be for a field that the route no longer writes.
        fields.retain(|name, _| self.own_fields.contains(name));
        let written = &mut memory.current.written;
        fields.retain(|name, value| {
            let held = written
                .get(name)
                .cloned()
                .or_else(|| value_in(envelope, name).map(digest));
            let is_unchanged = held == Some(digest(value));
            // Until Salesforce has answered, a changed field may hold either value.
            let known = if is_unchanged {
                digest(value)
            } else {
                String::new()
            };
            written.insert(name.clone(), known);
            !is_unchanged
        });
        memory.save().await?;
        if fields.is_empty() {
            return Ok(());
        }
        let digests: Vec<_> = fields
            .iter()
            .map(|(name, value)| (name.clone(), digest(value)))
            .collect();
        let object = self
            .object
            .clone()
            .unwrap_or_else(|| envelope.entity.clone());
        let update = Write {
            object,
            operation: Operation::Update,
            key: id,
            fields: fields.clone(),
        };
        self.writes.submit(update, &memory.shard.lease).await??;
        self.seeds.note_written(&fields, &mut memory.current);
        memory.current.written.extend(digests);
        memory.save().await
    }
}

async fn update(org: Org, updates: Vec<Write>, rules: SaveRules) -> Vec<Result<(), Failure>> {
    let results = org.write(&updates, rules, None).await.into_iter();
    let results = results.map(|result| match result {
        // A record that has been deleted since has nowhere to hold the outcome.
        Err(error) if error.code() == "ENTITY_IS_DELETED" => Ok(()),
        result => result.map(drop).map_err(Failure::from),
    });
    results.collect()
}

/// A field's value, if the event shows it. A CREATE carries every field that is not empty.
fn value_in<'a>(envelope: &'a Envelope, name: &str) -> Option<&'a Value> {
    let is_create = envelope.change_type == ChangeType::Create;
    field(&envelope.fields, name).or(is_create.then_some(&Value::Null))
}

fn digest(value: &Value) -> String {
    keys::digest([value.to_string().as_str()])
}

/// Whether a writeback made the change.
pub fn is_ours(envelope: &Envelope) -> bool {
    let transaction = envelope.transaction.as_ref();
    transaction.is_some_and(|transaction| transaction.origin.ends_with(OUR_ORIGIN))
}

/// Whether this is the value that Handoff last wrote to the field.
pub fn has_written(memory: &Memory, field: &str, value: &Value) -> bool {
    let mut written = memory.written.iter();
    written.any(|(name, known)| name.eq_ignore_ascii_case(field) && *known == digest(value))
}

/// As [`Writeback::is_echo`], for a caller that has only the settings.
pub fn is_echo(route: &config::Route, envelope: &Envelope) -> bool {
    let writeback = route.writeback.as_ref();
    writeback.is_some_and(|settings| changes_only(envelope, &own_fields(settings)))
        && !Seeds::of("", route).are_corrected_by(envelope)
}

fn own_fields(settings: &config::Writeback) -> FieldSet {
    FieldSet::new(settings.fields().chain(AUDIT_FIELDS))
}

fn changes_only(envelope: &Envelope, fields: &FieldSet) -> bool {
    envelope.change_type == ChangeType::Update
        && !envelope.changed.is_empty()
        && envelope.changed.iter().all(|name| fields.contains(name))
}
