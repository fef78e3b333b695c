//! Lookups that search the target for the record that is about to be sent. Sending it makes their
//! answers false, and a cached "not found" would have the record created again.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::Value;
use tokio::sync::MutexGuard;

/// Which of a route's HTTP lookups may be searches.
#[derive(Default)]
pub struct SearchRules {
    /// They choose between the target's requests.
    pub choosing: BTreeSet<String>,
    /// They ask the target's own server. They count as searches when they find nothing.
    pub on_target: BTreeSet<String>,
}

/// The searches of one attempt. However the attempt ends, dropping this takes their answers out of
/// the cache.
#[derive(Default)]
pub struct Searches<'a>(Vec<Search<'a>>);

pub struct Search<'a> {
    /// The counter in the answer's cache key. `None` if the answer may stay.
    generation: Option<&'a AtomicU64>,
    has_found: bool,
    _turn: Option<MutexGuard<'a, ()>>,
}

impl<'a> Searches<'a> {
    pub fn add(&mut self, search: Search<'a>) {
        self.0.push(search);
    }

    /// The target has accepted an update, so what was found is still there.
    pub fn keep_found(mut self) {
        for search in self.0.iter_mut().filter(|search| search.has_found) {
            search.generation = None;
        }
    }
}

impl<'a> Search<'a> {
    pub fn new(
        generation: &'a AtomicU64,
        answer: &Value,
        turn: Option<MutexGuard<'a, ()>>,
    ) -> Self {
        let has_found = !finds_nothing(answer);
        Self {
            generation: Some(generation),
            has_found,
            _turn: turn.filter(|_| !has_found),
        }
    }
}

impl Drop for Search<'_> {
    fn drop(&mut self) {
        if let Some(generation) = self.generation {
            generation.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// Whether an answer has one of the usual forms of an empty search, such as `{"items": [], "total": 0}`.
pub fn finds_nothing(answer: &Value) -> bool {
    match answer {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => {
            let is_blank = |value: &Value| value.is_null() || *value == false || *value == 0;
            let is_record = entries
                .iter()
                .any(|(key, value)| key.eq_ignore_ascii_case("id") && !value.is_null());
            let has_empty_part = entries
                .values()
                .any(|value| !value.is_null() && finds_nothing(value));
            let has_items = entries
                .values()
                .any(|value| value.get(0).is_some_and(Value::is_object));
            !is_record && !has_items && (has_empty_part || entries.values().all(is_blank))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn empty_searches_are_told_from_results() {
        for empty in [
            json!([]),
            json!({"items": [], "query": "a"}),
            json!({"d": {"results": []}}),
            json!({"found": false, "id": null}),
        ] {
            assert!(finds_nothing(&empty), "{empty}");
        }
        for found in [
            json!([1]),
            json!({"items": [{"n": 1}], "errors": []}),
            json!({"id": 7, "tags": []}),
            json!({"code": "NO"}),
        ] {
            assert!(!finds_nothing(&found), "{found}");
        }
    }
}
