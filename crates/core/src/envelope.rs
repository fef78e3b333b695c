//! The envelope: the one form that every event has, whatever its source.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::EventFields;
use crate::position::Reason;

/// Flat REST field names and their values. Absent means leave alone; null means cleared.
pub type Fields = serde_json::Map<String, serde_json::Value>;

/// Looks up a field by name, ignoring case.
pub fn field<'a>(fields: &'a Fields, name: &str) -> Option<&'a serde_json::Value> {
    fields
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name))
        .map(|(_, value)| value)
}

/// One change to one record: what the journal stores, and what filters, transforms and targets see.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    /// The version of the stored format.
    pub v: u32,
    /// Identifies the change. It is the same on every redelivery.
    pub event_key: String,
    pub source: String,
    pub topic: String,
    /// Opaque bytes, in base64.
    pub replay_id: Option<String>,
    pub entity: String,
    pub record_id: Option<String>,
    pub change_type: ChangeType,
    /// Events that share it are delivered in order.
    pub sequence_key: String,
    #[serde(with = "crate::time")]
    pub commit_timestamp: Timestamp,
    #[serde(with = "crate::time")]
    pub received_at: Timestamp,
    pub correlation_id: String,
    pub transaction: Option<Transaction>,
    #[serde(default)]
    pub fields: EventFields,
    /// The names of the fields that an update changed.
    #[serde(default)]
    pub changed: Vec<String>,
    /// Set if the worker must read the record before it delivers the event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incomplete: Option<Incomplete>,
    /// What started the reconcile that read this row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The one route that this row is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only: Option<String>,
    /// Why an undecodable event could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// An undecodable event's bytes, in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw: Option<String>,
    /// The object that holds the whole of an envelope too large for one message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blob: Option<String>,
}

/// What happened to the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum ChangeType {
    Create,
    Update,
    Delete,
    Undelete,
    /// The whole current record.
    Refresh,
    /// Not a record change.
    Event,
}

impl ChangeType {
    /// Whether an event of this type, from this topic, is a change to a Salesforce record. Kafka's
    /// tombstones are the only deletes that are not.
    pub fn is_of_record(self, topic: &str) -> bool {
        self != Self::Event && !topic.starts_with(crate::config::KAFKA_ORIGIN)
    }
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Undelete => "UNDELETE",
            Self::Refresh => "REFRESH",
            Self::Event => "EVENT",
        }
    }
}

/// Why a journaled envelope cannot be delivered as it stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Incomplete {
    /// Only the record is known: it becomes a `REFRESH` or a `DELETE`.
    Gap,
    /// The names in `changed` that `fields` lacks arrived as diffs.
    Diff,
    /// The fields did not fit in a message.
    Oversize,
    /// The configuration keeps some or all values out of NATS.
    Ids,
    Undecodable,
}

/// The Salesforce transaction that made a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transaction {
    pub key: String,
    pub sequence: i32,
    /// A string, because it can exceed what a double holds.
    pub commit_number: String,
    pub user: String,
    pub origin: String,
}

impl Envelope {
    /// An envelope with no record and no fields, committed and received now. Its sequence key is
    /// its event key, so it is ordered with no other event.
    pub fn new(
        event_key: String,
        source: &str,
        topic: &str,
        entity: &str,
        change_type: ChangeType,
    ) -> Self {
        let now = Timestamp::now();
        Self {
            v: crate::FORMAT_VERSION,
            sequence_key: event_key.clone(),
            correlation_id: event_key.clone(),
            event_key,
            source: source.to_owned(),
            topic: topic.to_owned(),
            replay_id: None,
            entity: entity.to_owned(),
            record_id: None,
            change_type,
            commit_timestamp: now,
            received_at: now,
            transaction: None,
            fields: EventFields::default(),
            changed: Vec::new(),
            incomplete: None,
            reason: None,
            only: None,
            problem: None,
            raw: None,
            blob: None,
        }
    }

    /// The id of the Salesforce record that can be read in place of this event, if there is one.
    pub fn refetchable(&self) -> Option<&str> {
        self.record_id
            .as_deref()
            .filter(|_| self.change_type.is_of_record(&self.topic))
    }

    /// If a `salesforce` target made the change: the label that it gave its call.
    pub fn write_label(&self) -> Option<&str> {
        let origin = &self.transaction.as_ref()?.origin;
        let (_, label) = origin.rsplit_once(";client=handoff/")?;
        let is_label = label.len() == 16 && label.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_label.then_some(label)
    }

    /// Whether it is a row of a polled object, which does not say what changed it.
    pub fn is_polled(&self) -> bool {
        self.reason == Some(Reason::Poll.name())
    }

    /// Drops the field values, and marks the event so that they are read at delivery. Returns
    /// false, and changes nothing, if there is no record to read them from.
    pub fn shed_fields(&mut self, why: Incomplete) -> bool {
        if self.refetchable().is_none() {
            return false;
        }
        self.fields.clear();
        if self.change_type != ChangeType::Delete && self.incomplete != Some(Incomplete::Gap) {
            self.incomplete = Some(why);
        }
        true
    }

    /// Turns this into a new event that stands for its record's state at the time of delivery.
    pub fn become_refetch(&mut self, event_key: String) {
        self.event_key = event_key;
        self.change_type = ChangeType::Refresh;
        self.incomplete = Some(Incomplete::Gap);
        self.fields.clear();
        self.changed.clear();
    }
}
