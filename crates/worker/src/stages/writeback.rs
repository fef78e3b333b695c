//! Writes a delivery's outcome to its record in Salesforce, without setting off a loop.

use std::time::Duration;

use handoff_core::config::{self, Config, ConfigError};
use handoff_core::failure::Failure;
use handoff_core::{ChangeType, Envelope, Fields, field, keys};
use handoff_salesforce::{FieldSet, Org, Update};
use serde_json::Value;

use super::remember::Recall;
use super::{ANSWER_VARIABLES, NamedPrograms};
use crate::batch::Batcher;
use crate::lane::Lane;

const MOST_RECORDS: usize = 200;
const LINGER: Duration = Duration::from_millis(50);
/// Salesforce sets these on every write.
const AUDIT_FIELDS: [&str; 3] = ["LastModifiedDate", "LastModifiedById", "SystemModstamp"];
const OUR_ORIGIN: &str = ";client=handoff";

pub struct Writeback {
    object: Option<String>,
    on_success: NamedPrograms,
    on_failure: NamedPrograms,
    /// What this route's own writes change.
    own: FieldSet,
    /// What any route's writes change.
    anyones: FieldSet,
    writes: Batcher<Update, ()>,
}

impl Writeback {
    pub fn new(
        config: &Config,
        settings: &config::Writeback,
        org: &Org,
    ) -> Result<Self, ConfigError> {
        let org = org.clone();
        let write = move |updates: Vec<Update>| {
            let org = org.clone();
            async move {
                let results = org.update(&updates).await.into_iter();
                // A record that has been deleted since has nowhere to hold the outcome.
                let results = results.map(|result| {
                    result.or_else(|error| {
                        if error.code() == "ENTITY_IS_DELETED" {
                            Ok(())
                        } else {
                            Err(error.into())
                        }
                    })
                });
                results.collect()
            }
        };
        let all = config
            .routes
            .values()
            .filter_map(|route| route.writeback.as_ref())
            .flat_map(config::Writeback::fields);
        Ok(Self {
            object: settings.object.as_ref().map(ToString::to_string),
            on_success: NamedPrograms::compile(&settings.on_success, &ANSWER_VARIABLES)?,
            on_failure: NamedPrograms::compile(&settings.on_failure, &ANSWER_VARIABLES)?,
            own: own_fields(settings),
            anyones: FieldSet::new(all.chain(AUDIT_FIELDS)),
            writes: Batcher::spawn(MOST_RECORDS, LINGER, write),
        })
    }

    /// Whether the event says nothing but what this route has written.
    pub fn is_echo(&self, envelope: &Envelope) -> bool {
        changes_only(envelope, &self.own)
    }

    pub fn reports_failures(&self) -> bool {
        !self.on_failure.is_empty()
    }

    /// What to write after a delivery.
    pub async fn of_success(
        &self,
        envelope: &Envelope,
        answer: &Value,
        event: &Value,
        recall: &mut Recall,
    ) -> Result<Fields, Failure> {
        let mut fields = self
            .on_success
            .run(answer, &[event, &recall.values()])
            .await?;
        // Another route's write, or a trigger's addition to ours, is delivered. If it were also answered with a new
        // value, such as the time, that would be delivered in turn, for ever.
        let is_ours = envelope
            .transaction
            .as_ref()
            .is_some_and(|transaction| transaction.origin.ends_with(OUR_ORIGIN));
        if is_ours || self.is_same_row(envelope, recall) || changes_only(envelope, &self.anyones) {
            fields
                .retain(|name, value| value.is_null() || !recall.memory.written.contains_key(name));
        }
        Ok(fields)
    }

    /// A row that is read again does not say what has changed, and it may be only what was written back.
    fn is_same_row(&self, envelope: &Envelope, recall: &mut Recall) -> bool {
        let theirs = envelope
            .fields
            .iter()
            .filter(|(name, _)| !self.anyones.contains(name));
        let row = (envelope.change_type == ChangeType::Refresh).then(|| {
            let texts: Vec<String> = theirs
                .map(|(name, value)| format!("{name}={value}"))
                .collect();
            keys::digest(texts.iter().map(String::as_str))
        });
        let is_same = row.is_some() && row == recall.memory.refreshed;
        recall.memory.refreshed = row;
        is_same
    }

    pub async fn failed(
        &self,
        lane: &Lane,
        envelope: &Envelope,
        failure: &Value,
        event: &Value,
        recall: &mut Recall,
    ) -> Result<(), Failure> {
        let fields = self
            .on_failure
            .run(failure, &[event, &recall.values()])
            .await?;
        self.write(lane, envelope, fields, recall).await
    }

    pub async fn write(
        &self,
        lane: &Lane,
        envelope: &Envelope,
        mut fields: Fields,
        recall: &mut Recall,
    ) -> Result<(), Failure> {
        let Some(id) = envelope
            .record_id
            .clone()
            .filter(|_| envelope.change_type != ChangeType::Delete)
        else {
            return Ok(());
        };
        let digest = |value: &Value| keys::digest([value.to_string().as_str()]);
        let written = &mut recall.memory.written;
        // Values that have waited in a case may be for a field that the route no longer writes.
        fields.retain(|name, _| self.own.contains(name));
        fields.retain(|name, value| {
            // A CREATE carries every field that is not empty.
            let seen = field(&envelope.fields, name)
                .or((envelope.change_type == ChangeType::Create).then_some(&Value::Null));
            let is_unchanged =
                written.get(name).cloned().or(seen.map(digest)) == Some(digest(value));
            // Until Salesforce has answered, the field may hold either value.
            written.insert(
                name.clone(),
                if is_unchanged {
                    digest(value)
                } else {
                    String::new()
                },
            );
            !is_unchanged
        });
        recall.save(lane).await?;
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
        self.writes
            .submit(Update { object, id, fields }, &lane.lease)
            .await?;
        recall.memory.written.extend(digests);
        recall.save(lane).await
    }
}

/// As [`Writeback::is_echo`], for one who has only the settings.
pub fn is_echo(settings: &config::Writeback, envelope: &Envelope) -> bool {
    changes_only(envelope, &own_fields(settings))
}

fn own_fields(settings: &config::Writeback) -> FieldSet {
    FieldSet::new(settings.fields().chain(AUDIT_FIELDS))
}

fn changes_only(envelope: &Envelope, fields: &FieldSet) -> bool {
    envelope.change_type == ChangeType::Update
        && !envelope.changed.is_empty()
        && envelope.changed.iter().all(|name| fields.contains(name))
}
