//! Events that the journal holds from appends that never ended.
//!
//! An append can take several batches, and only the last moves the position. An edge that stops
//! between them leaves events that the next edge reads again. The server would not drop a reconcile's
//! rows, since remembering the ids of a large backfill would take too much of its memory.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::ahead::keys_within;
use crate::Result;
use crate::nats::Stream;

/// The end of the append that is going on.
const OPEN: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct InterruptedAppends {
    /// For each, the sequences from the position before it to its last. Each position lists these,
    /// and not the keys, because a page may not be read again for hours.
    pub spans: Vec<Range<u64>>,
    /// By event key, the start of the event's span.
    starts: HashMap<String, u64>,
    /// The starts of the spans whose events have come again.
    repeated: HashSet<u64>,
}

impl InterruptedAppends {
    /// Reads the spans that the position at the sequence `last` lists.
    pub async fn read(
        journal: &Stream,
        filter: &str,
        spans: Vec<Range<u64>>,
        last: u64,
    ) -> Result<Self> {
        let mut appends = Self::default();
        for span in spans {
            let span = span.start..span.end.min(last);
            let keys = keys_within(journal, filter, span.clone()).await?;
            if !keys.is_empty() {
                let starts = keys.into_iter().map(|key| (key, span.start));
                appends.starts.extend(starts);
                appends.spans.push(span);
            }
        }
        Ok(appends)
    }

    /// Whether this event from the source is in the journal already.
    pub fn take(&mut self, event_key: &str) -> bool {
        let start = self.starts.remove(event_key);
        self.repeated.extend(start);
        start.is_some()
    }

    /// Notes that events are being stored after the position at this sequence, without moving it.
    pub fn open(&mut self, after: u64) {
        if self.spans.last().is_none_or(|span| span.end != OPEN) {
            self.spans.push(after..OPEN);
        }
    }

    /// Forgets the spans that the append's last batch moves the position past.
    pub fn close(&mut self) {
        self.spans
            .retain(|span| span.end != OPEN && !self.repeated.contains(&span.start));
    }
}
