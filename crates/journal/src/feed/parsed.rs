//! Lets the routes of one worker parse each event once between them.

use std::sync::{Arc, Mutex};

use async_nats::Message;
use handoff_core::{Envelope, lock};

use super::arrival::EventId;
use super::envelope;
use crate::Result;

/// Routes that are no further apart in the journal than this share their work.
const SLOTS: usize = 2048;
/// With the slots, this bounds the memory that is taken.
const LARGEST_EVENT: usize = 2 << 10;

type Slot = Mutex<Option<(EventId, Arc<Envelope>)>>;

/// The events that were parsed last. Clones share them, and the default keeps none.
#[derive(Clone, Default)]
pub struct ParsedEvents(Arc<[Slot]>);

impl ParsedEvents {
    pub fn for_routes(count: usize) -> Self {
        let slots = if count > 1 { SLOTS } else { 0 };
        Self((0..slots).map(|_| Slot::default()).collect())
    }

    pub(super) fn read(&self, message: &Message, event: EventId) -> Result<Arc<Envelope>> {
        let parse = || envelope::read(message, event.sequence).map(Arc::new);
        if self.0.is_empty() || message.payload.len() > LARGEST_EVENT {
            return parse();
        }
        let mut slot = lock(&self.0[event.sequence as usize % self.0.len()]);
        match &*slot {
            Some((known, envelope)) if *known == event => Ok(envelope.clone()),
            _ => Ok(slot.insert((event, parse()?)).1.clone()),
        }
    }
}
