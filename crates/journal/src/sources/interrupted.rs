//! Rows that the journal holds from appends that never ended.
//!
//! A reconcile's page can take several batches, and only the last moves the position. An edge that
//! stops between them leaves rows that the next edge reads again. The server cannot drop those, since
//! remembering the ids of a large backfill would take too much of its memory.

use std::collections::HashSet;
use std::ops::Range;

use super::ahead::keys_within;
use crate::Result;
use crate::nats::Stream;

/// The end of an append that is going on.
const OPEN: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct InterruptedAppends {
    /// For each, the sequences from the position before it to its last. Each position lists these,
    /// and not the keys, because the page may not be read again for hours.
    pub spans: Vec<Range<u64>>,
    keys: HashSet<String>,
}

impl InterruptedAppends {
    /// Reads the spans that the position at the sequence `last` lists.
    pub async fn read(
        journal: &Stream,
        filter: &str,
        mut spans: Vec<Range<u64>>,
        last: u64,
    ) -> Result<Self> {
        let mut keys = HashSet::new();
        for span in &mut spans {
            span.end = span.end.min(last);
            keys.extend(keys_within(journal, filter, span.clone()).await?);
        }
        Ok(Self { spans, keys })
    }

    /// Notes that rows are being stored after the position at this sequence, without moving it.
    pub fn open(&mut self, after: u64) {
        if self.spans.last().is_none_or(|span| span.end != OPEN) {
            self.spans.push(after..OPEN);
        }
    }

    pub fn hold(&self, event_key: &str) -> bool {
        self.keys.contains(event_key)
    }
}
