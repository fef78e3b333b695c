//! How much one atomic batch may hold.

use async_nats::HeaderMap;
use bytes::Bytes;
use handoff_core::{Envelope, keys};

use crate::format::to_json;
use crate::nats::Stream;
use crate::{Error, Outage, Result, StreamState};

/// JetStream's error code for a batch with too many messages.
pub(super) const TOO_LARGE: u64 = 10199;
/// The server's default limit.
const MAX_MESSAGES: usize = 1000;
const MAX_BYTES: u64 = 4 << 20;

/// The room that is left in one atomic batch.
///
/// A [`Writer`](crate::Writer) splits what does not fit into several batches. A source whose events
/// must never be stored without their position uses this to stay within one.
#[derive(Clone, Copy)]
pub struct BatchRoom {
    events: usize,
    bytes: usize,
    is_empty: bool,
}

impl BatchRoom {
    /// A batch takes at most an eighth of the journal. Otherwise a small journal could be too full
    /// for the next batch for ever.
    pub(super) fn new(max_messages: usize, max_bytes: u64) -> Self {
        Self {
            is_empty: true,
            // The position is one of the messages.
            events: max_messages.saturating_sub(1),
            bytes: MAX_BYTES.min(max_bytes / 8) as usize,
        }
    }

    /// Whether a journal in this state has room for the largest batch.
    pub fn fits_in(journal: &StreamState) -> bool {
        let largest = Self::new(MAX_MESSAGES, journal.max_bytes).bytes as u64;
        journal.bytes + largest <= journal.max_bytes
    }

    /// Takes the room for an envelope, or returns false if there is too little. The first envelope
    /// always fits.
    pub fn admit(&mut self, envelope: &Envelope) -> bool {
        let size = to_json(envelope).map_or(0, |json| json.len());
        self.admit_bytes(size)
    }

    pub(super) fn admit_bytes(&mut self, size: usize) -> bool {
        let has_room = self.events > 0 && size <= self.bytes;
        if !self.is_empty && !has_room {
            return false;
        }
        self.is_empty = false;
        self.events = self.events.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(size);
        true
    }
}

/// How many messages the server allows in a batch. It says so only in refusing one, so this sends
/// the last message of a batch that was never begun, which cannot be stored.
pub(super) async fn server_limit(journal: &Stream, subject: String) -> Result<usize> {
    let mut headers = HeaderMap::new();
    headers.insert("Nats-Batch-Id", keys::random_id());
    headers.insert("Nats-Batch-Sequence", MAX_MESSAGES.to_string());
    match journal.publish(subject, headers, Bytes::new()).await {
        Err(Error::Refused {
            code: TOO_LARGE,
            description,
        }) => {
            let limit = description
                .rsplit(' ')
                .next()
                .and_then(|it| it.parse().ok());
            Ok(limit.unwrap_or(1))
        }
        Ok(_) | Err(Error::Unavailable(Outage::NotReady { .. })) => Ok(MAX_MESSAGES),
        Err(error) => Err(error),
    }
}
