//! Reporting a failure, and backing off from it.

use std::time::Duration;

use handoff_journal::{Component, Reporter};

use crate::error::SourceError;
use crate::source::Context;

/// Counts the failures in a row of one part of a source, and shows the last in the program's health.
pub struct Retries {
    reporter: Reporter,
    failures: u32,
}

impl Retries {
    pub fn new(context: &Context, part: Option<&str>) -> Self {
        let mut component = Component::source(&context.name);
        if let Some(part) = part {
            component = component.part(part);
        }
        Self {
            reporter: context.health.reporter(component),
            failures: 0,
        }
    }

    /// Reports the error, and gives how long to wait before the next try.
    pub fn failed(&mut self, error: &SourceError) -> Duration {
        self.reporter.raise(error);
        let delay = error.kind().retry_delay(self.failures);
        self.failures = self.failures.saturating_add(1);
        delay
    }

    pub fn succeeded(&mut self) {
        self.reporter.clear();
        self.failures = 0;
    }
}
