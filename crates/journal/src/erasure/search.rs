//! Finding all that is stored of some records. Each store is read once, however many they are.

use std::collections::{BTreeMap, HashMap, HashSet};

use handoff_core::hospital::{Case, Parked};
use handoff_core::{Envelope, keys};
use jiff::Timestamp;

use super::ErasureStore;
use crate::events::Blobs;
use crate::names::{self, CASES, HOSPITAL, JOURNAL};
use crate::nats::Message;
use crate::{Journaled, Result, hospital, notes};

/// The records to look for.
pub struct Sought {
    /// `None` for every source.
    pub source: Option<String>,
    /// Each spelling of each id, with its record's place in the caller's list.
    pub ids: HashMap<String, usize>,
}

/// What the hospital has of those records, by id, and the notes on their events.
#[derive(Default)]
pub struct FoundInHospital {
    pub cases: BTreeMap<u64, Case>,
    pub parked: BTreeMap<u64, FoundParked>,
    pub notes: Vec<FoundNote>,
}

/// A parked event, its stub, or both.
pub struct FoundParked {
    pub route: String,
    pub parked: Parked,
    pub has_stub: bool,
}

/// The key of a lane's note.
pub struct FoundNote(pub(super) String);

impl Sought {
    /// The place of the event's record, if that is sought.
    pub fn place_of(&self, event: &Envelope) -> Option<usize> {
        self.place(&event.source, event.erasable_id())
    }

    pub fn place_of_case(&self, case: &Case) -> Option<usize> {
        self.place(&case.source, case.erasable_id())
    }

    fn place(&self, source: &str, id: &str) -> Option<usize> {
        let place = self.ids.get(id).copied();
        place.filter(|_| self.source.as_ref().is_none_or(|name| name == source))
    }
}

impl ErasureStore {
    /// Calls `visit` with the records' events after a sequence, and returns the sequence to go on
    /// from. It reads every shard, since a record's sequence key may be its parent's, or have changed.
    pub async fn search_journal(
        &self,
        sought: &Sought,
        after: u64,
        mut visit: impl FnMut(Journaled),
    ) -> Result<u64> {
        let read = |message: Message| {
            // What cannot be read is somebody else's message, and names no record.
            if names::is_event(&message.subject)
                && let Ok(envelope) = serde_json::from_slice(&message.payload)
                && sought.place_of(&envelope).is_some()
            {
                let sequence = message.sequence;
                visit(Journaled { sequence, envelope });
            }
            Ok(())
        };
        let journal = self.installation.stream(JOURNAL);
        journal.scan_whole(after, read).await
    }

    /// The envelope of each of the records' blobs, without its values. A blob is stored before its
    /// event, and outlasts it, so not all are found through events.
    pub async fn search_blobs(&self, sought: &Sought) -> Result<Vec<Envelope>> {
        let blobs = Blobs::new(&self.installation);
        let mut found = Vec::new();
        for object in blobs.stored_before(Timestamp::MAX).await? {
            if !blobs.is_whole(&object).await? {
                continue;
            }
            let envelope = blobs.read(&object.name).await?;
            found.extend(
                envelope
                    .filter(|it| sought.place_of(it).is_some())
                    .map(|envelope| Envelope {
                        fields: Default::default(),
                        raw: None,
                        blob: Some(object.name),
                        ..envelope
                    }),
            );
        }
        Ok(found)
    }

    /// It reads cases before events, and events before stubs. In that order it misses none that a
    /// worker is parking again. Notes are those on the found events, and on `other_events`.
    pub async fn search_hospital(
        &self,
        sought: &Sought,
        other_events: &[&str],
    ) -> Result<FoundInHospital> {
        let mut events: HashSet<u64> = other_events.iter().copied().map(keys::number).collect();
        let mut found = FoundInHospital::default();
        let read_case = |message: Message| {
            if let Some(case) = message.decode_entry::<Case>()?
                && sought.place_of_case(&case).is_some()
            {
                events.insert(keys::number(&case.event_key));
                found.cases.insert(case.id, case);
            }
            Ok(())
        };
        let cases = self.installation.stream(CASES);
        cases.scan_whole(0, read_case).await?;

        let read_parked = |message: Message| {
            if !hospital::is_marker(&message.subject) {
                let route = names::hospital_route(&message.subject);
                let parked: Parked = message.decode()?;
                if sought.place_of(&parked.envelope).is_some() {
                    events.insert(keys::number(&parked.envelope.event_key));
                    found.entry(message.sequence, route, parked);
                }
            }
            Ok(())
        };
        let hospital = self.installation.stream(HOSPITAL);
        hospital.scan_whole(0, read_parked).await?;

        let read_state = |message: Message| {
            let key = self.state.key_of(&message);
            if let Some((route, id)) = hospital::stub_in_key(key)
                && let Some(stub) = message.decode_entry::<Parked>()?
                && sought.place_of(&stub.envelope).is_some()
            {
                found.entry(id, route, stub).has_stub = true;
            } else if notes::event_in_key(key).is_some_and(|event| events.contains(&event)) {
                found.notes.push(FoundNote(key.to_owned()));
            }
            Ok(())
        };
        self.state.stream.scan_whole(0, read_state).await?;
        Ok(found)
    }
}

impl FoundInHospital {
    fn entry(&mut self, id: u64, route: &str, parked: Parked) -> &mut FoundParked {
        self.parked.entry(id).or_insert_with(|| FoundParked {
            route: route.to_owned(),
            parked,
            has_stub: false,
        })
    }
}
