//! What a route has stored about one record, while one attempt reads and changes it.

use handoff_core::Fields;
use handoff_core::failure::Failure;
use handoff_journal::Memory;
use serde_json::Value;

use super::store_failure;
use crate::shard::OwnedShard;

/// A working copy of a record's [`Memory`]. For an event without a record it starts empty, and is
/// never stored.
pub struct RecordMemory<'a> {
    pub shard: &'a OwnedShard,
    route: &'a str,
    record: Option<String>,
    pub current: Memory,
    /// What NATS holds, so that an unchanged copy costs no write.
    stored: Memory,
    /// The record's fields in Salesforce, if this attempt has had to read them.
    pub fetched: Option<Fields>,
}

impl<'a> RecordMemory<'a> {
    pub async fn load(
        shard: &'a OwnedShard,
        route: &'a str,
        record: Option<&str>,
    ) -> Result<Self, Failure> {
        let stored = match record {
            Some(record) => shard
                .journal
                .memory()
                .get(route, record)
                .await
                .map_err(store_failure)?,
            None => Memory::default(),
        };
        Ok(Self {
            shard,
            route,
            record: record.map(str::to_owned),
            current: stored.clone(),
            stored,
            fetched: None,
        })
    }

    pub async fn save(&mut self) -> Result<(), Failure> {
        if let Some(record) = &self.record
            && self.current != self.stored
        {
            let store = self.shard.journal.memory();
            store
                .put(self.route, record, &self.current)
                .await
                .map_err(store_failure)?;
            self.stored = self.current.clone();
        }
        Ok(())
    }

    /// The value of `$remembered`.
    pub fn values(&self) -> Value {
        self.current.values.clone().into()
    }
}
