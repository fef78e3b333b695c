//! From events and rows to envelopes, holding only the values that the source may store.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use handoff_core::config::Payload;
use handoff_core::position::Run;
use handoff_core::{ChangeType, Envelope, Fields, Incomplete, Transaction, keys};
use handoff_salesforce::{ChangeEvent, ChangeKind, FieldSet, RawEvent, Row, Selection};

use crate::source::Context;

/// Makes the envelopes of one source's record changes, by its `exclude` and `payload` settings.
pub struct Envelopes {
    context: Arc<Context>,
    excluded: FieldSet,
    /// The only fields that are stored, if `payload` lists them.
    listed: Option<FieldSet>,
}

impl Envelopes {
    pub fn new(context: &Arc<Context>) -> Self {
        let listed = match &context.settings.payload {
            Payload::Only(fields) => Some(FieldSet::new(fields.iter().map(|field| &**field))),
            Payload::Full | Payload::Ids => None,
        };
        let excluded = FieldSet::excluded_by(&context.settings);
        Self {
            context: context.clone(),
            excluded,
            listed,
        }
    }

    /// The fields that a reconcile reads of an object.
    pub fn selection(&self, object: &str) -> Selection {
        let settings = &self.context.settings;
        let mut only = None;
        if settings.payload == Payload::Ids {
            // The stamp gives each state of a row an event key of its own.
            let parent = settings.key.parent_field(object);
            only = Some(FieldSet::new(parent.into_iter().chain(["SystemModstamp"])));
        }
        Selection {
            only,
            ..Selection::for_routes(&self.context.config, &self.context.name, object)
        }
    }

    /// The event key of one record's part in a change event. It leaves the replay id out where it
    /// can, so that the same change has the same key however it is delivered.
    pub fn change_key(&self, event: &ChangeEvent, replay_id: &str, record_id: &str) -> String {
        let sequence = event.sequence.to_string();
        let (change_type, _) = change_type(event);
        let parts = [
            &self.context.name,
            &event.transaction_key,
            &sequence,
            change_type.as_str(),
            record_id,
        ];
        let replay_id = event.transaction_key.is_empty().then_some(replay_id);
        keys::digest(parts.into_iter().chain(replay_id))
    }

    /// One record's part in a change event.
    pub fn change(
        &self,
        event: &ChangeEvent,
        replay_id: &str,
        record_id: String,
        fields: Fields,
    ) -> Envelope {
        let (change_type, is_gap) = change_type(event);
        let key = self.change_key(event, replay_id, &record_id);
        let mut envelope = self.blank(key, &event.entity, change_type);
        envelope.replay_id = Some(replay_id.to_owned());
        envelope.record_id = Some(record_id);
        envelope.commit_timestamp = event.commit_time;
        if !event.transaction_key.is_empty() {
            envelope.correlation_id.clone_from(&event.transaction_key);
        }
        envelope.transaction = Some(Transaction {
            key: event.transaction_key.clone(),
            sequence: event.sequence,
            commit_number: event.commit_number.to_string(),
            user: event.user.clone(),
            origin: event.origin.clone(),
        });
        if is_gap {
            envelope.incomplete = Some(Incomplete::Gap);
            return envelope;
        }
        envelope.fields = fields.into();
        envelope.changed.clone_from(&event.changed);
        // Salesforce sends a diff in place of a long text, so its value has to be read.
        for name in &event.diffed {
            if self.excluded.contains(name) {
                continue;
            }
            envelope.incomplete = Some(Incomplete::Diff);
            if !envelope.changed.contains(name) {
                envelope.changed.push(name.clone());
            }
        }
        self.restrict(envelope)
    }

    /// The envelope of a change event that cannot be decoded.
    pub fn undecodable(
        &self,
        event: &RawEvent,
        replay_id: &str,
        entity: &str,
        problem: String,
    ) -> Envelope {
        let Context { name, settings, .. } = &*self.context;
        let bytes = BASE64_STANDARD.encode(&event.payload);
        let key = keys::digest([name, replay_id, &bytes]);
        let mut envelope = self.blank(key, entity, ChangeType::Event);
        envelope.replay_id = Some(replay_id.to_owned());
        envelope.incomplete = Some(Incomplete::Undecodable);
        envelope.problem = Some(problem);
        // The bytes might hold a value that the source must not store.
        if settings.payload == Payload::Full && settings.exclude.is_empty() {
            envelope.raw = Some(bytes);
        }
        envelope
    }

    /// The envelope of a row that a reconcile or a poll has read.
    pub fn row(&self, run: &Run, object: &str, row: Row) -> Envelope {
        let change_type = if row.deleted {
            ChangeType::Delete
        } else {
            ChangeType::Refresh
        };
        let values = serde_json::to_string(&row.fields).unwrap_or_default();
        let key = keys::digest([
            &self.context.name,
            &run.id,
            &row.id,
            change_type.as_str(),
            &values,
        ]);
        self.restrict(Envelope {
            record_id: Some(row.id),
            commit_timestamp: row.stamp,
            correlation_id: run.id.clone(),
            fields: row.fields.into(),
            reason: Some(run.reason.name()),
            only: run.only.clone(),
            ..self.blank(key, object, change_type)
        })
    }

    /// The envelope of a row that has only the fields that events lack.
    pub fn follow_up(&self, run: &Run, object: &str, row: Row) -> Envelope {
        Envelope {
            changed: row.fields.keys().cloned().collect(),
            change_type: ChangeType::Update,
            ..self.row(run, object, row)
        }
    }

    fn blank(&self, key: String, entity: &str, change_type: ChangeType) -> Envelope {
        let topic = self.context.settings.origin.to_string();
        Envelope::new(key, &self.context.name, &topic, entity, change_type)
    }

    /// Drops the values that the source may not store, and marks the envelope as incomplete if a
    /// worker must read them again.
    fn restrict(&self, mut envelope: Envelope) -> Envelope {
        envelope
            .fields
            .retain(|name, _| !self.excluded.contains(name));
        envelope
            .changed
            .retain(|name| !self.excluded.contains(name));
        if self.context.settings.payload == Payload::Ids {
            envelope.shed_fields(Incomplete::Ids);
        } else if let Some(listed) = &self.listed {
            let present = envelope.fields.len();
            envelope.fields.retain(|name, _| listed.contains(name));
            if envelope.fields.len() < present && envelope.change_type != ChangeType::Delete {
                envelope.incomplete = Some(Incomplete::Ids);
            }
        }
        envelope
    }
}

/// The type of change, and whether it is a gap: an event that names the record but has no values.
/// A type that Handoff does not know is taken for a gap, so the record is read.
fn change_type(event: &ChangeEvent) -> (ChangeType, bool) {
    match event.kind {
        ChangeKind::Create => (ChangeType::Create, false),
        ChangeKind::Update => (ChangeType::Update, false),
        ChangeKind::Delete => (ChangeType::Delete, false),
        ChangeKind::Undelete => (ChangeType::Undelete, false),
        ChangeKind::GapCreate => (ChangeType::Create, true),
        ChangeKind::GapUpdate => (ChangeType::Update, true),
        ChangeKind::GapDelete => (ChangeType::Delete, true),
        ChangeKind::GapUndelete => (ChangeType::Undelete, true),
        ChangeKind::GapOverflow | ChangeKind::Unknown(_) => (ChangeType::Refresh, true),
    }
}
