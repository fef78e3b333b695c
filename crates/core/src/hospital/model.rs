//! The index and the case state machine against a model. A target that applies what it is sent must
//! end equal to the org, whatever fails, whatever operators ask, and wherever the owner crashes.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::config::{Period, Retry};
use crate::failure::{Failure, Stage};
use crate::{ChangeType, Envelope};

struct Model {
    random: fastrand::Rng,
    rules: Rules,
    now: Timestamp,
    /// Each record's newest change. A record's key is its first letter.
    org: BTreeMap<String, u64>,
    target: BTreeMap<String, u64>,
    /// Journal sequences of the events delivered as themselves, by key.
    delivered: BTreeMap<String, Vec<u64>>,
    /// Records that lost an event to a skip or a discard.
    given_up: BTreeSet<String>,
    healthy: bool,
    events: u64,
    ids: u64,
    parked: BTreeMap<u64, Parked>,
    cases: BTreeMap<u64, Case>,
    index: ParkedIndex,
}

impl Model {
    fn new(seed: u64, policy: Policy) -> Self {
        let retry = Retry {
            budget: Period::seconds(20),
            first: Period::seconds(5),
            max: Period::seconds(10),
        };
        Self {
            random: fastrand::Rng::with_seed(seed),
            rules: Rules { policy, retry },
            now: Timestamp::UNIX_EPOCH + SignedDuration::from_hours(1),
            org: BTreeMap::new(),
            target: BTreeMap::new(),
            delivered: BTreeMap::new(),
            given_up: BTreeSet::new(),
            healthy: false,
            events: 0,
            ids: 0,
            parked: BTreeMap::new(),
            cases: BTreeMap::new(),
            index: ParkedIndex::new(policy, ""),
        }
    }

    fn send(&mut self, parked: &Parked, refetch: bool) -> Result<(), Setback> {
        if !self.healthy && self.random.bool() {
            let failure = if self.random.bool() {
                Failure::permanent("400")
            } else {
                Failure::retryable("500")
            };
            return Err(Setback::Failed {
                stage: Stage::Target,
                failure,
                progress: None,
            });
        }
        let record = parked.envelope.record_id.clone().unwrap();
        if refetch || parked.stand_in {
            self.target.insert(record.clone(), self.org[&record]);
        } else {
            self.target.insert(record, parked.journal_sequence);
            self.delivered
                .entry(parked.envelope.sequence_key.clone())
                .or_default()
                .push(parked.journal_sequence);
        }
        Ok(())
    }

    fn park(&mut self, parked: Parked) {
        self.ids += 1;
        self.index.park(self.ids, &parked);
        self.parked.insert(self.ids, parked);
    }

    fn change(&mut self, id: u64, change: impl FnOnce(&mut Case)) {
        let fresh = Case::new(id, "erp", 0, "http", &self.parked[&id], self.now);
        let case = self.cases.entry(id).or_insert(fresh);
        change(case);
        if matches!(case.state, State::Skipped | State::Discarded) {
            self.given_up.extend(case.record_id.clone());
        }
        self.index.observe(case);
    }

    fn remove(&mut self, id: u64) {
        self.parked.remove(&id).unwrap();
        self.index.remove(id);
    }

    fn arrive(&mut self) {
        let record = self.random.choice(["a1", "a2", "a3", "b1"]).unwrap();
        self.events += 1;
        self.org.insert(record.to_owned(), self.events);
        let mut envelope = Envelope::new(
            self.events.to_string(),
            "s",
            "t",
            "Account",
            ChangeType::Update,
        );
        envelope.record_id = Some(record.to_owned());
        envelope.sequence_key = record[..1].to_owned();
        let parked = Parked::new("", self.events, envelope);
        if self.index.holds(&record[..1]) {
            self.park(parked);
        } else if let Err(setback) = self.send(&parked, false) {
            self.park(Parked {
                setback: Some(setback),
                ..parked
            });
        }
    }

    fn ask(&mut self, id: u64, verb: Verb) {
        let request = Request {
            verb,
            who: "operator".into(),
            why: None,
            at: self.now,
            accepted: false,
        };
        let case = self.cases.get_mut(&id).unwrap();
        if case.ask(request.clone()).is_ok() {
            assert!(
                matches!(case.ask(request), Err(Refusal::Busy { .. })),
                "a second operator must be refused"
            );
            self.index.observe(case);
        }
    }

    fn crashes(&mut self) -> bool {
        let crashes = !self.healthy && self.random.u8(..6) == 0;
        if crashes {
            self.index = ParkedIndex::new(self.rules.policy, "");
            self.parked
                .iter()
                .for_each(|(id, parked)| self.index.park(*id, parked));
            self.cases
                .values()
                .for_each(|case| self.index.observe(case));
        }
        crashes
    }

    /// One step of the owner. Says whether there was anything to do.
    fn work(&mut self) -> bool {
        let Self { rules, now, .. } = *self;
        let requests_first = self.random.bool();
        let scheduled = self.index.next_due(now, requests_first);
        self.index.reschedule_all();
        assert_eq!(
            scheduled,
            self.index.next_due(now, requests_first),
            "a turn was out of date"
        );
        if let Some((id, chore)) = self.index.next_chore() {
            let setback = self.parked[&id].setback.clone();
            match chore {
                Chore::OpenCase => {
                    self.change(id, |case| case.set_back(setback.unwrap(), rules, true, now))
                }
                Chore::AcceptRequest => self.change(id, |case| case.accept(now)),
                Chore::Reopen => self.change(id, |case| case.reopen(now)),
                Chore::Remove => self.remove(id),
            }
            return true;
        }
        let Some(next) = scheduled else {
            return false;
        };
        self.now = self.now.max(next.due);
        if next.collapse && !self.collapse(&next) {
            return true;
        }
        let replacement = self
            .cases
            .get(&next.id)
            .and_then(|case| case.replacement.clone());
        match self.send(
            &self.parked[&next.id].clone(),
            replacement.is_some_and(|new| new.refetch),
        ) {
            Ok(()) if next.has_case => {
                self.change(next.id, |case| case.resolve(Resolution::Delivered, now))
            }
            Ok(()) => self.remove(next.id),
            Err(setback) => self.change(next.id, |case| case.set_back(setback, rules, true, now)),
        }
        true
    }

    fn collapse(&mut self, next: &DueEvent) -> bool {
        let plan = self.index.plan_collapse(&next.key);
        let now = self.now;
        self.change(next.id, |case| case.collapse(true, now));
        for id in plan.stand_in_for {
            if self.crashes() {
                return false;
            }
            self.park(Parked {
                stand_in: true,
                setback: None,
                ..self.parked[&id].clone()
            });
        }
        for id in plan.covered {
            if self.crashes() {
                return false;
            }
            if self.index.has_case(id) {
                self.change(id, |case| {
                    case.resolve(Resolution::CollapsedWith(next.id), now)
                });
            }
            self.remove(id);
        }
        true
    }
}

#[test]
fn every_history_ends_in_order_and_equal_to_the_org() {
    for seed in 0..600 {
        let mut model = Model::new(
            seed,
            [Policy::Block, Policy::Skip, Policy::Collapse][seed as usize % 3],
        );
        for _ in 0..120 {
            match model.random.u8(..10) {
                0..4 => model.arrive(),
                4..8 => drop(model.work()),
                8 => drop(model.crashes()),
                _ => {
                    let verbs = [
                        Verb::Retry,
                        Verb::Refetch,
                        Verb::Collapse,
                        Verb::Skip,
                        Verb::Discard,
                    ];
                    let verb = model
                        .random
                        .choice(verbs.into_iter().take(3 + seed as usize % 2 * 2))
                        .unwrap();
                    if let Some(id) = model
                        .random
                        .choice(model.cases.keys().copied().collect::<Vec<_>>())
                    {
                        model.ask(id, verb);
                    }
                }
            }
        }
        model.healthy = true;
        for _ in 0..2 {
            assert!(
                (0..10_000).any(|_| !model.work()),
                "seed {seed}: the owner never rests"
            );
            model
                .cases
                .keys()
                .copied()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|id| model.ask(id, Verb::Retry));
        }
        assert!(
            model.parked.is_empty(),
            "seed {seed}: events are left behind"
        );
        assert!(
            model
                .delivered
                .values()
                .all(|order| order.is_sorted_by(|a, b| a < b)),
            "seed {seed}: out of order"
        );
        let discarded = model
            .cases
            .values()
            .any(|case| case.state == State::Discarded);
        for (record, newest) in &model.org {
            if !(discarded && model.given_up.contains(record)) {
                assert_eq!(
                    model.target.get(record),
                    Some(newest),
                    "seed {seed}: {record} is stale"
                );
            }
        }
    }
}

#[test]
fn retries_are_spent_only_while_the_clock_runs() {
    let model = Model::new(0, Policy::Block);
    let envelope = Envelope::new("key".into(), "s", "t", "Account", ChangeType::Update);
    let parked = Parked::new("", 1, envelope);
    let mut case = Case::new(1, "erp", 0, "http", &parked, model.now);
    let failed = || Setback::Failed {
        stage: Stage::Target,
        failure: Failure::retryable("500"),
        progress: None,
    };
    for _ in 0..100 {
        case.set_back(failed(), model.rules, false, model.now);
    }
    assert_eq!(
        (case.state, case.history.len()),
        (State::RetryableError, 20)
    );
    for _ in 0..4 {
        case.set_back(failed(), model.rules, true, model.now);
    }
    assert_eq!((case.state, case.next_attempt), (State::ManualReview, None));
}

#[test]
fn only_an_event_that_would_follow_leaving_events_is_paced() {
    let mut index = ParkedIndex::new(Policy::Block, "");
    let mut envelope = Envelope::new("event".into(), "s", "t", "Account", ChangeType::Update);
    envelope.sequence_key = "key".into();
    index.park(1, &Parked::new("", 100, envelope.clone()));
    assert!(index.is_catching_up("key", 101));
    assert!(!index.is_catching_up("key", 5), "a replay must not wait");
    assert!(!index.is_catching_up("other", 101));

    let mut failed = Parked::new("", 50, envelope);
    failed.setback = Some(Setback::Failed {
        stage: Stage::Target,
        failure: Failure::permanent("400"),
        progress: None,
    });
    index.park(2, &failed);
    assert!(!index.is_catching_up("key", 101));
}
