//! From events and rows to envelopes, holding only the values that the source may store.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use handoff_core::config::Payload;
use handoff_core::position::Run;
use handoff_core::{ChangeType, Envelope, Fields, Incomplete, Transaction, keys};
use handoff_salesforce::{ChangeEvent, ChangeKind, FieldSet, RawEvent, Row, Selection};

use crate::source::Context;

pub struct Envelopes {
    context: Arc<Context>,
    excluded: FieldSet,
    listed: Option<FieldSet>,
}

impl Envelopes {
    pub fn new(context: &Arc<Context>) -> Self {
        let listed = match &context.source.payload {
            Payload::Only(fields) => Some(FieldSet::new(fields.iter().map(|field| &**field))),
            Payload::Full | Payload::Ids => None,
        };
        let excluded = FieldSet::excluded_by(&context.source);
        Self {
            context: context.clone(),
            excluded,
            listed,
        }
    }

    /// What a reconcile reads of an object. The stamp gives each state of a row an event key of its own.
    pub fn selection(&self, object: &str) -> Selection {
        let source = &self.context.source;
        let bare = || {
            FieldSet::new(
                source
                    .key
                    .parent_field(object)
                    .into_iter()
                    .chain(["SystemModstamp"]),
            )
        };
        Selection {
            exclude: self.excluded.clone(),
            only: (source.payload == Payload::Ids).then(bare),
        }
    }

    pub fn change_key(&self, event: &ChangeEvent, replay_id: &str, record_id: &str) -> String {
        let sequence = event.sequence.to_string();
        let parts = [
            &self.context.name,
            &event.transaction_key,
            &sequence,
            change_type(event).0.as_str(),
            record_id,
        ];
        keys::digest(
            parts
                .into_iter()
                .chain(event.transaction_key.is_empty().then_some(replay_id)),
        )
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
        let mut envelope = self.blank(
            self.change_key(event, replay_id, &record_id),
            &event.entity,
            change_type,
        );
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
        (envelope.fields, envelope.changed) = (fields, event.changed.clone());
        for name in event
            .diffed
            .iter()
            .filter(|name| !self.excluded.contains(name))
        {
            envelope.incomplete = Some(Incomplete::Diff);
            if !envelope.changed.contains(name) {
                envelope.changed.push(name.clone());
            }
        }
        self.restrict(envelope)
    }

    pub fn undecodable(
        &self,
        event: &RawEvent,
        replay_id: &str,
        entity: &str,
        problem: String,
    ) -> Envelope {
        let Context { name, source, .. } = &*self.context;
        let bytes = BASE64_STANDARD.encode(&event.payload);
        let mut envelope = self.blank(
            keys::digest([name, replay_id, &bytes]),
            entity,
            ChangeType::Event,
        );
        envelope.replay_id = Some(replay_id.to_owned());
        envelope.incomplete = Some(Incomplete::Undecodable);
        envelope.problem = Some(problem);
        envelope.raw =
            (source.payload == Payload::Full && source.exclude.is_empty()).then_some(bytes);
        envelope
    }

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
            fields: row.fields,
            reason: Some(run.reason.name()),
            only: run.only.clone(),
            ..self.blank(key, object, change_type)
        })
    }

    fn blank(&self, key: String, entity: &str, change_type: ChangeType) -> Envelope {
        Envelope::new(
            key,
            &self.context.name,
            &self.context.source.origin.to_string(),
            entity,
            change_type,
        )
    }

    fn restrict(&self, mut envelope: Envelope) -> Envelope {
        envelope
            .fields
            .retain(|name, _| !self.excluded.contains(name));
        envelope
            .changed
            .retain(|name| !self.excluded.contains(name));
        if self.context.source.payload == Payload::Ids {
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

/// The type, and whether only the record is known. A type newer than Handoff is met by reading the record.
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
