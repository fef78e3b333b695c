//! How far a topic has been journaled.

use handoff_core::keys;
use handoff_core::position::SourceCursor;
use handoff_kafka::Message;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// A partition's older marks are between one and two of these behind its newest.
const KEEP_A_MARK_EVERY: SignedDuration = SignedDuration::from_mins(10);
const MOST_MARKS: usize = 3;
const FINGERPRINT_CHARS: usize = 12;

/// The cursor of a `kafka` source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KafkaCursor {
    /// A topic that is made again has another. Brokers older than 2.8 give none.
    pub topic_id: Option<String>,
    /// By number.
    pub partitions: Vec<PartitionCursor>,
    /// All that the topic had at this time has been read. At first, it is when reading began.
    pub caught_up: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PartitionCursor {
    /// The first offset that has not been read. Offsets have holes, so no message need have it.
    pub next: i64,
    /// The last message that was read, after a few older ones. A partition that no longer has the
    /// last has been cut short or replaced, and the others show how far back to go.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    marks: Vec<Mark>,
    /// Set from a rewind until reading has got back to where it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rereading: Option<Rereading>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rereading {
    /// The first offset that has never been read.
    until: i64,
    /// A message may have been journaled again, and must not stay on top of its key's later ones.
    repeats_all: bool,
}

/// A message's offset and fingerprint, and the period in which it was read. It is stored as a list,
/// since every write of the position holds every partition's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Mark(i64, String, i64);

impl SourceCursor for KafkaCursor {
    const KEY: &'static str = "kafka";
}

impl KafkaCursor {
    pub fn new(topic_id: Option<String>, offsets: impl IntoIterator<Item = i64>) -> Self {
        let at = |next| PartitionCursor {
            next,
            ..PartitionCursor::default()
        };
        Self {
            topic_id,
            partitions: offsets.into_iter().map(at).collect(),
            caught_up: Timestamp::now(),
        }
    }

    pub fn offsets(&self) -> Vec<i64> {
        self.partitions.iter().map(|it| it.next).collect()
    }
}

impl PartitionCursor {
    /// Reading resumes at the last message, if the partition still begins early enough to have it.
    pub fn resume_at(&self, first: i64) -> i64 {
        let last = self.marks.last().map(|Mark(offset, ..)| *offset);
        last.filter(|last| *last >= first).unwrap_or(self.next)
    }

    /// Whether reading from there begins with a message that has been read.
    pub fn resumes_at_mark(&self, first: i64) -> bool {
        self.resume_at(first) < self.next
    }

    pub fn was_last(&self, offset: i64, fingerprint: &str) -> bool {
        matches!(self.marks.last(), Some(Mark(at, print, _)) if *at == offset && print == fingerprint)
    }

    pub fn pass(&mut self, offset: i64, fingerprint: String, now: Timestamp) {
        let period = now.as_second() / KEEP_A_MARK_EVERY.as_secs();
        self.marks.pop_if(|Mark(.., earlier)| *earlier == period);
        if self.marks.len() == MOST_MARKS {
            self.marks.remove(0);
        }
        self.marks.push(Mark(offset, fingerprint, period));
        self.next = offset + 1;
        self.rereading.take_if(|it| it.until <= offset + 1);
    }

    /// Whether the journal may drop the message at this offset as a repeat. It may not once a
    /// message has been read again that it `has_forgotten`.
    pub fn may_drop_repeat(&mut self, offset: i64, has_forgotten: bool) -> bool {
        let Some(rereading) = self.rereading.as_mut().filter(|it| offset < it.until) else {
            return true;
        };
        rereading.repeats_all |= has_forgotten;
        !rereading.repeats_all
    }

    /// Goes back to the newest mark below `end` that the partition may still have, or to `first`.
    pub fn rewind(&mut self, first: i64, end: i64) {
        self.rereading.get_or_insert(Rereading {
            until: self.next,
            repeats_all: false,
        });
        self.marks.retain(|mark| (first..end).contains(&mark.0));
        self.next = self.marks.last().map_or(first, |mark| mark.0 + 1);
    }
}

/// Tells apart messages that have had the same offset. It is stored, so it leaves out the value's
/// bytes, from whose hash an excluded field could be guessed.
pub fn fingerprint(message: &Message) -> String {
    let key = String::from_utf8_lossy(message.key.as_deref().unwrap_or_default());
    let time = message.milliseconds.unwrap_or(-1);
    let length = message.value.as_ref().map_or(0, |value| value.len() + 1);
    let mut digest = keys::digest([&*key, &format!("{time} {length}")]);
    digest.truncate(FINGERPRINT_CHARS);
    digest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewind_goes_back_one_period_at_a_time_and_then_to_the_start() {
        let mut partition = PartitionCursor::default();
        for minute in 0..45 {
            let now = Timestamp::from_second(minute * 60).unwrap();
            partition.pass(minute, format!("m{minute}"), now);
        }
        for last in [44, 39, 29] {
            assert_eq!((partition.resume_at(5), partition.next), (last, last + 1));
            assert!(partition.was_last(last, &format!("m{last}")));
            assert!(!partition.was_last(last, "another"));
            partition.rewind(5, last);
        }
        assert_eq!((partition.resume_at(5), partition.next), (5, 5));
    }

    #[test]
    fn a_last_message_that_has_expired_is_not_asked_for() {
        let mut partition = PartitionCursor::default();
        partition.pass(7, "m".into(), Timestamp::UNIX_EPOCH);
        assert_eq!([7, 8].map(|first| partition.resume_at(first)), [7, 8]);
    }
}
