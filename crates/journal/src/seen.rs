//! What a poll remembers of the rows that it has seen: two hashes each, and no values.

use futures_util::{StreamExt, TryStreamExt, future, stream};
use handoff_core::position::Seen;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const CONCURRENT_CALLS: usize = 64;

#[derive(Serialize, Deserialize)]
struct Entry {
    state: String,
}

impl crate::SeenStore {
    /// In the order asked. A row that is not remembered has an empty state.
    pub async fn recall(&self, source: &str, rows: Vec<String>) -> Result<Vec<Seen>> {
        let reads = stream::iter(rows).map(|row| async move {
            let read = self.0.state.read::<Entry>(&seen_key(source, &row)).await?;
            Ok(Seen(
                row,
                read.value.map(|entry| entry.state).unwrap_or_default(),
                read.revision,
            ))
        });
        reads.buffered(CONCURRENT_CALLS).try_collect().await
    }

    /// An entry that has moved on is left alone, so neither a second try nor a stale edge can put an old state back.
    pub async fn note(&self, source: &str, rows: Vec<Seen>) -> Result<()> {
        let writes = stream::iter(rows).map(|Seen(row, state, revision)| async move {
            match self
                .0
                .state
                .swap(&seen_key(source, &row), &Entry { state }, revision, None)
                .await
            {
                Err(Error::Conflict) => Ok(()),
                written => written.map(drop),
            }
        });
        writes
            .buffer_unordered(CONCURRENT_CALLS)
            .try_for_each(future::ok)
            .await
    }

    /// No entry has a later revision.
    pub async fn last_revision(&self) -> Result<u64> {
        Ok(self.0.state.stream.state().await?.last_sequence)
    }

    /// Removes all of a source's entries, or those up to and including a revision.
    pub async fn forget(&self, source: &str, through: Option<u64>) -> Result<()> {
        self.0
            .state
            .stream
            .purge(&self.0.state.subject(&seen_key(source, "*")), through)
            .await
    }
}

fn seen_key(source: &str, row: &str) -> String {
    format!("seen.{source}.{row}")
}
