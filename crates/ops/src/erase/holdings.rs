//! What the stores have of the records that are to be erased.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, future, stream};
use handoff_core::Envelope;
use handoff_core::erasure::Erasures;
use handoff_journal::{FoundInHospital, Journal, Journaled, Memory, RouteRecord, Sought};

use crate::Result;

const CONCURRENT_READS: usize = 64;

#[derive(Default)]
pub(super) struct Holdings {
    pub events: Vec<FoundEvent>,
    /// The journal has been read through this sequence.
    read_through: u64,
    pub hospital: FoundInHospital,
    /// Every event that any search found parked or in a blob. Workers remove some before the command can.
    elsewhere: Vec<Envelope>,
    pub memories: Vec<FoundMemory>,
}

pub(super) struct FoundEvent {
    /// Its record's place among the ids.
    pub place: usize,
    pub sequence: u64,
    /// Without its fields.
    pub envelope: Envelope,
    /// False for a deletion that has no values, which stays in the journal.
    pub is_erasable: bool,
}

pub(super) struct FoundMemory {
    pub place: usize,
    pub route: String,
    pub id: String,
    pub memory: Memory,
}

impl Holdings {
    /// Reads what has been journaled since the last time.
    pub async fn search_journal(&mut self, journal: &Journal, sought: &Sought) -> Result<()> {
        let keep = |found: Journaled| {
            let mut envelope = found.envelope;
            let is_enriched = envelope.refetchable().is_some() && !envelope.fields.is_empty();
            envelope.fields = Default::default();
            envelope.raw = None;
            self.events
                .extend(sought.place_of(&envelope).map(|place| FoundEvent {
                    place,
                    sequence: found.sequence,
                    is_erasable: is_enriched || !envelope.may_be_deletion(),
                    envelope,
                }));
        };
        let store = journal.erasures();
        self.read_through = store
            .search_journal(sought, self.read_through, keep)
            .await?;
        Ok(())
    }

    pub async fn search_hospital(&mut self, journal: &Journal, sought: &Sought) -> Result<()> {
        let event_keys = Vec::from_iter(self.envelopes().map(|event| event.event_key.as_str()));
        let store = journal.erasures();
        let found = store.search_hospital(sought, &event_keys).await?;
        let known = BTreeSet::from_iter(event_keys);
        let parked = found.parked.values().map(|found| &found.parked.envelope);
        let is_new = |event: &&Envelope| event.blob.is_some() || !known.contains(&*event.event_key);
        let new = Vec::from_iter(parked.filter(is_new).cloned());
        self.elsewhere.extend(new);
        self.hospital = found;
        Ok(())
    }

    pub async fn search_blobs(&mut self, journal: &Journal, sought: &Sought) -> Result<()> {
        self.elsewhere
            .extend(journal.erasures().search_blobs(sought).await?);
        Ok(())
    }

    pub async fn search_memory(
        &mut self,
        journal: &Journal,
        routes: &[RouteRecord],
        sought: &Sought,
    ) -> Result<()> {
        self.memories.clear();
        for route in routes {
            let read = async |(id, place): (String, usize)| -> Result<Option<FoundMemory>> {
                let memory = journal.memory().get(&route.name, &id).await?;
                Ok((memory != Memory::default()).then(|| FoundMemory {
                    place,
                    route: route.name.clone(),
                    id,
                    memory,
                }))
            };
            let found: Vec<FoundMemory> = stream::iter(sought.ids.clone())
                .map(read)
                .buffer_unordered(CONCURRENT_READS)
                .try_filter_map(future::ok)
                .try_collect()
                .await?;
            self.memories.extend(found);
        }
        Ok(())
    }

    /// Each of the records' events, at least once.
    pub fn envelopes(&self) -> impl Iterator<Item = &Envelope> {
        let journaled = self.events.iter().map(|found| &found.envelope);
        journaled.chain(&self.elsewhere)
    }

    /// The names of the erased events' blobs.
    pub fn blobs(&self, erasures: &Erasures) -> BTreeSet<&str> {
        let erased = self.envelopes().filter(|event| erasures.drops(event));
        erased.filter_map(|event| event.blob.as_deref()).collect()
    }
}
