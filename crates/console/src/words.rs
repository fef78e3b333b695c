//! Numbers, times and states as people read them. These are traits so that templates can call them.

use handoff_core::hospital::{Action, State};
use handoff_core::position::Reason;
use handoff_core::text::span;
use handoff_core::time::{self, seconds_between};
use handoff_ops::events::DeliveryState;
use handoff_ops::status::{RouteState, SourceState};
use jiff::Timestamp;

pub trait Count: Copy + ToString {
    /// Such as `12,345`.
    fn grouped(self) -> String {
        let digits = self.to_string();
        let groups = digits
            .as_bytes()
            .rchunks(3)
            .rev()
            .map(String::from_utf8_lossy);
        Vec::from_iter(groups).join(",")
    }

    /// Such as `1 case` or `12,345 cases`.
    fn of(self, noun: &str) -> String {
        let number = self.grouped();
        format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
    }
}

impl Count for u32 {}
impl Count for u64 {}
impl Count for usize {}

pub trait Measure {
    /// Seconds, such as `40 ms`, `2.5 s` or `3 min`.
    fn duration(self) -> String;
    /// With a decimal only while it is small.
    fn rounded(self) -> String;
}

impl Measure for f64 {
    fn duration(self) -> String {
        match self {
            ..=0.0 => "0 s".to_owned(),
            ..1.0 => format!("{} ms", (self * 1000.0).rounded()),
            ..120.0 => format!("{} s", self.rounded()),
            ..7200.0 => format!("{} min", (self / 60.0).floor()),
            ..360_000.0 => format!("{} h", (self / 3600.0).floor()),
            _ => format!("{} days", (self / 86_400.0).floor()),
        }
    }

    fn rounded(self) -> String {
        if self < 10.0 {
            ((self * 10.0).round() / 10.0 + 0.0).to_string()
        } else {
            (self.round() as u64).grouped()
        }
    }
}

pub trait Moment {
    fn iso(self) -> String;
    /// Such as `3m ago` or `in 20s`.
    fn relative(self) -> String;
}

impl Moment for Timestamp {
    fn iso(self) -> String {
        time::format(self)
    }

    fn relative(self) -> String {
        let now = Self::now();
        match seconds_between(now, self) as i64 {
            0 => format!("{} ago", span(seconds_between(self, now) as i64)),
            ahead => format!("in {}", span(ahead)),
        }
    }
}

/// A message of Handoff's, which begins in lower case, as a sentence.
pub fn sentence(text: &str) -> String {
    let end = if text.ends_with(['.', '?', '!', '…']) {
        ""
    } else {
        "."
    };
    capitalised(text) + end
}

pub fn capitalised(text: &str) -> String {
    let mut chars = text.chars();
    chars
        .next()
        .into_iter()
        .flat_map(char::to_uppercase)
        .chain(chars)
        .collect()
}

/// Something that is shown as a word in a colour. The tones are classes in `console.css`.
pub trait Badge: Copy {
    fn badge(self) -> (&'static str, &'static str);

    fn label(self) -> &'static str {
        self.badge().0
    }

    fn tone(self) -> &'static str {
        self.badge().1
    }
}

impl Badge for State {
    fn badge(self) -> (&'static str, &'static str) {
        match self {
            Self::RetryableError => ("Retrying", "warn"),
            Self::PermanentError => ("Failed", "bad"),
            Self::ManualReview => ("Needs review", "bad"),
            Self::Pending => ("Task running", "info"),
            Self::Skipped => ("Skipped", "idle"),
            Self::Resolved => ("Resolved", "good"),
            Self::Discarded => ("Discarded", "idle"),
        }
    }
}

impl Badge for Action {
    fn badge(self) -> (&'static str, &'static str) {
        match self {
            Self::Failed => ("Failed", "bad"),
            Self::Retry => ("Retry", "info"),
            Self::Refetch => ("Refetch", "info"),
            Self::Repair => ("Repair", "info"),
            Self::Collapse => ("Collapse", "info"),
            Self::Skip => ("Skip", "warn"),
            Self::Discard => ("Discard", "warn"),
            Self::Overtaken => ("Overtaken", "idle"),
            Self::Resolved => ("Resolved", "good"),
        }
    }
}

impl Badge for RouteState {
    fn badge(self) -> (&'static str, &'static str) {
        match self {
            Self::Delivering => ("Delivering", "good"),
            Self::Paused => ("Paused", "warn"),
            Self::BreakerOpen => ("Target down", "bad"),
            Self::NoWorker => ("No worker", "bad"),
            Self::NotInFile => ("Not in the file", "warn"),
            Self::NotStarted => ("Not started", "warn"),
            Self::Stopped => ("Turned off", "idle"),
        }
    }
}

impl Badge for SourceState {
    fn badge(self) -> (&'static str, &'static str) {
        match self {
            Self::Capturing => ("Capturing", "good"),
            Self::Silent => ("Silent", "warn"),
            Self::Failing => ("Failing", "bad"),
            Self::NoEdge => ("No edge", "bad"),
            Self::NotStarted => ("Not started", "warn"),
            Self::Stopped => ("Turned off", "idle"),
        }
    }
}

impl Badge for DeliveryState {
    fn badge(self) -> (&'static str, &'static str) {
        match self {
            Self::Ready => ("Waiting", "info"),
            Self::Processing => ("Being sent", "info"),
            Self::Parked => ("Held up", "warn"),
            Self::Succeeded => ("Delivered", "good"),
            Self::Filtered => ("Filtered out", "idle"),
            Self::Collapsed => ("Replaced", "idle"),
            Self::BeforeRoute => ("Before the route", "idle"),
            Self::Done => ("Finished", "idle"),
            Self::Case(state) => state.badge(),
        }
    }
}

/// Why a reconcile runs.
pub fn purpose(reason: &Reason) -> &'static str {
    match reason {
        Reason::Backfill => "First load of every record",
        Reason::Catchup => "Catching up after a start",
        Reason::Overflow => "After a very large transaction",
        Reason::Wildcard => "After a change to every record",
        Reason::Undecodable => "After an unreadable event",
        Reason::Expired => "After events expired in Salesforce",
        Reason::Recovery => "After the journal lost data",
        Reason::Adopted => "After a move to another org",
        Reason::Schedule => "On schedule",
        Reason::Operator => "On request",
        Reason::Parent => "Reading missing parents",
        Reason::Refill => "Refilling a mirror",
        Reason::Verify | Reason::Unconfirmed => "Mending a mirror",
        Reason::Poll => "Polling",
        Reason::Followup => "Reading fields that events lack",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short() {
        let durations = [0.0, 0.0004, 0.25, 1.26, 90.0, 3599.0, 259_100.0].map(Measure::duration);
        assert_eq!(
            durations,
            ["0 s", "0.4 ms", "250 ms", "1.3 s", "90 s", "59 min", "71 h"]
        );
        assert_eq!(
            [1u64, 999, 1000].map(|it| it.of("case")),
            ["1 case", "999 cases", "1,000 cases"]
        );
    }
}
