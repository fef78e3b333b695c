//! What a target accepted, checked against what the org committed.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

/// Counts of the changes that a target received, missed, or received twice or out of order.
#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    /// Changes that the org committed.
    pub sent: usize,
    /// Changes that arrived at least once.
    pub delivered: usize,
    /// The record id of each repeated arrival.
    pub repeated: Vec<String>,
    /// Arrivals, repeats included, that came after a later change to their record.
    pub out_of_order: usize,
    /// Distinct events that the history does not know, such as captured samples.
    pub others: usize,
}

impl Tally {
    /// `history` is the org's, as `/sim/history` gives it. `accepted` holds envelopes, in order of
    /// arrival.
    pub fn new(history: &[Value], accepted: &[Value]) -> Self {
        let identity = |parts: [&Value; 3]| parts.map(Value::to_string);
        let committed = history.iter().map(|change| {
            identity([
                &change["record_id"],
                &change["transaction_key"],
                &change["sequence_number"],
            ])
        });
        let places: HashMap<_, usize> = committed.zip(0..).collect();
        let mut tally = Self {
            sent: history.len(),
            ..Self::default()
        };
        let mut seen = HashSet::new();
        let mut others = HashSet::new();
        let mut newest = HashMap::new();
        for event in accepted {
            let record = event["recordId"].as_str().unwrap_or_default();
            let transaction = &event["transaction"];
            let change = identity([
                &event["recordId"],
                &transaction["key"],
                &transaction["sequence"],
            ]);
            let is_first = match places.get(&change) {
                None => others.insert(event["eventKey"].as_str()),
                Some(&place) => {
                    let newest = newest.entry(record).or_insert(place);
                    tally.out_of_order += usize::from(place < *newest);
                    *newest = place.max(*newest);
                    seen.insert(place)
                }
            };
            if !is_first {
                tally.repeated.push(record.to_owned());
            }
        }
        Self {
            delivered: seen.len(),
            others: others.len(),
            ..tally
        }
    }

    pub fn lost(&self) -> usize {
        self.sent - self.delivered
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_notices_a_loss_a_repeat_and_a_swap() {
        let changes = [("a", 1), ("a", 2), ("b", 3), ("b", 4)];
        let history = changes
            .map(|(id, n)| json!({"record_id": id, "transaction_key": "t", "sequence_number": n}));
        let arrivals = [("b", 3), ("a", 2), ("a", 1), ("b", 3), ("z", 9)];
        let accepted = arrivals
            .map(|(id, n)| json!({"recordId": id, "transaction": {"key": "t", "sequence": n}}));
        let tally = Tally::new(&history, &accepted);
        assert_eq!(
            tally,
            Tally {
                sent: 4,
                delivered: 3,
                repeated: vec!["b".into()],
                out_of_order: 1,
                others: 1
            }
        );
    }
}
