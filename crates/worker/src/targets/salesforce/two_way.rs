//! What the target does when some route may take its changes back to where they came from. See
//! [`echoes`] for that route's part.

use handoff_core::config::Echoes;
use handoff_core::keys;
use handoff_journal::{Journal, OwnWrites};
use handoff_salesforce::{Error, Operation, Org, Saved, Write, ids};
use moka::future::Cache;
use serde_json::json;

use super::super::contract::Context;
use crate::stages::echoes;

const REMEMBERED_WRITES: u64 = 20_000;

pub(super) struct TwoWay {
    org: Org,
    /// Some route has `echoes: drop`, and needs to know what was written.
    keeps_notes: bool,
    /// By a hash of its key, each record's id and a hash of the last write to it. This only says
    /// which records are worth reading, so it need not outlive the worker.
    last_writes: Cache<u64, (String, u64)>,
}

impl TwoWay {
    /// `None` if the object's changes go only one way.
    pub fn of(context: &Context<'_>, object: &str) -> Option<Self> {
        let routes_back = || context.config.routes_back(object);
        routes_back().next().map(|_| Self {
            org: context.org.clone(),
            keeps_notes: routes_back().any(|route| route.echoes == Some(Echoes::Drop)),
            last_writes: Cache::new(REMEMBERED_WRITES),
        })
    }

    /// For each write, its record's id if the write repeats the last one and the record still holds
    /// that. Even such a write would run the triggers, whose changes would come back again.
    pub async fn already_held(&self, writes: &[&Write]) -> Vec<Option<String>> {
        let mut repeats = Vec::new();
        let mut places = Vec::new();
        for (place, write) in writes.iter().enumerate() {
            let has_twin = writes[..place].iter().any(|other| other.key == write.key);
            if let Some((id, last)) = self.last_writes.get(&keys::number(&write.key)).await
                && write.operation != Operation::Delete
                && last == hash(write)
                && !has_twin
            {
                repeats.push((*write, id));
                places.push(place);
            }
        }
        // If the records cannot be read, writing them is still right.
        let are_held = self.org.already_hold(&repeats).await.unwrap_or_default();
        let mut ids = vec![None; writes.len()];
        for ((place, (_, id)), is_held) in places.into_iter().zip(repeats).zip(are_held) {
            ids[place] = is_held.then_some(id);
        }
        ids
    }

    /// Remembers the writes that worked.
    pub async fn note(
        &self,
        journal: &Journal,
        label: &str,
        writes: &[Write],
        results: &[Result<Saved, Error>],
    ) {
        let mut note = OwnWrites::default();
        for (write, result) in writes.iter().zip(results) {
            let id = result.as_ref().ok().and_then(|saved| saved.id.as_deref());
            let Some(id) = id.and_then(ids::to_18) else {
                continue;
            };
            let last = (id.clone(), hash(write));
            self.last_writes
                .insert(keys::number(&write.key), last)
                .await;
            if self.keeps_notes {
                let digests = note.records.entry(id).or_default();
                digests.extend(echoes::digests(write));
            }
        }
        if !note.records.is_empty()
            && let Err(error) = journal.own_writes().put(label, &note).await
        {
            tracing::warn!(
                "cannot note a write to Salesforce, so its echoes are delivered: {error}"
            );
        }
    }
}

fn hash(write: &Write) -> u64 {
    keys::number(&json!(write.fields).to_string())
}
