//! How much one atomic batch may hold.

use handoff_core::Envelope;

use crate::format::to_json;

/// The server's limit is 1,000 messages, and the position is one of them.
const MAX_EVENTS: usize = 999;
const MAX_BYTES: u64 = 4 << 20;

/// The room that is left in one atomic batch.
///
/// A [`Writer`](crate::Writer) splits what does not fit into several batches. A source whose events
/// must never be stored without their position uses this to stay within one.
#[derive(Clone, Copy)]
pub struct BatchRoom {
    events: usize,
    bytes: usize,
}

impl BatchRoom {
    /// A batch takes at most an eighth of the journal. Otherwise a small journal could be too full
    /// for the next batch for ever.
    pub(super) fn for_journal_of(max_bytes: u64) -> Self {
        Self {
            events: MAX_EVENTS,
            bytes: MAX_BYTES.min(max_bytes / 8) as usize,
        }
    }

    /// Takes the room for an envelope, or returns false if there is too little. The first envelope
    /// always fits.
    pub fn admit(&mut self, envelope: &Envelope) -> bool {
        let size = to_json(envelope).map_or(0, |json| json.len());
        self.admit_bytes(size)
    }

    pub(super) fn admit_bytes(&mut self, size: usize) -> bool {
        let is_first = self.events == MAX_EVENTS;
        let has_room = self.events > 0 && size <= self.bytes;
        if !is_first && !has_room {
            return false;
        }
        self.events -= 1;
        self.bytes = self.bytes.saturating_sub(size);
        true
    }
}
