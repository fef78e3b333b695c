//! What one shard of one route has in the hospital, and what its owner should do next.
//!
//! A ward is only an index. Built afresh from the stored events and cases, at whatever step a crash left them, it
//! gives the same next step.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;

use super::{Case, Parked, Policy, State, Verb};
use crate::keys;

/// Work that sends nothing, so neither an outage nor a pause delays it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Chore {
    OpenCase,
    AcceptRequest,
    /// The case is closed, and its event is still stored.
    Remove,
}

/// The oldest event of a held key, which is due to be sent.
#[derive(Debug, PartialEq)]
pub struct Turn {
    pub key: String,
    pub id: u64,
    pub has_case: bool,
    pub collapse: bool,
}

/// The steps that follow marking the head's case. A crash part-way leaves each record a fresh read and then the
/// newest of its events, which ends in the same state.
#[derive(Debug, Default, PartialEq)]
pub struct Collapse {
    /// Events whose record first needs a stand-in.
    pub stand_in_for: Vec<u64>,
    /// Events to remove afterwards, oldest first.
    pub covered: Vec<u64>,
}

#[derive(Clone, Copy)]
struct Slot {
    record: Option<u64>,
    stand_in: bool,
}

/// One key's events by journal sequence and id.
type Line = BTreeMap<(u64, u64), Slot>;

/// As much of a case as decides whose turn it is.
struct Mark {
    key: String,
    state: State,
    due: Option<Timestamp>,
    may_collapse: bool,
    refetches: bool,
    collapse_asked: bool,
}

pub struct ParkedIndex {
    policy: Policy,
    lines: HashMap<String, Line>,
    marks: HashMap<u64, Mark>,
    chores: BTreeMap<u64, (String, Chore)>,
    /// The key whose event is on its way straight from the journal.
    in_flight: Option<String>,
    /// The parked event that is being sent now.
    leaving: Option<u64>,
}

impl ParkedIndex {
    pub fn new(policy: Policy) -> Self {
        let (lines, marks, chores) = Default::default();
        Self {
            policy,
            lines,
            marks,
            chores,
            in_flight: None,
            leaving: None,
        }
    }

    /// A cheap sign that there is work which should not wait for the owner's next look.
    pub fn needs_rounds(&self) -> bool {
        !self.chores.is_empty() || self.lines.len() > self.marks.len()
    }

    pub fn has_cases(&self) -> bool {
        !self.marks.is_empty()
    }

    pub fn has_case(&self, id: u64) -> bool {
        self.marks.contains_key(&id)
    }

    pub fn holds(&self, key: &str) -> bool {
        self.waiting(key).next().is_some()
    }

    /// Whether this journal entry is parked now. One that was skipped, and comes again on a replay, is not. Nor is
    /// one that is leaving while a replay has parked older ones, since those would otherwise end on top of it.
    pub fn is_parked(&self, key: &str, journal_sequence: u64) -> bool {
        let same_entry = (journal_sequence, 0)..=(journal_sequence, u64::MAX);
        let head = self.waiting(key).next().map(|(id, _)| id);
        let stays = |id: u64| {
            self.leaving != Some(id)
                && self
                    .marks
                    .get(&id)
                    .is_none_or(|mark| mark.state.holds_key())
        };
        self.lines.get(key).is_some_and(|line| {
            line.range(same_entry)
                .any(|((_, id), _)| head == Some(*id) || stays(*id))
        })
    }

    /// The journal sequence of the newest event that is parked.
    pub fn newest(&self) -> Option<u64> {
        let entries = self.lines.values().flat_map(BTreeMap::keys);
        entries
            .filter(|(_, id)| !self.is_skipped(*id))
            .map(|(sequence, _)| *sequence)
            .max()
    }

    pub fn set_leaving(&mut self, id: Option<u64>) {
        self.leaving = id;
    }

    pub fn set_in_flight(&mut self, key: Option<&str>) {
        self.in_flight = key.map(str::to_owned);
    }

    pub fn park(&mut self, id: u64, parked: &Parked) {
        let key = &parked.envelope.sequence_key;
        let slot = Slot {
            record: parked.envelope.refetchable().map(keys::number),
            stand_in: parked.stand_in,
        };
        self.lines
            .entry(key.clone())
            .or_default()
            .insert((parked.journal_sequence, id), slot);
        if parked.setback.is_some() {
            self.chores.insert(id, (key.clone(), Chore::OpenCase));
        }
    }

    /// Takes note of a case as it is stored. One whose event has left is of no concern.
    pub fn observe(&mut self, case: &Case) {
        let key = &case.sequence_key;
        let places = [case.journal_sequence, 0].map(|sequence| (sequence, case.id));
        if !self
            .lines
            .get(key)
            .is_some_and(|line| places.iter().any(|place| line.contains_key(place)))
        {
            return;
        }
        match &case.request {
            _ if case.state.is_closed() => {
                self.chores.insert(case.id, (key.clone(), Chore::Remove))
            }
            Some(request) if !request.accepted => self
                .chores
                .insert(case.id, (key.clone(), Chore::AcceptRequest)),
            _ => self.chores.remove(&case.id),
        };
        let mark = Mark {
            key: key.clone(),
            state: case.state,
            due: case.next_attempt,
            may_collapse: case.is_refetchable() && !case.needs_review && case.request.is_none(),
            refetches: case
                .replacement
                .as_ref()
                .is_some_and(|replacement| replacement.refetch),
            collapse_asked: case
                .request
                .as_ref()
                .is_some_and(|request| request.verb == Verb::Collapse),
        };
        self.marks.insert(case.id, mark);
    }

    pub fn remove(&mut self, key: &str, id: u64) {
        self.marks.remove(&id);
        self.chores.remove(&id);
        let Some(line) = self.lines.get_mut(key) else {
            return;
        };
        if let Some(place) = line.keys().find(|place| place.1 == id).copied() {
            line.remove(&place);
        }
        if line.is_empty() {
            self.lines.remove(key);
        }
    }

    /// The key, the event and what to do with it.
    pub fn chore(&self) -> Option<(String, u64, Chore)> {
        self.chores
            .first_key_value()
            .map(|(id, (key, chore))| (key.clone(), *id, *chore))
    }

    /// The turn that is due first, and when. Ask only when there is no chore. Releases go before retries, so that a
    /// mended key catches up even while thousands of others keep failing.
    pub fn turn(&self) -> Option<(Timestamp, Turn)> {
        let idle = self
            .lines
            .keys()
            .filter(|key| self.in_flight.as_ref() != Some(key));
        let (due, id, collapse, key) = idle
            .filter_map(|key| {
                let (id, _) = self.waiting(key).next()?;
                match self.marks.get(&id) {
                    None => Some((Timestamp::MIN, id, false, key)),
                    Some(mark) if self.collapses(mark) => {
                        Some((Timestamp::UNIX_EPOCH, id, true, key))
                    }
                    Some(mark) => Some((mark.due?, id, false, key)),
                }
            })
            .min()?;
        Some((
            due,
            Turn {
                key: key.clone(),
                id,
                has_case: self.has_case(id),
                collapse,
            },
        ))
    }

    fn collapses(&self, head: &Mark) -> bool {
        if head.collapse_asked {
            return true;
        }
        if self.policy != Policy::Collapse || !head.may_collapse || head.state == State::Pending {
            return false;
        }
        match head.refetches {
            true => self
                .waiting(&head.key)
                .skip(1)
                .any(|(_, slot)| !slot.stand_in),
            false => head.state.is_stuck(),
        }
    }

    pub fn plan_collapse(&self, key: &str) -> Collapse {
        let mut waiting = self.waiting(key);
        let mut reread: HashSet<u64> = waiting
            .next()
            .and_then(|(_, head)| head.record)
            .into_iter()
            .collect();
        let mut plan = Collapse::default();
        for (id, slot) in waiting {
            let Some(record) = slot.record else { continue };
            let is_first = reread.insert(record);
            if is_first && !slot.stand_in {
                plan.stand_in_for.push(id);
            }
            if !(is_first && slot.stand_in) {
                plan.covered.push(id);
            }
        }
        plan
    }

    fn is_skipped(&self, id: u64) -> bool {
        self.marks
            .get(&id)
            .is_some_and(|mark| mark.state == State::Skipped)
    }

    fn waiting(&self, key: &str) -> impl Iterator<Item = (u64, Slot)> {
        let line = self.lines.get(key).into_iter().flatten();
        line.map(|((_, id), slot)| (*id, *slot))
            .filter(|(id, _)| !self.is_skipped(*id))
    }
}
