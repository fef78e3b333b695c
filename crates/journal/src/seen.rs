//! What a poll remembers of the rows that it has seen.

use futures_util::{StreamExt, TryStreamExt, future, stream};
use handoff_core::position::SeenRow;
use serde::{Deserialize, Serialize};

use crate::installation::Installation;
use crate::names::STATE;
use crate::nats::Bucket;
use crate::{Error, Result};

const CONCURRENT_CALLS: usize = 64;

/// The last state of each polled row, by which a poll knows whether the row has changed.
///
/// A row is known by a hash of its identity, and its state is a hash too, so no values are stored.
pub struct SeenStore {
    state: Bucket,
}

#[derive(Serialize, Deserialize)]
struct Row {
    state: String,
}

impl SeenStore {
    pub(crate) fn new(installation: &Installation) -> Self {
        Self {
            state: installation.bucket(STATE),
        }
    }

    /// What is stored for each row, in the order asked. An unknown row has an empty state.
    pub async fn recall(&self, source: &str, rows: Vec<String>) -> Result<Vec<SeenRow>> {
        stream::iter(rows)
            .map(|row| self.recall_row(source, row))
            .buffered(CONCURRENT_CALLS)
            .try_collect()
            .await
    }

    async fn recall_row(&self, source: &str, row: String) -> Result<SeenRow> {
        let entry = self.state.entry::<Row>(&key(source, &row)).await?;
        let state = entry.value.map(|row| row.state).unwrap_or_default();
        Ok(SeenRow {
            row,
            state,
            revision: entry.revision,
        })
    }

    /// Stores the rows' new states. A row that has been written since it was recalled is left
    /// alone, so neither a retry nor an edge that has been replaced can put an old state back.
    pub async fn note(&self, source: &str, rows: Vec<SeenRow>) -> Result<()> {
        stream::iter(rows)
            .map(|seen| self.note_row(source, seen))
            .buffer_unordered(CONCURRENT_CALLS)
            .try_for_each(future::ok)
            .await
    }

    async fn note_row(&self, source: &str, seen: SeenRow) -> Result<()> {
        let SeenRow {
            row,
            state,
            revision,
        } = seen;
        let key = key(source, &row);
        match self.state.swap(&key, &Row { state }, revision).await {
            Ok(_) | Err(Error::Conflict) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// A revision that is at least that of every stored row, and below that of any later write.
    pub async fn last_revision(&self) -> Result<u64> {
        self.state.last_revision().await
    }

    /// Removes all of a source's rows, or those that have not been written since a revision.
    pub async fn forget(&self, source: &str, through: Option<u64>) -> Result<()> {
        let rows = key(source, "*");
        match through {
            Some(revision) => self.state.remove_through(&rows, revision).await,
            None => self.state.remove(&rows).await,
        }
    }
}

fn key(source: &str, row: &str) -> String {
    format!("seen.{source}.{row}")
}
