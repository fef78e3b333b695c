//! How far a search has got.

use handoff_journal::StreamState;
use serde::Serialize;

use super::found::KeptIn;

/// A search reads the hospital, the cases, the journal and the archive in turn.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Progress {
    pub searching: KeptIn,
    /// How much of that it has read, from 0 to 1.
    pub fraction: f64,
}

/// Passes progress on in steps of a hundredth.
pub(super) struct Meter<'a> {
    report: &'a mut (dyn FnMut(Progress) + Send),
    last: Option<Progress>,
}

impl<'a> Meter<'a> {
    pub fn new(report: &'a mut (dyn FnMut(Progress) + Send)) -> Self {
        Self { report, last: None }
    }

    pub fn set(&mut self, searching: KeptIn, fraction: f64) {
        let progress = Progress {
            searching,
            fraction: (fraction * 100.0).floor() / 100.0,
        };
        if self.last.replace(progress) != Some(progress) {
            (self.report)(progress);
        }
    }
}

/// How much of a stream lies before a sequence.
pub(super) fn fraction_before(sequence: u64, stream: &StreamState) -> f64 {
    let span = stream
        .last_sequence
        .saturating_sub(stream.first_sequence)
        .max(1);
    (sequence.saturating_sub(stream.first_sequence) as f64 / span as f64).min(1.0)
}
