//! What one lane has in the hospital, and what its owner should do next.
//!
//! This is only an index. If it is built afresh from the stored events and cases, it gives the same
//! next step, wherever a crash left them.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;

use super::case::Case;
use super::parked::Parked;
use super::request::Verb;
use super::state::{Policy, State};
use crate::keys;

/// Work that sends nothing, so neither an outage nor a pause delays it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Chore {
    OpenCase,
    AcceptRequest,
    /// The case is closed, and its event is still stored.
    Remove,
}

/// The oldest event of a held key, and when it is to be sent.
#[derive(Debug, PartialEq)]
pub struct DueEvent {
    pub due: Timestamp,
    pub key: String,
    pub id: u64,
    pub has_case: bool,
    /// The key's events are to be collapsed first.
    pub collapse: bool,
}

/// The steps of a collapse that follow marking the first event's case. After a crash part-way, each
/// record gets a fresh read and then its newest events, which ends in the same state.
#[derive(Debug, Default, PartialEq)]
pub struct Collapse {
    /// Events whose record first needs a stand-in.
    pub stand_in_for: Vec<u64>,
    /// Events to remove afterwards, oldest first.
    pub covered: Vec<u64>,
}

/// Where an event stands among those of its key. It is the order in which they were journaled.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    /// Journals that have been replaced come first, oldest first.
    journal: usize,
    sequence: u64,
    id: u64,
}

const CURRENT_JOURNAL: usize = usize::MAX;

/// As much of a parked event as a collapse needs.
#[derive(Clone, Copy)]
struct EventSummary {
    /// A hash of the record's id, if the record can be read.
    record: Option<u64>,
    stand_in: bool,
}

/// As much of a case as decides what is sent next.
struct CaseSummary {
    state: State,
    due: Option<Timestamp>,
    may_collapse: bool,
    refetches: bool,
    collapse_asked: bool,
}

/// The parked events and the cases of one route in one shard.
pub struct ParkedIndex {
    policy: Policy,
    journal_id: String,
    /// The ids of earlier journals, in the order in which their events were parked.
    earlier_journals: Vec<String>,
    /// Each sequence key's events.
    queues: HashMap<String, BTreeMap<Place, EventSummary>>,
    /// Each event's key and place, by id.
    places: HashMap<u64, (String, Place)>,
    cases: HashMap<u64, CaseSummary>,
    chores: BTreeMap<u64, Chore>,
    /// The key whose event is on its way straight from the journal.
    in_flight: Option<String>,
    /// The parked event that is being sent now.
    sending: Option<u64>,
}

impl ParkedIndex {
    pub fn new(policy: Policy, journal_id: &str) -> Self {
        Self {
            policy,
            journal_id: journal_id.to_owned(),
            earlier_journals: Vec::new(),
            queues: HashMap::new(),
            places: HashMap::new(),
            cases: HashMap::new(),
            chores: BTreeMap::new(),
            in_flight: None,
            sending: None,
        }
    }

    /// Whether there may be work that should not wait for the retry loop's next look.
    pub fn has_urgent_work(&self) -> bool {
        !self.chores.is_empty() || self.queues.len() > self.cases.len()
    }

    pub fn has_cases(&self) -> bool {
        !self.cases.is_empty()
    }

    pub fn has_case(&self, id: u64) -> bool {
        self.cases.contains_key(&id)
    }

    /// Whether a new event of this key has to wait behind others.
    pub fn holds(&self, key: &str) -> bool {
        self.waiting(key).next().is_some()
    }

    /// Whether this entry of the journal is parked, so that it need not be parked again.
    ///
    /// An event that was skipped, and comes again on a replay, does not count. Nor does one that is
    /// being sent while a replay has parked older ones, since those would otherwise land on top of it.
    pub fn is_parked(&self, key: &str, sequence: u64) -> bool {
        let Some(queue) = self.queues.get(key) else {
            return false;
        };
        let first = self.waiting(key).next().map(|(id, _)| id);
        let holds_key = |id| {
            self.cases
                .get(&id)
                .is_none_or(|case| case.state.holds_key())
        };
        let counts = |id| first == Some(id) || self.sending != Some(id) && holds_key(id);
        let place = |id| Place {
            journal: CURRENT_JOURNAL,
            sequence,
            id,
        };
        queue
            .range(place(0)..=place(u64::MAX))
            .any(|(place, _)| counts(place.id))
    }

    /// The journal sequence of the newest event that is parked.
    pub fn newest(&self) -> Option<u64> {
        let places = self.places.values().map(|(_, place)| place);
        let waiting =
            places.filter(|place| place.journal == CURRENT_JOURNAL && !self.is_skipped(place.id));
        waiting.map(|place| place.sequence).max()
    }

    pub fn set_sending(&mut self, id: Option<u64>) {
        self.sending = id;
    }

    pub fn set_in_flight(&mut self, key: Option<&str>) {
        self.in_flight = key.map(str::to_owned);
    }

    /// Adds an event. Events must be added in the order of their ids.
    pub fn park(&mut self, id: u64, parked: &Parked) {
        let key = &parked.envelope.sequence_key;
        let place = Place {
            journal: self.rank_of(&parked.journal_id),
            sequence: parked.journal_sequence,
            id,
        };
        let event = EventSummary {
            record: parked.envelope.refetchable().map(keys::number),
            stand_in: parked.stand_in,
        };
        self.queues
            .entry(key.clone())
            .or_default()
            .insert(place, event);
        self.places.insert(id, (key.clone(), place));
        if parked.setback.is_some() {
            self.chores.insert(id, Chore::OpenCase);
        }
    }

    fn rank_of(&mut self, journal_id: &str) -> usize {
        if journal_id == self.journal_id {
            return CURRENT_JOURNAL;
        }
        if let Some(rank) = self.earlier_journals.iter().position(|id| id == journal_id) {
            return rank;
        }
        self.earlier_journals.push(journal_id.to_owned());
        self.earlier_journals.len() - 1
    }

    /// Takes note of a case as it is stored. One whose event has left is ignored.
    pub fn observe(&mut self, case: &Case) {
        if !self.places.contains_key(&case.id) {
            return;
        }
        let request = case.request.as_ref();
        if case.state.is_closed() {
            self.chores.insert(case.id, Chore::Remove);
        } else if request.is_some_and(|request| !request.accepted) {
            self.chores.insert(case.id, Chore::AcceptRequest);
        } else {
            self.chores.remove(&case.id);
        }
        let summary = CaseSummary {
            state: case.state,
            due: case.next_attempt,
            may_collapse: case.is_refetchable() && !case.needs_review && request.is_none(),
            refetches: case
                .replacement
                .as_ref()
                .is_some_and(|replacement| replacement.refetch),
            collapse_asked: request.is_some_and(|request| request.verb == Verb::Collapse),
        };
        self.cases.insert(case.id, summary);
    }

    pub fn remove(&mut self, id: u64) {
        self.cases.remove(&id);
        self.chores.remove(&id);
        let Some((key, place)) = self.places.remove(&id) else {
            return;
        };
        let Some(queue) = self.queues.get_mut(&key) else {
            return;
        };
        queue.remove(&place);
        if queue.is_empty() {
            self.queues.remove(&key);
        }
    }

    /// An event's id, and what to do with it.
    pub fn next_chore(&self) -> Option<(u64, Chore)> {
        self.chores
            .first_key_value()
            .map(|(id, chore)| (*id, *chore))
    }

    /// The event that is due first. Ask only when there is no chore.
    ///
    /// Events that only waited go before retries, so that a mended key catches up even while
    /// thousands of others keep failing.
    pub fn next_due(&self) -> Option<DueEvent> {
        let idle_keys = self
            .queues
            .keys()
            .filter(|key| self.in_flight.as_ref() != Some(key));
        let first_events = idle_keys.filter_map(|key| {
            let (id, _) = self.waiting(key).next()?;
            match self.cases.get(&id) {
                None => Some((Timestamp::MIN, id, false, key)),
                Some(case) if self.collapses(key, case) => {
                    Some((Timestamp::UNIX_EPOCH, id, true, key))
                }
                Some(case) => Some((case.due?, id, false, key)),
            }
        });
        let (due, id, collapse, key) = first_events.min()?;
        Some(DueEvent {
            due,
            key: key.clone(),
            id,
            has_case: self.has_case(id),
            collapse,
        })
    }

    /// Whether the key whose first event has this case is to be collapsed now.
    fn collapses(&self, key: &str, first: &CaseSummary) -> bool {
        if first.collapse_asked {
            return true;
        }
        if self.policy != Policy::Collapse || !first.may_collapse || first.state == State::Pending {
            return false;
        }
        if !first.refetches {
            return first.state.is_stuck();
        }
        // The record has changed again, so reading it again may now succeed.
        self.waiting(key).skip(1).any(|(_, event)| !event.stand_in)
    }

    pub fn plan_collapse(&self, key: &str) -> Collapse {
        let mut waiting = self.waiting(key);
        let first_record = waiting.next().and_then(|(_, first)| first.record);
        let mut reread: HashSet<u64> = first_record.into_iter().collect();
        let mut plan = Collapse::default();
        for (id, event) in waiting {
            let Some(record) = event.record else { continue };
            let is_first_of_record = reread.insert(record);
            if is_first_of_record && event.stand_in {
                continue;
            }
            if is_first_of_record {
                plan.stand_in_for.push(id);
            }
            plan.covered.push(id);
        }
        plan
    }

    fn is_skipped(&self, id: u64) -> bool {
        self.cases
            .get(&id)
            .is_some_and(|case| case.state == State::Skipped)
    }

    /// The key's events that are not skipped, oldest first, with their ids.
    fn waiting(&self, key: &str) -> impl Iterator<Item = (u64, EventSummary)> {
        let queue = self.queues.get(key).into_iter().flatten();
        queue
            .map(|(place, event)| (place.id, *event))
            .filter(|(id, _)| !self.is_skipped(*id))
    }
}
