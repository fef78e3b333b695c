//! An event on its way to the journal.

use std::sync::Arc;

use handoff_core::Envelope;
use handoff_salesforce::ChangeEvent;

use crate::sources::salesforce::envelopes::Envelopes;
use crate::sources::salesforce::sequence_keys::RecordRef;

/// An event that is to be journaled.
#[expect(
    clippy::large_enum_variant,
    reason = "nearly every value is the larger one"
)]
pub enum Accepted {
    /// It becomes one envelope for each of its records, which may be many thousands.
    Change {
        event: ChangeEvent,
        replay_id: String,
    },
    /// A platform event, or one that could not be decoded.
    Single(Box<Envelope>),
}

impl Accepted {
    /// The records that need a sequence key.
    pub fn records(&self) -> Vec<RecordRef<'_>> {
        let Self::Change { event, .. } = self else {
            return Vec::new();
        };
        let records = event.record_ids.iter().map(|id| RecordRef {
            object: &event.entity,
            id,
            fields: &event.fields,
        });
        records.collect()
    }

    /// Makes each envelope only when it is asked for, so that a large event takes little memory.
    pub fn into_envelopes(
        self,
        envelopes: Arc<Envelopes>,
    ) -> Box<dyn Iterator<Item = Envelope> + Send> {
        match self {
            Self::Single(envelope) => Box::new(std::iter::once(*envelope)),
            Self::Change {
                mut event,
                replay_id,
            } => {
                let ids = std::mem::take(&mut event.record_ids);
                let fields = std::mem::take(&mut event.fields);
                // The last copy is the original, so an event with one record is not cloned.
                let copies = std::iter::repeat_n(fields, ids.len());
                let envelope = move |(id, fields)| envelopes.change(&event, &replay_id, id, fields);
                Box::new(ids.into_iter().zip(copies).map(envelope))
            }
        }
    }
}
