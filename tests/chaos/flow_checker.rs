//! Judges one of the smaller flows, whose changes are texts such as `k3 17`: a key, and a rising number.

use std::collections::{BTreeMap, HashSet};

/// What the docs promise of a source and a target together.
#[derive(Clone, Copy, PartialEq)]
pub enum Promise {
    /// Every change, once, in order.
    ExactlyOnce,
    /// Every change, in order. A key's last may come again.
    EveryChange,
    /// Some of a key's states, in order, with the last.
    States,
    /// The same, where the target cannot tell the order.
    LastState,
}

/// `made` and `seen` are in order. The first `may_be_lost` changes are covered by a reported loss.
pub fn violations(
    promise: Promise,
    made: &[String],
    seen: &[String],
    may_be_lost: usize,
) -> Vec<String> {
    let mut violations = Vec::new();
    let known = HashSet::<&String>::from_iter(made);
    let mut newest = BTreeMap::new();
    for (place, text) in seen.iter().enumerate() {
        let Some((key, number)) = parts(text).filter(|_| known.contains(text)) else {
            violations.push(format!("{text} is no change"));
            continue;
        };
        let before = newest.insert(key, number);
        if before > Some(number) && promise != Promise::LastState {
            let is_of_key = |other: &&String| parts(other).is_some_and(|it| it.0 == key);
            let earlier = seen[..place].iter().rev().filter(is_of_key).take(8);
            let earlier = Vec::from_iter(earlier.map(String::as_str)).join(", ");
            violations.push(format!(
                "{text} came after a later change (newest first: {earlier})"
            ));
        } else if before == Some(number) && promise == Promise::ExactlyOnce {
            violations.push(format!("{text} came twice"));
        }
    }
    let mut due = Vec::from_iter(&made[may_be_lost..]);
    if matches!(promise, Promise::States | Promise::LastState) {
        let last = BTreeMap::from_iter(made.iter().map(|text| (parts(text).map(|it| it.0), text)));
        due = last.into_values().collect();
    }
    let arrived = HashSet::<&String>::from_iter(seen);
    due.retain(|text| !arrived.contains(text));
    violations.extend(due.iter().map(|text| format!("{text} is lost")));
    violations
}

fn parts(text: &str) -> Option<(&str, usize)> {
    let (key, number) = text.split_once(' ')?;
    Some((key, number.parse().ok()?))
}
