//! A copy of each source's position outside the journal, to notice a journal that has lost data.

use std::time::Duration;

use handoff_core::timing::scaled;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::nats::Bucket;
use crate::{Component, Error, Health, Lease, Reporter, Result};

const WRITE_EVERY: Duration = Duration::from_millis(500);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Checkpoint<P = Box<RawValue>> {
    pub journal_id: String,
    /// Where the journal has this position.
    pub journal_sequence: u64,
    pub position: P,
}

impl<P> Checkpoint<P> {
    /// Whether the journal, whose last position is at `sequence`, has lost this one.
    pub fn is_ahead_of(&self, journal_id: &str, sequence: u64) -> bool {
        self.journal_id != journal_id || self.journal_sequence > sequence
    }
}

/// Writes a source's newest checkpoint in the background. Capture resumes from the position in the
/// journal, so it need not wait for this one.
pub(super) struct Checkpointer {
    newest: watch::Sender<Option<Checkpoint>>,
    task: JoinHandle<()>,
}

struct Task {
    bucket: Bucket,
    source: String,
    lease: Lease,
    reporter: Reporter,
}

impl Checkpointer {
    pub fn start(bucket: Bucket, source: &str, lease: &Lease, health: &Health) -> Self {
        let task = Task {
            bucket,
            source: source.to_owned(),
            lease: lease.clone(),
            reporter: health.reporter(Component::source(source).part("checkpoint")),
        };
        let (newest, updates) = watch::channel(None);
        Self {
            newest,
            task: tokio::spawn(task.run(updates)),
        }
    }

    pub fn update(&self, checkpoint: Checkpoint) {
        self.newest.send_replace(Some(checkpoint));
    }

    /// The position of the last update, whether or not it has been written yet.
    pub fn position(&self) -> Option<Box<RawValue>> {
        let newest = self.newest.borrow();
        newest.as_ref().map(|newest| newest.position.clone())
    }

    /// Waits for one attempt to write the last update.
    pub async fn close(self) {
        drop(self.newest);
        drop(self.task.await);
    }
}

impl Task {
    async fn run(self, mut updates: watch::Receiver<Option<Checkpoint>>) {
        while updates.changed().await.is_ok() {
            let Some(checkpoint) = updates.borrow_and_update().clone() else {
                continue;
            };
            let is_closing = updates.has_changed().is_err();
            match self.write(&checkpoint).await {
                Ok(()) => self.reporter.clear(),
                Err(Error::Fenced) => break,
                Err(_) if is_closing => break,
                Err(error) => {
                    self.reporter.raise(error);
                    // So that the next turn tries again, even with no new update.
                    updates.mark_changed();
                }
            }
            if !is_closing {
                tokio::time::sleep(scaled(WRITE_EVERY)).await;
            }
        }
    }

    /// The lease is checked between the read and the write, so an edge that has been replaced
    /// cannot overwrite its successor's checkpoint.
    async fn write(&self, checkpoint: &Checkpoint) -> Result<()> {
        let entry = self.bucket.entry::<IgnoredAny>(&self.source).await?;
        self.lease.check()?;
        self.bucket
            .swap(&self.source, checkpoint, entry.revision)
            .await?;
        Ok(())
    }
}
