//! How far a poll has got.
//!
//! Each run asks for the rows that have changed since a *watermark*, less an overlap. That span is
//! the run's *window*. Watermarks are by the polled server's clock, which may differ from ours.

use handoff_core::position::{Run, SeenRow, SourceCursor, before};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// A server gives the time in whole seconds, so a smaller difference from our clock means nothing.
const SAME_TIME: SignedDuration = SignedDuration::from_secs(3);

/// The cursor of a polled object or API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PollCursor {
    /// The first watermark by our clock, until the server has said what its own shows.
    #[serde(rename = "unplaced")]
    unaligned: Option<Timestamp>,
    /// The first watermark. No window begins before it.
    floor: Option<Timestamp>,
    /// When the last complete run began. Without one, the next run reads everything.
    pub watermark: Option<Timestamp>,
    /// The same by our clock, for the schedule.
    pub last_run: Option<Timestamp>,
    /// An object's unfinished run, which goes on after a crash. An API's run begins again, since its
    /// page cursors may expire or hold secrets.
    pub under_way: Option<(Run, RunStart)>,
    #[serde(rename = "memory")]
    pub seen: SeenRows,
}

impl SourceCursor for PollCursor {
    const KEY: &'static str = "poll";
}

/// The moment before a run's first query, by our clock and by the server's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunStart {
    pub ours: Timestamp,
    pub theirs: Timestamp,
}

/// The state bucket has an entry for each row that was seen lately. This is the work on those
/// entries that must be stored atomically with the rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SeenRows {
    /// The last batch's rows, which the bucket may not have yet.
    pub unwritten: Vec<SeenRow>,
    /// Entries up to this revision expire next, unless their rows are seen again first.
    pub aging: u64,
    /// When `aging` was set.
    pub aging_since: Option<Timestamp>,
    /// Entries up to this revision have expired, and are still to be removed.
    pub expired: u64,
}

impl RunStart {
    /// `server_time` is from a reply that has just come. The result errs early, which only widens
    /// the next window.
    pub fn new(ours: Timestamp, server_time: Option<Timestamp>, now: Timestamp) -> Self {
        let elapsed = now.duration_since(ours);
        let theirs = server_time.map_or(ours, |time| before(time, elapsed));
        Self { ours, theirs }
    }
}

impl PollCursor {
    /// Without `since`, the first run reads everything.
    pub fn new(since: Option<Timestamp>) -> Self {
        Self {
            unaligned: since,
            floor: since,
            watermark: since,
            last_run: None,
            under_way: None,
            seen: SeenRows::default(),
        }
    }

    /// Whether the first watermark is by the server's clock.
    pub fn is_aligned(&self) -> bool {
        self.unaligned.is_none()
    }

    /// Whether it has yet to begin reading everything.
    pub fn will_read_everything(&self) -> bool {
        self.watermark.is_none() && self.under_way.is_none()
    }

    /// Puts the first watermark on the server's clock, once, and says whether that moved it.
    pub fn align(&mut self, server_time: Option<Timestamp>, now: Timestamp) -> bool {
        let Some(first) = self.unaligned.take() else {
            return false;
        };
        let theirs = RunStart::new(first, server_time, now).theirs;
        let differs = first.duration_since(theirs).abs() > SAME_TIME;
        if differs {
            self.floor = Some(theirs);
            self.watermark = Some(theirs);
        }
        differs
    }

    /// Where the next window begins. `None` reads everything.
    pub fn window_start(&self, overlap: SignedDuration) -> Option<Timestamp> {
        let start = self.watermark.map(|watermark| before(watermark, overlap));
        start.max(self.floor)
    }

    /// Goes back to the first watermark.
    pub fn rewind(&mut self) {
        self.watermark = self.floor;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_watermark_is_on_the_servers_clock_and_no_window_precedes_it() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let overlap = SignedDuration::from_secs(100);
        let mut cursor = PollCursor::new(Some(at(5000)));
        assert!(
            !cursor.clone().align(Some(at(5059)), at(5060)),
            "a second is no difference"
        );
        assert!(cursor.align(Some(at(1060)), at(5060)));
        assert_eq!(cursor.window_start(overlap), Some(at(1000)));
        cursor.watermark = Some(at(1500));
        assert_eq!(cursor.window_start(overlap), Some(at(1400)));
        assert_eq!(PollCursor::new(None).window_start(overlap), None);
    }

    #[test]
    fn a_stored_cursor_is_read_and_written_back_unchanged() {
        let stored = concat!(
            r#"{"unplaced":"2026-03-01T00:00:00Z","floor":null,"watermark":null,"lastRun":null,"#,
            r#""underWay":null,"memory":{"unwritten":[["row","state",4]],"aging":3,"#,
            r#""agingSince":null,"expired":2}}"#,
        );
        let cursor: PollCursor = serde_json::from_str(stored).unwrap();
        assert!(!cursor.is_aligned());
        assert_eq!(cursor.seen.unwritten[0].state, "state");
        assert_eq!(serde_json::to_string(&cursor).unwrap(), stored);
    }
}
