//! Where to resume a Pub/Sub topic.
//!
//! Several events can share a replay id, and a subscription that resumes after an id skips them all.
//! So capture resumes only after an id whose events are all journaled, and recognises the events
//! that then come again by their keys.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Beyond these, the server's dedupe window recognises a repeat.
const KEYS_REMEMBERED: usize = 50;

/// The cursor of a Pub/Sub topic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplayCursor {
    /// The last replay id whose events are all journaled, in base64.
    pub complete: Option<String>,
    /// The id after it, of which more events may come.
    open: Option<OpenId>,
    /// Older events are dropped, until one is not older.
    pub(super) drop_before: Option<Timestamp>,
}

/// The newest replay id, with the keys of its events that are journaled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct OpenId {
    id: String,
    committed: Timestamp,
    keys: Vec<String>,
}

/// Where one subscription stands in relation to the cursor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SubscriptionState {
    /// It began at the tip, so all that it brings is new.
    FromTip,
    /// It began at the oldest event, and has not yet come to the first one that was journaled.
    Seeking,
    /// Its next event is the one that follows the cursor.
    InStep,
}

/// What to do with an event that has arrived.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrival {
    /// It is from before the cursor.
    Drop,
    Keep,
    /// The event that was sought has expired, and others may have too.
    KeepAfterLoss,
}

impl ReplayCursor {
    pub(super) fn dropping_before(time: Timestamp) -> Self {
        Self {
            drop_before: Some(time),
            ..Self::default()
        }
    }

    /// Whether Salesforce has given any replay id, so that a loss after it would be noticed.
    pub fn is_anchored(&self) -> bool {
        self.complete.is_some() || self.open.is_some()
    }

    /// The first state of a subscription after `complete` or, if there is none, from the oldest event.
    pub fn resumed(&self) -> SubscriptionState {
        if self.complete.is_none() && self.open.is_some() {
            SubscriptionState::Seeking
        } else {
            SubscriptionState::InStep
        }
    }

    /// Moves the cursor to an event, and says whether to journal it. An undecodable one has no commit time.
    pub fn arrive(
        &mut self,
        state: &mut SubscriptionState,
        id: &str,
        committed: Option<Timestamp>,
        now: Timestamp,
    ) -> Arrival {
        let mut arrival = Arrival::Keep;
        match (*state, &self.open) {
            (SubscriptionState::FromTip, _) => self.drop_before = None,
            (SubscriptionState::Seeking, Some(open)) if open.id != id => {
                if committed.is_none_or(|committed| committed <= open.committed) {
                    return Arrival::Drop;
                }
                self.open = None;
                arrival = Arrival::KeepAfterLoss;
            }
            _ => {}
        }
        *state = SubscriptionState::InStep;
        if self.open.as_ref().is_none_or(|open| open.id != id) {
            let next = OpenId {
                id: id.to_owned(),
                committed: committed.unwrap_or(now),
                keys: Vec::new(),
            };
            if let Some(previous) = self.open.replace(next) {
                self.complete = Some(previous.id);
            }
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
        let Some(OpenId { keys, .. }) = &mut self.open else {
            return true;
        };
        let is_new = !keys.iter().any(|known| known == key);
        if is_new && keys.len() < KEYS_REMEMBERED {
            keys.push(key.to_owned());
        }
        is_new
    }

    /// Notes that the stream has nothing more through `id`. True if the event that was sought never came.
    pub fn keep_alive(&mut self, state: &mut SubscriptionState, id: &str) -> bool {
        if id.is_empty() || self.complete.as_deref() == Some(id) {
            return false;
        }
        *self = Self {
            complete: Some(id.to_owned()),
            ..Self::default()
        };
        let was_seeking = *state == SubscriptionState::Seeking;
        *state = SubscriptionState::InStep;
        was_seeking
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
        replay: &mut ReplayCursor,
        state: &mut SubscriptionState,
        events: &[(&str, i64, &str)],
    ) -> Vec<String> {
        let kept = events.iter().filter(|(id, second, key)| {
            replay.arrive(state, id, Some(at(*second)), at(0)) != Arrival::Drop && replay.admit(key)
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
            let mut replay = ReplayCursor::dropping_before(at(0));
            let mut journal = offer(&mut replay, &mut SubscriptionState::FromTip, &log[1..crash]);
            let resume = log
                .iter()
                .rposition(|(id, ..)| Some(*id) == replay.complete.as_deref());
            let mut state = replay.resumed();
            journal.extend(offer(
                &mut replay,
                &mut state,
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
        let mut replay = ReplayCursor::default();
        offer(
            &mut replay,
            &mut SubscriptionState::FromTip,
            &[("m", 10, "first")],
        );
        let before = replay.clone();
        let mut state = replay.resumed();
        assert!(offer(&mut replay, &mut state, &[("k", 9, "k"), ("l", 10, "l")]).is_empty());
        assert_eq!(replay, before);

        assert!(replay.clone().keep_alive(&mut state.clone(), "z"));
        assert_eq!(
            replay.arrive(&mut state, "n", Some(at(11)), at(0)),
            Arrival::KeepAfterLoss
        );
        assert_eq!(
            replay.complete, None,
            "an expired id is nothing to resume from"
        );
    }

    #[test]
    fn old_events_are_dropped_across_a_crash_and_only_until_a_new_one_comes() {
        let mut replay = ReplayCursor::dropping_before(at(100));
        assert!(
            offer(
                &mut replay,
                &mut SubscriptionState::InStep,
                &[("a", 1, "a"), ("b", 2, "b")]
            )
            .is_empty()
        );
        let mut state = replay.resumed();
        let events = [("b", 2, "b"), ("c", 100, "c"), ("d", 99, "late")];
        assert_eq!(offer(&mut replay, &mut state, &events), ["c", "late"]);
    }

    #[test]
    fn a_keepalive_completes_its_id_and_remembered_keys_are_capped() {
        let mut replay = ReplayCursor::default();
        let mut state = SubscriptionState::FromTip;
        replay.arrive(&mut state, "a", Some(at(1)), at(0));
        assert!((0..1000).all(|key| replay.admit(&key.to_string())));
        assert_eq!(replay.open.as_ref().unwrap().keys.len(), KEYS_REMEMBERED);
        assert!(!replay.keep_alive(&mut state, "b"));
        assert_eq!(
            replay,
            ReplayCursor {
                complete: Some("b".into()),
                ..ReplayCursor::default()
            }
        );
    }
}
