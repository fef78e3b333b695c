//! What a route has stored about one record, while one attempt reads and changes it.

use std::time::Duration;

use handoff_core::failure::Failure;
use handoff_core::{ChangeType, Envelope, Fields};
use handoff_journal::Memory;
use jiff::Timestamp;
use serde_json::Value;

use super::record_reads::Need;
use super::store_failure;
use crate::shard::OwnedShard;

/// A working copy of a record's [`Memory`]. For an event without a record it starts empty, and is
/// never stored.
pub struct RecordMemory<'a> {
    pub shard: &'a OwnedShard,
    pub route: &'a str,
    record: Option<String>,
    pub current: Memory,
    /// What NATS holds, so that an unchanged copy costs no write.
    stored: Memory,
    /// Only a read that began after this copy was loaded meets it.
    pub fresh_read: Need,
    /// What the Recycle Bin had of the record, if this attempt has had to ask.
    pub deleted_record: Option<Option<Fields>>,
}

impl<'a> RecordMemory<'a> {
    pub async fn load(
        shard: &'a OwnedShard,
        route: &'a str,
        record: Option<&str>,
    ) -> Result<Self, Failure> {
        let stored = match record {
            Some(record) => Box::pin(shard.journal.memory().get(route, record))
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
            fresh_read: Need::fresh(),
            deleted_record: None,
        })
    }

    pub async fn save(&mut self) -> Result<(), Failure> {
        if let Some(record) = &self.record
            && self.current != self.stored
        {
            let merged = |found: Memory| {
                let mut memory = self.current.clone();
                // An operator has set or forgotten the values meanwhile, and has the last word.
                if found.link > self.stored.link {
                    memory.values = found.values;
                    memory.seeds = found.seeds;
                    memory.link = found.link;
                }
                memory
            };
            let saved = Box::pin(
                self.shard
                    .journal
                    .memory()
                    .change(self.route, record, merged),
            )
            .await;
            self.stored = saved.map_err(store_failure)?;
            self.current = self.stored.clone();
        }
        Ok(())
    }

    /// Makes the memory of a deleted record expire after `keep`, and that of any other record last.
    /// An erased record's values were kept only for its deletion.
    pub fn follow_deletion(&mut self, event: &Envelope, keep: Duration) {
        let is_deleted =
            event.change_type == ChangeType::Delete && self.current != Memory::default();
        self.current.expires = Timestamp::now()
            .checked_add(keep)
            .ok()
            .filter(|_| is_deleted);
        if is_deleted && self.current.is_erased {
            self.current.erase_values();
        }
    }

    /// The value of `$remembered`.
    pub fn values(&self) -> Value {
        self.current.values.clone().into()
    }
}
