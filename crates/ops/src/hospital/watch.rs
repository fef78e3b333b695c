//! Watching the cases that hold a command's request. It reads each write once, so its cost grows
//! with what workers do, and not with how long they take.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;
use handoff_core::hospital::Case;
use handoff_journal::{CaseChange, CaseKey, Journal};
use jiff::Timestamp;

use super::obstacle::reason_to_give_up;
use super::outcome::{Asked, Ending, Outcome};
use super::release::Freed;
use super::summary::SharedTexts;
use crate::Result;

/// How many waiting cases are read one by one while nothing moves.
const CASES_PROBED: usize = 16;

pub struct Watch<'a> {
    journal: &'a Journal,
    /// With `at`, this tells the command's requests from others.
    who: &'a str,
    at: Timestamp,
    /// Every write to the cases up to here has been read.
    revision: u64,
    waiting: BTreeMap<CaseKey, Asked>,
    outcomes: Vec<Outcome>,
    freed: Vec<Freed>,
    texts: SharedTexts,
}

impl<'a> Watch<'a> {
    /// Call it before the first request is written.
    pub async fn begin(journal: &'a Journal, who: &'a str, at: Timestamp) -> Result<Self> {
        Ok(Self {
            journal,
            who,
            at,
            revision: journal.hospital().revision().await?,
            waiting: BTreeMap::new(),
            outcomes: Vec::new(),
            freed: Vec::new(),
            texts: SharedTexts::default(),
        })
    }

    /// Call it before the next look.
    pub fn wait_for(&mut self, key: CaseKey, asked: Asked) {
        self.waiting.insert(key, asked);
    }

    pub fn add(&mut self, outcome: Outcome) {
        self.outcomes.push(outcome);
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn done(&self) -> usize {
        self.outcomes.len()
    }

    /// Says whether a worker has taken up or finished any request since the last look.
    pub async fn look(&mut self) -> Result<bool> {
        let hospital = self.journal.hospital();
        let mut has_moved = false;
        let mut revision = self.revision;
        let note = |change: CaseChange| {
            let asked = self.waiting.get(&change.key);
            if asked.is_some_and(|asked| asked.revision < change.revision) {
                has_moved |= self.note(change.key, change.case);
            }
        };
        hospital.follow_cases(&mut revision, note).await?;
        self.revision = revision;
        if has_moved {
            return Ok(true);
        }
        // A case that is erased, or that has expired already, leaves no write to read.
        let probed = Vec::from_iter(self.waiting.keys().take(CASES_PROBED).cloned());
        let cases = try_join_all(probed.iter().map(|key| hospital.case_at(key))).await?;
        for (key, case) in probed.into_iter().zip(cases) {
            has_moved |= self.note(key, case);
        }
        Ok(has_moved)
    }

    /// Takes note of a case as it is now. Says whether its request has moved on.
    fn note(&mut self, key: CaseKey, now: Option<Case>) -> bool {
        let Some(asked) = self.waiting.get_mut(&key) else {
            return false;
        };
        let request = now.as_ref().and_then(|case| case.request.as_ref());
        if let Some(own) = request.filter(|it| it.at == self.at && it.who == self.who) {
            return std::mem::replace(&mut asked.is_accepted, own.accepted) != own.accepted;
        }
        let (state, ending) = match &now {
            Some(case) => (case.state, asked.ending(case, &mut self.texts)),
            None => (asked.state, Ending::Gone),
        };
        self.outcomes
            .push(Outcome::new(key.id, Some(state), ending));
        self.waiting.remove(&key);
        if let Some(case) = now.filter(|case| !case.state.holds_key()) {
            self.freed.push(Freed {
                queue: self.journal.hospital().queue_of(&case),
                route: self.texts.share(&case.route),
                shard: case.shard,
                sequence_key: case.sequence_key,
            });
        }
        true
    }

    /// Why it is no use waiting any longer.
    pub async fn obstacle(&self, is_overdue: bool) -> Result<Option<String>> {
        let mut routes = BTreeSet::new();
        routes.extend(self.waiting.keys().map(|key| &*key.route));
        let needs_sending = self.waiting.values().all(Asked::sends);
        reason_to_give_up(self.journal, &routes, needs_sending, is_overdue).await
    }

    /// Every case's outcome, by id, and the keys that the cases have let go of.
    pub fn end(mut self) -> (Vec<Outcome>, Vec<Freed>) {
        for (key, asked) in self.waiting {
            let outcome = Outcome::new(key.id, Some(asked.state), Ending::Unfinished);
            self.outcomes.push(outcome);
        }
        self.outcomes.sort_unstable_by_key(|outcome| outcome.id);
        (self.outcomes, self.freed)
    }
}
