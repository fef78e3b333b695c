//! What one lane has in the hospital, and what its owner should do next.
//!
//! This is only an index. If it is built afresh from the stored events and cases, it gives each key
//! the same next step, wherever a crash left them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::case::Case;
use super::hold::{Hold, Holds};
use super::parked::Parked;
use super::request::Verb;
use super::schedule::{Occasion, Schedule, Turn};
use super::state::{Policy, State};
use crate::timing::scaled;
use crate::{Envelope, keys};

/// How long an event that has failed without getting a case waits for its next attempt.
const SUSPECT_WAITS: Duration = Duration::from_secs(2);

/// A case is stored a little after its failure, and so perhaps just after the outage has ended.
const CASE_LAG: Duration = Duration::from_secs(10);

/// A quick hash of a sequence key, for use in memory only. Keys that share one merely wait for each other.
pub fn key_hash(key: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}

/// What the route's breaker knows of its target.
#[derive(Clone, Copy, Default)]
pub struct TargetHistory {
    /// When the failures began that last opened the breaker.
    pub failing_since: Option<Timestamp>,
    /// When the breaker last closed.
    pub recovered_at: Option<Timestamp>,
}

/// Work that sends nothing, so neither an outage nor a pause delays it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Chore {
    OpenCase,
    AcceptRequest,
    /// The route's policy skipped the event, for what has turned out to be an outage.
    Reopen,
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

/// As much of a parked event as decides when and how it is sent.
#[derive(Clone, Copy)]
struct EventSummary {
    /// A hash of the record's id, if the record can be read.
    record: Option<u64>,
    stand_in: bool,
    /// A hash of its event key.
    event: u64,
    failed_at: Option<Timestamp>,
}

/// As much of a case as decides what is sent next.
struct CaseSummary {
    state: State,
    due: Option<Timestamp>,
    may_collapse: bool,
    refetches: bool,
    is_requested: bool,
    collapse_asked: bool,
    /// A hash of the key of the event that is sent in the parked one's place.
    replacement: Option<u64>,
    /// When it last failed, if that may have been the target's fault.
    unproven_failure: Option<Timestamp>,
}

/// The events of one sequence key.
struct Queue {
    /// In the order of their places. Most keys have one, for which a tree would be wasteful.
    events: VecDeque<(Place, EventSummary)>,
    /// Its entry in the schedule.
    turn: Option<Turn>,
    last_served: u64,
}

impl Queue {
    /// Where the event at this place is, or belongs.
    fn position(&self, place: Place) -> usize {
        self.events.partition_point(|(other, _)| *other < place)
    }

    /// The copies of one entry of one journal.
    fn at_sequence(
        &self,
        journal: usize,
        sequence: u64,
    ) -> impl Iterator<Item = &(Place, EventSummary)> {
        let first = self.position(Place {
            journal,
            sequence,
            id: 0,
        });
        let following = self.events.range(first..);
        following
            .take_while(move |(place, _)| (place.journal, place.sequence) == (journal, sequence))
    }
}

/// The parked events and the cases of one route in one shard.
pub struct ParkedIndex {
    policy: Policy,
    journal_id: String,
    /// The ids of earlier journals, in the order in which their events were parked.
    earlier_journals: Vec<String>,
    /// By sequence key.
    queues: HashMap<Arc<str>, Queue>,
    /// Whatever can move a key's turn must reschedule it.
    schedule: Schedule,
    /// Each event's key and place, by id.
    places: HashMap<u64, (Arc<str>, Place)>,
    cases: HashMap<u64, CaseSummary>,
    chores: BTreeMap<u64, Chore>,
    holds: Holds,
    target: TargetHistory,
    /// Hashes of the keys whose events are on their way straight from the journal.
    in_flight: HashSet<u64>,
    /// The parked event that is being sent now.
    sending: Option<u64>,
    /// How many events have left.
    removed: u64,
}

impl ParkedIndex {
    pub fn new(policy: Policy, journal_id: &str) -> Self {
        Self {
            policy,
            journal_id: journal_id.to_owned(),
            earlier_journals: Vec::new(),
            queues: HashMap::new(),
            schedule: Schedule::default(),
            places: HashMap::new(),
            cases: HashMap::new(),
            chores: BTreeMap::new(),
            holds: Holds::default(),
            target: TargetHistory::default(),
            in_flight: HashSet::new(),
            sending: None,
            removed: 0,
        }
    }

    /// Whether there may be work that should not wait for the retry loop's next look.
    pub fn has_urgent_work(&self) -> bool {
        !self.chores.is_empty() || self.queues.len() > self.cases.len()
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn ids(&self) -> BTreeSet<u64> {
        self.places.keys().copied().collect()
    }

    /// The events that are still parked, though their cases are closed.
    pub fn closed(&self) -> Vec<u64> {
        let closed = self
            .chores
            .iter()
            .filter(|(_, chore)| matches!(chore, Chore::Remove));
        closed.map(|(id, _)| *id).collect()
    }

    /// The id under which this very event is parked, if it is.
    pub fn id_of(&self, parked: &Parked) -> Option<u64> {
        let queue = self.queues.get(&*parked.envelope.sequence_key)?;
        let hash = keys::number(&parked.envelope.event_key);

        let journals = (0..self.earlier_journals.len()).chain([CURRENT_JOURNAL]);
        let mut same_sequence =
            journals.flat_map(|journal| queue.at_sequence(journal, parked.journal_sequence));
        let (place, _) = same_sequence.find(|(_, event)| event.event == hash)?;
        Some(place.id)
    }

    /// The id of each readable record's last event that waits under this key, by the record's
    /// [`keys::number`].
    pub fn last_of_each_record(&self, key: &str) -> HashMap<u64, u64> {
        self.waiting(key)
            .filter_map(|(id, event)| Some((event.record?, id)))
            .collect()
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

    /// Whether this entry of the journal would be parked behind events that are simply leaving. A
    /// replayed entry belongs in front of them, and must get there before they leave.
    pub fn is_catching_up(&self, key: &str, sequence: u64) -> bool {
        let Some(queue) = self.queues.get(key) else {
            return false;
        };
        let is_leaving = |turn: Turn| {
            turn.occasion == Occasion::Release
                && turn.due <= Timestamp::now()
                && !self.chores.contains_key(&turn.id)
        };
        let is_older =
            |(last, _): &(Place, _)| (last.journal, last.sequence) < (CURRENT_JOURNAL, sequence);
        queue.turn.is_some_and(is_leaving) && queue.events.back().is_some_and(is_older)
    }

    /// Whether this entry of the journal is parked, so that it need not be parked again.
    ///
    /// An event that is being sent does not count while a replay has parked older ones, since those
    /// would otherwise land on top of it.
    pub fn is_parked(&self, key: &str, sequence: u64) -> bool {
        let Some(queue) = self.queues.get(key) else {
            return false;
        };
        let first = self.waiting(key).next().map(|(id, _)| id);
        let is_open = |id| {
            self.cases
                .get(&id)
                .is_none_or(|case| !case.state.is_closed())
        };
        let counts = |id| first == Some(id) || self.sending != Some(id) && is_open(id);
        queue
            .at_sequence(CURRENT_JOURNAL, sequence)
            .any(|(place, _)| counts(place.id))
    }

    /// The journal sequences of the newest `count` events that are parked, by key.
    pub fn newest(&self, count: usize) -> HashMap<String, u64> {
        let current = self
            .places
            .values()
            .filter(|(_, place)| place.journal == CURRENT_JOURNAL);
        let mut newest: Vec<(u64, &Arc<str>)> =
            current.map(|(key, place)| (place.sequence, key)).collect();
        newest.sort_unstable_by(|a, b| b.cmp(a));
        newest
            .into_iter()
            .take(count)
            .rev()
            .map(|(sequence, key)| (key.to_string(), sequence))
            .collect()
    }

    /// The hashes of all parked events' keys.
    pub fn event_hashes(&self) -> HashSet<u64> {
        self.queues
            .values()
            .flat_map(|queue| &queue.events)
            .map(|(_, event)| event.event)
            .collect()
    }

    /// The events that an owner may have been sending at this time: each one's key, and the hash of
    /// the event key that it is sent under.
    pub fn sendable(&self, now: Timestamp) -> Vec<(String, u64)> {
        let sendable = self.queues.keys().filter_map(|key| {
            let (id, event) = self.waiting(key).next()?;
            let Some(case) = self.cases.get(&id) else {
                return Some((key.to_string(), event.event));
            };
            let is_due = case
                .due
                .is_some_and(|due| due <= now || case.unproven_failure.is_some());
            (is_due && case.state != State::Pending)
                .then(|| (key.to_string(), case.replacement.unwrap_or(event.event)))
        });
        sendable.collect()
    }

    /// Puts off the next attempt at an event that has failed again without getting a case.
    pub fn suspend(&mut self, id: u64, now: Timestamp) {
        if let Some((key, place)) = self.places.get(&id).cloned()
            && let Some(queue) = self.queues.get_mut(&key)
        {
            let position = queue.position(place);
            queue.events[position].1.failed_at = Some(now);
            self.reschedule(&key);
        }
    }

    /// Says whether the hold changes anything.
    pub fn add_hold(&mut self, hold: &Hold, now: Timestamp) -> bool {
        let is_new = self.holds.add(hold, now);
        self.reschedule(&hold.sequence_key);
        is_new
    }

    pub fn expire_holds(&mut self, now: Timestamp) {
        for key in self.holds.expire(now) {
            self.reschedule(&key);
        }
    }

    /// Takes note of how the target is doing, which may show cases to have been no fault of their own.
    pub fn follow_target(&mut self, target: TargetHistory) {
        let earlier = std::mem::replace(&mut self.target, target);
        if earlier.recovered_at != target.recovered_at {
            self.reschedule_all();
        }
        let Some(since) = target.failing_since else {
            return;
        };
        let recovered = target.recovered_at.filter(|recovered| *recovered >= since);
        let until = recovered.and_then(|at| at.checked_add(scaled(CASE_LAG)).ok());
        let outage = since..=until.unwrap_or(Timestamp::MAX);
        for (id, case) in &self.cases {
            if case.state == State::Skipped
                && case.unproven_failure.is_some_and(|at| outage.contains(&at))
            {
                self.chores.entry(*id).or_insert(Chore::Reopen);
            }
        }
    }

    pub fn set_sending(&mut self, id: Option<u64>) {
        self.sending = id;
    }

    /// Says whether an event from the journal may be sent now. If so, none of its key's parked events
    /// is sent until [`ParkedIndex::end_in_flight`].
    pub fn begin_in_flight(&mut self, event: &Envelope, now: Timestamp) -> bool {
        let key = &event.sequence_key;
        if self.holds(key) || self.holds.delay(key, &event.event_key, now) {
            return false;
        }
        self.in_flight.insert(key_hash(key));
        true
    }

    pub fn end_in_flight(&mut self, key: &str) {
        self.in_flight.remove(&key_hash(key));
    }

    pub fn clear_in_flight(&mut self) {
        self.in_flight.clear();
    }

    /// Adds an event. Events must be added in the order of their ids.
    pub fn park(&mut self, id: u64, parked: &Parked) {
        let key = &*parked.envelope.sequence_key;
        let known = self.queues.get_key_value(key);
        let key = known.map_or_else(|| key.into(), |(key, _)| key.clone());
        let place = Place {
            journal: self.rank_of(&parked.journal_id),
            sequence: parked.journal_sequence,
            id,
        };
        let event = EventSummary {
            record: parked.envelope.refetchable().map(keys::number),
            stand_in: parked.stand_in,
            event: keys::number(&parked.envelope.event_key),
            failed_at: parked.failed_at,
        };
        let queue = self.queues.entry(key.clone()).or_insert_with(|| Queue {
            events: VecDeque::with_capacity(1),
            turn: None,
            last_served: self.removed,
        });
        queue.events.insert(queue.position(place), (place, event));
        self.reschedule(&key);
        self.places.insert(id, (key, place));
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
        let Some((key, _)) = self.places.get(&case.id).cloned() else {
            return;
        };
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
            is_requested: request.is_some(),
            collapse_asked: request.is_some_and(|request| request.verb == Verb::Collapse),
            replacement: case
                .replacement
                .as_ref()
                .map(|replacement| keys::number(&replacement.event_key)),
            unproven_failure: case.may_be_outage.then_some(case.last_failure),
        };
        self.cases.insert(case.id, summary);
        self.reschedule(&key);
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
        queue.events.remove(queue.position(place));
        self.removed += 1;
        queue.last_served = self.removed;
        let is_empty = queue.events.is_empty();
        self.reschedule(&key);
        if is_empty {
            self.queues.remove(&key);
        }
    }

    /// An event's id, and what to do with it.
    pub fn next_chore(&self) -> Option<(u64, Chore)> {
        self.chores
            .first_key_value()
            .map(|(id, chore)| (*id, *chore))
    }

    /// The event to send now, or else the one that is due first. Ask only when there is no chore.
    /// `requests_first` puts operators' requests before the other events that are due.
    pub fn next_due(&self, now: Timestamp, requests_first: bool) -> Option<DueEvent> {
        let is_idle =
            |key: &str| self.in_flight.is_empty() || !self.in_flight.contains(&key_hash(key));
        let (turn, key) = self.schedule.next(now, requests_first, is_idle)?;
        Some(DueEvent {
            due: turn.due,
            key: key.to_string(),
            id: turn.id,
            has_case: self.has_case(turn.id),
            collapse: turn.collapse,
        })
    }

    fn reschedule(&mut self, key: &str) {
        let turn = self.turn_of(key);
        let Some(queue) = self.queues.get_mut(key) else {
            return;
        };
        let earlier = std::mem::replace(&mut queue.turn, turn);
        let shared = earlier.and_then(|earlier| self.schedule.remove(&earlier));
        if let Some(turn) = turn {
            self.schedule
                .insert(turn, shared.unwrap_or_else(|| key.into()));
        }
    }

    pub(super) fn reschedule_all(&mut self) {
        for key in Vec::from_iter(self.queues.keys().cloned()) {
            self.reschedule(&key);
        }
    }

    /// `None` if the key has nothing to send until somebody acts.
    fn turn_of(&self, key: &str) -> Option<Turn> {
        let (id, event) = self.waiting(key).next()?;
        let case = self.cases.get(&id);
        let occasion = match case {
            Some(case) if case.is_requested => Occasion::Request,
            None if event.failed_at.is_none() => Occasion::Release,
            _ => Occasion::Retry,
        };
        let (due, sent_as) = match case {
            None => {
                let after_failure = event
                    .failed_at
                    .and_then(|at| at.checked_add(scaled(SUSPECT_WAITS)).ok());
                (after_failure.unwrap_or(Timestamp::MIN), Some(event.event))
            }
            Some(case) if self.collapses(key, case) => (Timestamp::UNIX_EPOCH, None),
            Some(case) => (
                self.due(case)?,
                Some(case.replacement.unwrap_or(event.event)),
            ),
        };
        Some(Turn {
            due: due.max(self.holds.allow_from(key, sent_as)),
            last_served: self.queues.get(key)?.last_served,
            id,
            collapse: sent_as.is_none(),
            occasion,
        })
    }

    /// A case that may have failed for an outage is due as soon as that is over.
    fn due(&self, case: &CaseSummary) -> Option<Timestamp> {
        let due = case.due?;
        match (case.unproven_failure, self.target.recovered_at) {
            (Some(failed), Some(recovered))
                if failed < recovered && case.state != State::Pending =>
            {
                Some(due.min(recovered))
            }
            _ => Some(due),
        }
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
        let queue = self.queues.get(key).into_iter();
        queue
            .flat_map(|queue| &queue.events)
            .map(|(place, event)| (place.id, *event))
            .filter(|(id, _)| !self.is_skipped(*id))
    }
}
