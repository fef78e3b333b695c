//! Which sources a hole in the journal has cost events, and where they were on each side of it.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::SourceStore;
use super::writer::PositionMessage;
use crate::Result;

/// A source's positions next to a hole, each with when it was stored.
pub struct Around<P> {
    /// `None` if the journal has none that is older than the hole.
    pub before: Option<(P, Timestamp)>,
    pub after: (P, Timestamp),
}

impl SourceStore {
    /// Every source that has a position in the journal, whether or not it is still configured.
    pub async fn names(&self) -> Result<Vec<String>> {
        let filter = self.installation.names.all_positions();
        let subjects = self.journal.subjects(&filter).await?;
        Ok(subjects
            .keys()
            .filter_map(|subject| subject.rsplit('.').next())
            .map(str::to_owned)
            .collect())
    }

    /// `None` if the hole holds nothing that the source has moved past. What it wrote after its
    /// last surviving position, it reads again by itself.
    pub async fn around<P: DeserializeOwned>(
        &self,
        source: &str,
        hole: &RangeInclusive<u64>,
    ) -> Result<Option<Around<P>>> {
        let subject = self.installation.names.position(source);
        let Some(next) = self.journal.first_after(*hole.end(), &subject).await? else {
            return Ok(None);
        };
        let after: PositionMessage<P> = next.decode()?;
        if let Some(batch) = after.batch
            && after.ahead.is_empty()
            && batch.follows < *hole.start()
            && self
                .events_between(source, batch.follows, next.sequence)
                .await?
                == batch.events
        {
            return Ok(None);
        }
        let before = match self.journal.last_before(*hole.start(), &subject).await? {
            Some(message) => Some((
                message.decode::<PositionMessage<P>>()?.position,
                message.time,
            )),
            None => None,
        };
        Ok(Some(Around {
            before,
            after: (after.position, next.time),
        }))
    }

    async fn events_between(&self, source: &str, mut after: u64, before: u64) -> Result<usize> {
        let filter = self.installation.names.source_events(source);
        let mut count = 0;
        while after < before {
            let sequences = self.journal.sequences(after, before, &filter).await?;
            count += sequences.partition_point(|sequence| *sequence < before);
            after = sequences.last().copied().unwrap_or(before);
        }
        Ok(count)
    }
}
