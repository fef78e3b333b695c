//! How far a poll has got. Watermarks are by the clock of the server that is polled.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Run, before};

/// A server says the time in whole seconds, so it cannot show a smaller difference from our clock than this.
const SAME_TIME: SignedDuration = SignedDuration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Polling {
    /// The first watermark by our clock, until the server has said what its own shows.
    unplaced: Option<Timestamp>,
    /// The first watermark. No window begins before it.
    floor: Option<Timestamp>,
    /// When the last complete run began. Without one, the next run reads everything.
    pub watermark: Option<Timestamp>,
    /// The same by our clock, for the schedule.
    pub last_run: Option<Timestamp>,
    /// An object's run goes on after a crash. An API's begins again, since its cursors may expire or hold secrets.
    pub under_way: Option<(Run, Began)>,
    pub memory: Memory,
}

/// The moment before a run's first query, by each clock.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Began {
    pub ours: Timestamp,
    pub theirs: Timestamp,
}

/// The state of each row that was seen lately is in the state bucket. This is what must be stored with the rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Memory {
    /// The last batch's rows, which the bucket may not have yet.
    pub unwritten: Vec<Seen>,
    /// An entry up to this revision is written again if its row is seen, and removed if it is not.
    pub aging: u64,
    pub aging_since: Option<Timestamp>,
    /// Entries up to this revision are still to be removed.
    pub expired: u64,
}

/// Hashes of a row's identity and of its state, and the revision of the entry that they replace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seen(pub String, pub String, pub u64);

impl Began {
    /// `said` is the time in a reply that has just come. The result errs early, which only widens the next window.
    pub fn new(ours: Timestamp, said: Option<Timestamp>, now: Timestamp) -> Self {
        Self {
            ours,
            theirs: said.map_or(ours, |said| before(said, now.duration_since(ours))),
        }
    }
}

impl Polling {
    /// Without `since`, it begins with all that there is.
    pub fn new(since: Option<Timestamp>) -> Self {
        let memory = Memory::default();
        Self {
            unplaced: since,
            floor: since,
            watermark: since,
            last_run: None,
            under_way: None,
            memory,
        }
    }

    pub fn is_placed(&self) -> bool {
        self.unplaced.is_none()
    }

    /// Whether it has yet to begin reading everything.
    pub fn will_read_everything(&self) -> bool {
        self.watermark.is_none() && self.under_way.is_none()
    }

    /// Puts the first watermark on the server's clock, and says whether that moved it.
    pub fn place(&mut self, said: Option<Timestamp>, now: Timestamp) -> bool {
        let Some(first) = self.unplaced.take() else {
            return false;
        };
        let theirs = Began::new(first, said, now).theirs;
        let differs = first.duration_since(theirs).abs() > SAME_TIME;
        if differs {
            (self.floor, self.watermark) = (Some(theirs), Some(theirs));
        }
        differs
    }

    /// Where the next window begins.
    pub fn window(&self, overlap: SignedDuration) -> Option<Timestamp> {
        self.watermark
            .map(|watermark| before(watermark, overlap))
            .max(self.floor)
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
        let (at, overlap) = (
            |second| Timestamp::from_second(second).unwrap(),
            SignedDuration::from_secs(100),
        );
        let mut polling = Polling::new(Some(at(5000)));
        assert!(
            !polling.clone().place(Some(at(5059)), at(5060)),
            "a second is no difference"
        );
        assert!(polling.place(Some(at(1060)), at(5060)));
        assert_eq!(polling.window(overlap), Some(at(1000)));
        polling.watermark = Some(at(1500));
        assert_eq!(polling.window(overlap), Some(at(1400)));
        assert_eq!(Polling::new(None).window(overlap), None);
    }
}
