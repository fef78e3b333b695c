//! What is kept for each source, and the way in which its events enter the journal.

mod ahead;
mod around;
mod batch;
mod checkpoint;
mod dropped;
mod interrupted;
mod key_changes;
mod missing_parents;
mod org;
mod queue;
mod reconciles;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use handoff_core::position::QueueCursor;
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use self::ahead::keys_within;
pub use self::around::Around;
pub use self::batch::BatchRoom;
use self::checkpoint::Checkpoint;
pub use self::dropped::Dropped;
use self::interrupted::InterruptedAppends;
pub use self::missing_parents::MissingParent;
pub use self::queue::{Queue, QueueMessage, Taken};
pub use self::writer::{Outgoing, Writer};
use self::writer::{PositionMessage, Start};
use crate::installation::Installation;
use crate::names::{CHECKPOINTS, JOURNAL, STATE};
use crate::nats::{Bucket, Stream};
use crate::{Health, LEASE, Lease, Result};

/// Each source's position, the reconciles that operators have asked of it, and the pinned org.
///
/// A position says where a source is to go on reading. Its type is the source's own affair. It is
/// stored in the journal stream together with the events that lead to it, so it is never ahead of
/// them. Only the edge that holds the lease can move it, through a [`Writer`].
pub struct SourceStore {
    installation: Arc<Installation>,
    journal: Stream,
    checkpoints: Bucket,
    state: Bucket,
}

/// Where a source left off, and the means to go on.
pub struct Resumed<P> {
    /// Append a position with no events before reading the source. That write fences off any
    /// earlier edge that is still running.
    pub writer: Writer,
    /// The position in the journal. `None` if the source has never written one.
    pub position: Option<P>,
    /// The checkpoint's position, if it is ahead of the journal's. The journal has then lost data.
    pub ahead: Option<P>,
}

impl SourceStore {
    pub(crate) fn new(installation: &Arc<Installation>) -> Self {
        Self {
            installation: installation.clone(),
            journal: installation.stream(JOURNAL),
            checkpoints: installation.bucket(CHECKPOINTS),
            state: installation.bucket(STATE),
        }
    }

    /// The room in one empty atomic batch.
    pub async fn batch_room(&self) -> Result<BatchRoom> {
        let journal = self.journal.state().await?;
        let subject = self.installation.names.position("batch-limit");
        let messages = batch::server_limit(&self.journal, subject).await?;
        Ok(BatchRoom::new(messages, journal.max_bytes))
    }

    /// A source's last position, and when it was stored.
    pub async fn position<P: DeserializeOwned>(
        &self,
        source: &str,
    ) -> Result<Option<(P, Timestamp)>> {
        let subject = self.installation.names.position(source);
        let Some(message) = self.journal.last(&subject).await? else {
            return Ok(None);
        };
        let stored: PositionMessage<P> = message.decode()?;
        Ok(Some((stored.position, message.time)))
    }

    /// The keys of the events that an earlier edge stored without the position that follows them.
    /// They are known once the source's new writer has written.
    pub async fn events_ahead(&self, source: &str) -> Result<Vec<String>> {
        let subject = self.installation.names.position(source);
        let Some(message) = self.journal.last(&subject).await? else {
            return Ok(Vec::new());
        };
        let stored: PositionMessage<serde::de::IgnoredAny> = message.decode()?;
        Ok(stored.ahead.keys.into_iter().collect())
    }

    /// Reads where a source left off, and makes a writer that works while `lease` is held.
    pub async fn resume<P: DeserializeOwned>(
        &self,
        source: &str,
        lease: &Lease,
        health: &Health,
    ) -> Result<Resumed<P>> {
        // The checkpoint is read first. An earlier edge may still be writing, and a checkpoint that
        // was read after the journal could then look as if it were ahead.
        let checkpoint = self.checkpoints.get::<Checkpoint<P>>(source).await?;
        let subject = self.installation.names.position(source);
        let last = self.journal.last(&subject).await?;
        let fence = last.as_ref().map_or(0, |message| message.sequence);
        let (position, mut events_ahead, spans) = match last {
            Some(message) => {
                let stored = message.decode::<PositionMessage<P>>()?;
                (Some(stored.position), stored.ahead, stored.interrupted)
            }
            None => Default::default(),
        };
        let events = self.installation.names.source_events(source);
        if position.is_some() {
            let keys = keys_within(&self.journal, &events, fence..u64::MAX).await?;
            events_ahead.keys.extend(keys);
        }
        let journal_id = &self.installation.journal_id;
        let ahead = checkpoint
            .filter(|checkpoint| checkpoint.is_ahead_of(journal_id, fence))
            .map(|checkpoint| checkpoint.position);
        let settings = self.journal.settings().await?;
        self.installation.check_journal(&settings)?;
        // Only the dedupe window keeps a single write whose reply was lost from being stored twice.
        let dedupe_window =
            Duration::from_nanos(settings["duplicate_window"].as_u64().unwrap_or(0));
        let start = Start {
            fence,
            events_ahead,
            interrupted: InterruptedAppends::read(&self.journal, &events, spans, fence).await?,
            empty_batch: self.batch_room().await?,
            writes_singly: settings["num_replicas"] == 1 && dedupe_window > LEASE,
        };
        Ok(Resumed {
            writer: Writer::new(&self.installation, source, lease, health, start),
            position,
            ahead,
        })
    }

    /// Starts to read one of the user's streams, from the first message that `position` lacks.
    ///
    /// It corrects `position` if the stream has been made again, or has lost its newest messages.
    pub async fn open_queue(
        &self,
        source: &str,
        stream: &str,
        filter: Option<&str>,
        position: &mut QueueCursor,
    ) -> Result<Queue> {
        Queue::open(&self.installation, source, stream, filter, position).await
    }
}
