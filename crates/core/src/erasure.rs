//! Which events `handoff erase` has erased. Edges do not store them again, and workers do not send
//! them, whether or not the command got as far as removing them.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::hospital::{Case, Parked};
use crate::{ChangeType, Envelope, Incomplete, keys};

/// Says that all which happened to some records, up to a time, is erased. It is kept for good.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Erasure {
    pub at: Timestamp,
    /// `None` for every source.
    pub source: Option<String>,
    /// Digests, since an id may itself be a value, such as an email address.
    records: Vec<String>,
    /// The records' deletions may not have been captured yet. A later erasure says when they have.
    #[serde(default, rename = "awaitsDeletions")]
    awaits_deletions: bool,
}

impl Erasure {
    pub fn new(at: Timestamp, source: Option<&str>, ids: &[&str], awaits_deletions: bool) -> Self {
        Self {
            at,
            awaits_deletions,
            source: source.map(str::to_owned),
            records: ids.iter().map(|id| keys::digest([*id])).collect(),
        }
    }
}

/// Every erasure, by the digest of a record's id.
#[derive(Clone, Default)]
pub struct Erasures(HashMap<String, Vec<Erasure>>);

impl Erasures {
    pub fn add(&mut self, mut erasure: Erasure) {
        for record in std::mem::take(&mut erasure.records) {
            self.0.entry(record).or_default().push(erasure.clone());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// When the record with this id was first erased.
    pub fn first_of(&self, id: &str) -> Option<Timestamp> {
        self.0
            .get(&keys::digest([id]))?
            .iter()
            .map(|erasure| erasure.at)
            .min()
    }

    /// Since when the deletion of the record with this id has been awaited.
    pub fn awaited_since(&self, id: &str) -> Option<Timestamp> {
        let erasures = self.0.get(&keys::digest([id]))?.iter();
        let settled = erasures
            .clone()
            .filter(|it| !it.awaits_deletions)
            .map(|it| it.at)
            .max();
        erasures
            .map(|it| it.at)
            .filter(|at| Some(*at) > settled)
            .min()
    }

    /// When the event's record was last erased, which may be before the event.
    pub fn of_record(&self, event: &Envelope) -> Option<Timestamp> {
        if self.is_empty() {
            return None;
        }
        self.on_record_of(event).map(|erasure| erasure.at).max()
    }

    fn on_record_of(&self, event: &Envelope) -> impl Iterator<Item = &Erasure> {
        let erasures = self.0.get(&keys::digest([event.erasable_id()]));
        let is_of_source =
            |it: &&Erasure| it.source.as_ref().is_none_or(|name| *name == event.source);
        erasures.into_iter().flatten().filter(is_of_source)
    }

    /// When the event was last erased. A row that a reconcile or a poll reads afterwards is not,
    /// however old its last change: the record still exists, and targets must converge on it.
    pub fn of_event(&self, event: &Envelope) -> Option<Timestamp> {
        self.of_record(event).filter(|at| event.is_before(*at))
    }

    /// Whether the event must be neither stored nor sent.
    pub fn drops(&self, event: &Envelope) -> bool {
        self.of_event(event).is_some() && !event.may_be_deletion()
    }

    /// Whether an event that has just been captured may be stored. An erased deletion may. It
    /// keeps the fields that Salesforce has enriched it with only if it is awaited, since a target may
    /// know the record by those.
    pub fn admit(&self, event: &mut Envelope) -> bool {
        if self.of_event(event).is_none() {
            return true;
        }
        let is_settled = |it: &Erasure| !it.awaits_deletions && event.is_before(it.at);
        if event.refetchable().is_some() && self.on_record_of(event).any(is_settled) {
            event.fields.clear();
        }
        event.may_be_deletion()
    }

    /// Whether the hospital's message must go. Even a deletion's can hold the target's answer.
    pub fn taints(&self, parked: &Parked) -> bool {
        let erased_at = self.of_event(&parked.envelope);
        erased_at.is_some() && erased_at != parked.after_erasure
    }
}

impl Envelope {
    /// What `handoff erase` knows this event by: its record's id or, without one, its sequence key
    /// or, if a whole source or partition shares that, its event key.
    pub fn erasable_id(&self) -> &str {
        erasable_id(
            &self.record_id,
            &self.sequence_key,
            &self.source,
            &self.event_key,
        )
    }

    fn is_before(&self, erasure: Timestamp) -> bool {
        self.received_at <= erasure || self.reason.is_none() && self.commit_timestamp <= erasure
    }

    /// A gap has no values, and becomes a `DELETE` at delivery if its record is gone.
    pub fn may_be_deletion(&self) -> bool {
        self.change_type == ChangeType::Delete || self.incomplete == Some(Incomplete::Gap)
    }
}

impl Parked {
    /// A collapsed case counts too, since it may stand for a deletion that has left the hospital.
    pub fn may_be_deletion(&self, case: Option<&Case>) -> bool {
        let Some(case) = case else {
            return self.envelope.may_be_deletion();
        };
        let refetches = case.replacement.as_ref().is_some_and(|it| it.refetch);
        !case.state.is_closed() && (refetches || self.envelope.may_be_deletion())
    }
}

impl Case {
    /// See [`Envelope::erasable_id`].
    pub fn erasable_id(&self) -> &str {
        erasable_id(
            &self.record_id,
            &self.sequence_key,
            &self.source,
            &self.event_key,
        )
    }
}

fn erasable_id<'a>(
    record_id: &'a Option<String>,
    sequence_key: &'a str,
    source: &str,
    event_key: &'a str,
) -> &'a str {
    let is_partition = |rest: &str| {
        rest.strip_prefix(':')
            .is_some_and(|number| number.parse::<u32>().is_ok())
    };
    let after_source = sequence_key.strip_prefix(source);
    let is_shared = after_source.is_some_and(|rest| rest.is_empty() || is_partition(rest));
    match record_id {
        Some(id) => id,
        None if is_shared => event_key,
        None => sequence_key,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_happened_to_the_record_before_its_erasure_is_dropped() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut erasures = Erasures::default();
        erasures.add(Erasure::new(at(100), Some("people"), &["ada"], false));
        let old = Envelope {
            record_id: Some("ada".into()),
            commit_timestamp: at(50),
            received_at: at(51),
            ..Envelope::new("key".into(), "people", "", "Person", ChangeType::Update)
        };
        let recaptured = Envelope {
            received_at: at(200),
            ..old.clone()
        };
        #[rustfmt::skip]
        let cases = [
            ("a stored change", true, old.clone()),
            ("the same, captured again", true, recaptured.clone()),
            ("a stored message dated in the future", true, Envelope { commit_timestamp: at(900), ..old.clone() }),
            ("a message that has only a key", true, Envelope { record_id: None, sequence_key: "ada".into(), ..old.clone() }),
            ("a later change", false, Envelope { commit_timestamp: at(199), ..recaptured.clone() }),
            ("a later reading", false, Envelope { reason: Some("manual".into()), ..recaptured }),
            ("its deletion", false, Envelope { change_type: ChangeType::Delete, ..old.clone() }),
            ("a gap", false, Envelope { incomplete: Some(Incomplete::Gap), ..old.clone() }),
            ("its child", false, Envelope { record_id: Some("bob".into()), sequence_key: "ada".into(), ..old.clone() }),
            ("another source's namesake", false, Envelope { source: "ships".into(), ..old }),
        ];
        for (name, is_dropped, event) in cases {
            assert_eq!(erasures.drops(&event), is_dropped, "{name}");
        }
    }
}
