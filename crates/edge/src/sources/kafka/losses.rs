//! The ways in which a topic loses messages before the source has read them.

use handoff_core::loss::{Loss, Remedy};
use handoff_core::time;
use jiff::Timestamp;

use super::cursor::KafkaCursor;
use crate::source::Context;

/// Describes one source's losses for operators.
pub struct Losses<'a> {
    pub context: &'a Context,
    pub topic: &'a str,
}

impl Losses<'_> {
    pub fn expired(&self, partition: usize, next: i64, first: i64) -> Loss {
        let range = offsets(partition, next, first);
        let range = format!("{range} of topic {}", self.topic);
        let cause = "they left the topic before they were read, as by its retention";
        Loss {
            events: Some(first.abs_diff(next)),
            ..self.context.loss(range, cause)
        }
    }

    pub fn recreated(&self, cursor: &KafkaCursor) -> Loss {
        let since = time::format(cursor.caught_up);
        let range = format!(
            "any unread messages of topic {}, from {since} on",
            self.topic
        );
        let cause = "the topic has been deleted and made again; the new one is read from its start";
        self.context.loss(range, cause)
    }

    pub fn truncated(&self, partition: usize, next: i64, resumed: i64) -> Loss {
        let range = format!(
            "any messages from offset {next} of partition {partition} of topic {}",
            self.topic
        );
        let cause = format!(
            "the partition no longer has what was read before that, as after an unclean election \
             or a restore, so the source goes back to offset {resumed}"
        );
        Loss {
            remedy: Remedy::ReadAgain,
            ..self.context.loss(range, cause)
        }
    }

    pub fn tombstones(&self, caught_up: Timestamp) -> Loss {
        let since = time::format(caught_up);
        let range = format!("any tombstones of topic {} from {since} on", self.topic);
        let cause = "the source fell further behind than delete.retention.ms, so compaction may \
                     have removed deletes";
        self.context.loss(range, cause)
    }
}

/// Names the offsets from `first` up to `next`.
pub fn offsets(partition: usize, first: i64, next: i64) -> String {
    format!("offsets {first} to {} of partition {partition}", next - 1)
}
