//! A place in a Pub/Sub stream. Siblings share a replay id, and resuming skips all that have it, so an id is only
//! resumed from once it is known to be complete.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Beyond these, the server's dedupe window recognises a repeat.
const KEYS_REMEMBERED: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replay {
    /// The last replay id whose events are all journaled, in base64.
    pub complete: Option<String>,
    /// The id after it, of which more events may come.
    open: Option<Open>,
    /// Older events are dropped, until one is not older.
    drop_before: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Open {
    id: String,
    committed: Timestamp,
    keys: Vec<String>,
}

/// Where one subscription stands in relation to the place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    /// It began at the tip, so all that it brings is new.
    FromTip,
    /// It began at the oldest event, and has not yet come to the first one that was journaled.
    Seeking,
    InStep,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrival {
    Drop,
    Keep,
    /// The event that was sought has expired, and others may have too.
    KeepAfterLoss,
}

impl Replay {
    pub(super) fn dropping_before(time: Timestamp) -> Self {
        Self {
            drop_before: Some(time),
            ..Self::default()
        }
    }

    /// Whether the stream has named any place, so that a loss after it would be noticed.
    pub fn is_anchored(&self) -> bool {
        self.complete.is_some() || self.open.is_some()
    }

    /// For a subscription after `complete` or, if there is none, from the oldest event.
    pub fn resumed(&self) -> Reading {
        if self.complete.is_none() && self.open.is_some() {
            Reading::Seeking
        } else {
            Reading::InStep
        }
    }

    /// Notes an event. An undecodable one has no commit time.
    pub fn arrive(
        &mut self,
        reading: &mut Reading,
        id: &str,
        committed: Option<Timestamp>,
        now: Timestamp,
    ) -> Arrival {
        let mut arrival = Arrival::Keep;
        match (*reading, &self.open) {
            (Reading::FromTip, _) => self.drop_before = None,
            (Reading::Seeking, Some(open)) if open.id != id => {
                if committed.is_none_or(|committed| committed <= open.committed) {
                    return Arrival::Drop;
                }
                (self.open, arrival) = (None, Arrival::KeepAfterLoss);
            }
            _ => {}
        }
        *reading = Reading::InStep;
        if self.open.as_ref().is_none_or(|open| open.id != id) {
            let next = Open {
                id: id.to_owned(),
                committed: committed.unwrap_or(now),
                keys: Vec::new(),
            };
            self.complete = self
                .open
                .replace(next)
                .map(|open| open.id)
                .or(self.complete.take());
        }
        match (committed, self.drop_before) {
            (Some(committed), Some(floor)) if committed < floor && arrival == Arrival::Keep => {
                return Arrival::Drop;
            }
            (Some(_), _) => self.drop_before = None,
            (None, _) => {}
        }
        arrival
    }

    /// Notes a key of the event that arrived last, and says whether it is still to be journaled.
    pub fn admit(&mut self, key: &str) -> bool {
        let Some(Open { keys, .. }) = &mut self.open else {
            return true;
        };
        let is_new = !keys.iter().any(|known| known == key);
        if is_new && keys.len() < KEYS_REMEMBERED {
            keys.push(key.to_owned());
        }
        is_new
    }

    /// Notes that the stream has nothing more through `id`. True if the event that was sought never came.
    pub fn keep_alive(&mut self, reading: &mut Reading, id: &str) -> bool {
        if id.is_empty() || self.complete.as_deref() == Some(id) {
            return false;
        }
        *self = Self {
            complete: Some(id.to_owned()),
            ..Self::default()
        };
        std::mem::replace(reading, Reading::InStep) == Reading::Seeking
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Offers events, each a replay id, a commit time and a key, and gives the keys to journal.
    fn offer(
        replay: &mut Replay,
        reading: &mut Reading,
        events: &[(&str, i64, &str)],
    ) -> Vec<String> {
        let kept = events.iter().filter(|(id, second, key)| {
            replay.arrive(reading, id, Some(at(*second)), at(0)) != Arrival::Drop
                && replay.admit(key)
        });
        kept.map(|(_, _, key)| key.to_string()).collect()
    }

    #[test]
    fn a_crash_after_any_event_skips_nothing_and_repeats_nothing() {
        let log = [
            ("a", 5, "old"),
            ("b", 5, "b1"),
            ("b", 5, "b2"),
            ("c", 5, "c1"),
            ("d", 6, "d1"),
            ("d", 6, "d2"),
        ];
        for crash in 2..=log.len() {
            let mut replay = Replay::dropping_before(at(0));
            let mut journal = offer(&mut replay, &mut Reading::FromTip, &log[1..crash]);
            let resume = log
                .iter()
                .rposition(|(id, ..)| Some(*id) == replay.complete.as_deref());
            let mut reading = replay.resumed();
            journal.extend(offer(
                &mut replay,
                &mut reading,
                &log[resume.map_or(0, |last| last + 1)..],
            ));
            assert_eq!(
                journal,
                ["b1", "b2", "c1", "d1", "d2"],
                "crash after {crash}"
            );
        }
    }

    #[test]
    fn seeking_leaves_the_place_alone_until_the_event_is_found_or_known_to_be_gone() {
        let mut replay = Replay::default();
        offer(&mut replay, &mut Reading::FromTip, &[("m", 10, "first")]);
        let (before, mut reading) = (replay.clone(), replay.resumed());
        assert!(offer(&mut replay, &mut reading, &[("k", 9, "k"), ("l", 10, "l")]).is_empty());
        assert_eq!(replay, before);

        assert!(replay.clone().keep_alive(&mut reading.clone(), "z"));
        assert_eq!(
            replay.arrive(&mut reading, "n", Some(at(11)), at(0)),
            Arrival::KeepAfterLoss
        );
        assert_eq!(
            replay.complete, None,
            "an expired id is nothing to resume from"
        );
    }

    #[test]
    fn old_events_are_dropped_across_a_crash_and_only_until_a_new_one_comes() {
        let mut replay = Replay::dropping_before(at(100));
        assert!(
            offer(
                &mut replay,
                &mut Reading::InStep,
                &[("a", 1, "a"), ("b", 2, "b")]
            )
            .is_empty()
        );
        let mut reading = replay.resumed();
        let events = [("b", 2, "b"), ("c", 100, "c"), ("d", 99, "late")];
        assert_eq!(offer(&mut replay, &mut reading, &events), ["c", "late"]);
    }

    #[test]
    fn a_keepalive_completes_its_id_and_remembered_keys_are_capped() {
        let (mut replay, mut reading) = (Replay::default(), Reading::FromTip);
        replay.arrive(&mut reading, "a", Some(at(1)), at(0));
        assert!((0..1000).all(|key| replay.admit(&key.to_string())));
        assert_eq!(replay.open.as_ref().unwrap().keys.len(), KEYS_REMEMBERED);
        assert!(!replay.keep_alive(&mut reading, "b"));
        assert_eq!(
            replay,
            Replay {
                complete: Some("b".into()),
                ..Replay::default()
            }
        );
    }
}
