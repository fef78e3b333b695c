//! Keeps a key's later events back while a call with an unknown outcome may still land.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::keys;

/// One key's hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub sequence_key: String,
    /// A hash of the key of the call's event. That event alone may be sent meanwhile, since
    /// repeating it reorders nothing.
    pub event: u64,
    pub until: Timestamp,
}

/// One lane's holds, by sequence key.
#[derive(Default)]
pub struct Holds(HashMap<String, Hold>);

impl Holds {
    /// Says whether the hold changes anything. While one event holds a key, no call is made for
    /// another, so a hold for that other one is refused.
    pub fn add(&mut self, hold: &Hold, now: Timestamp) -> bool {
        let live = self.0.get(&hold.sequence_key).filter(|it| now < it.until);
        let is_new = now < hold.until
            && live.is_none_or(|live| live.event == hold.event && live.until < hold.until);
        if is_new {
            self.0.insert(hold.sequence_key.clone(), hold.clone());
        }
        is_new
    }

    /// Gives the keys whose holds have ended.
    pub fn expire(&mut self, now: Timestamp) -> Vec<String> {
        let ended = self.0.extract_if(|_, hold| hold.until <= now);
        ended.map(|(key, _)| key).collect()
    }

    /// Whether an event from the journal has to wait for an earlier call.
    pub fn delay(&self, key: &str, event_key: &str, now: Timestamp) -> bool {
        let hold = self.0.get(key);
        hold.is_some_and(|hold| now < hold.until && hold.event != keys::number(event_key))
    }

    /// When an event may be sent. `event` is its key's hash, or `None` for one that is yet to be made.
    pub(super) fn allow_from(&self, key: &str, event: Option<u64>) -> Timestamp {
        let hold = self.0.get(key).filter(|hold| Some(hold.event) != event);
        hold.map_or(Timestamp::MIN, |hold| hold.until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_is_only_ever_lengthened_until_it_ends() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let hold = |event, until| Hold {
            sequence_key: "key".into(),
            event,
            until: at(until),
        };
        let mut holds = Holds::default();
        assert!(holds.add(&hold(1, 60), at(0)));
        assert!(!holds.add(&hold(2, 90), at(30)));
        assert!(!holds.add(&hold(1, 50), at(30)));
        assert_eq!(holds.allow_from("key", Some(2)), at(60));
        assert!(holds.add(&hold(1, 70), at(30)));
        assert!(holds.add(&hold(2, 130), at(70)));
    }
}
