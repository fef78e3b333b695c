//! Telling which of the sequences that a queue passes over were messages that it should have read.

use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use crate::nats::StreamInfo;

/// Messages that left a queue's stream before they were read.
#[derive(Debug, PartialEq)]
pub struct Dropped {
    pub sequences: RangeInclusive<u64>,
    /// False if the source reads only some of the stream's subjects. Nothing says which subjects a
    /// message had once it is gone.
    pub is_certain: bool,
}

/// What a stream keeps. A limit of 0 or less is none.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Rules {
    subjects: Vec<String>,
    retention: String,
    discard: String,
    max_msgs: i64,
    max_bytes: i64,
    max_age: i64,
}

/// `gap` is a run of sequences that holds no message for `filter`. The messages that it once held
/// were stored after `since`.
pub(super) fn in_gap(
    gap: RangeInclusive<u64>,
    filter: &str,
    stream: &StreamInfo,
    since: Timestamp,
) -> Option<Dropped> {
    let rules = Rules::deserialize(&stream.settings).unwrap_or_default();
    let is_certain = rules.has_only(filter);
    let (first, mut last) = gap.into_inner();
    if !is_certain {
        // From the stream's first message on, other subjects explain a gap. Before it, they do so
        // only in a stream whose messages leave when their own consumers have read them.
        last = last.min(stream.state.first_sequence.saturating_sub(1));
        if rules.retention != "limits" && !rules.has_met_a_limit(stream, since) {
            return None;
        }
    }
    (first <= last).then_some(Dropped {
        sequences: first..=last,
        is_certain,
    })
}

impl Rules {
    /// Whether the filter matches every subject of the stream.
    fn has_only(&self, filter: &str) -> bool {
        let prefix = filter.strip_suffix('>');
        let is_matched = |subject: &String| {
            subject == filter || prefix.is_some_and(|prefix| subject.starts_with(prefix))
        };
        filter == ">" || !self.subjects.is_empty() && self.subjects.iter().all(is_matched)
    }

    fn has_met_a_limit(&self, stream: &StreamInfo, since: Timestamp) -> bool {
        let is_near = |held: u64, limit: i64| limit > 0 && held >= limit.unsigned_abs() / 10 * 9;
        let is_full = is_near(stream.state.messages, self.max_msgs)
            || is_near(stream.state.bytes, self.max_bytes);
        let expiry = since.checked_add(Duration::from_nanos(self.max_age.unsigned_abs()));
        let has_expired = self.max_age > 0 && expiry.is_ok_and(|at| at < Timestamp::now());
        is_full && self.discard == "old" || has_expired
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_gap_is_a_loss_unless_other_subjects_explain_it() {
        let some = "jobs.billing.>";
        #[rustfmt::skip]
        let cases = [
            (">", "limits", -1, Some((5..=30, true))),
            ("jobs.>", "workqueue", -1, Some((5..=30, true))),
            (some, "limits", -1, Some((5..=20, false))),
            (some, "workqueue", -1, None),
            (some, "workqueue", 100, Some((5..=20, false))),
        ];
        for (filter, retention, max_msgs, expected) in cases {
            let stream = json!({
                "created": "2026-03-01T00:00:00Z",
                "config": {"subjects": ["jobs.>"], "retention": retention, "discard": "old", "max_msgs": max_msgs},
                "state": {"messages": 100, "bytes": 9000, "first_seq": 21, "last_seq": 130},
            });
            let stream = serde_json::from_value(stream).unwrap();
            let found = in_gap(5..=30, filter, &stream, Timestamp::now());
            let found = found.map(|dropped| (dropped.sequences, dropped.is_certain));
            assert_eq!(found, expected, "{filter} {retention} {max_msgs}");
        }
    }
}
