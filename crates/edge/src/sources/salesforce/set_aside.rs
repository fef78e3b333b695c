//! The objects that a reconcile could not read. Each waits in a run of its own, so that it holds up
//! no other object, and is reported until it has been read.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use handoff_core::backoff::Backoff;
use handoff_core::position::Run;
use handoff_core::timing::scaled;
use handoff_journal::{Component, Reporter};
use tokio::time::Instant;

use crate::source::Context;

const FIRST_RETRY: Duration = Duration::from_secs(4);
/// Each try costs API calls, and some objects can never be read.
const LONGEST_RETRY: Duration = Duration::from_mins(15);

/// When each such object is tried again.
pub struct SetAside {
    context: Arc<Context>,
    objects: HashMap<String, Retries>,
}

struct Retries {
    reporter: Reporter,
    failures: u32,
    due: Instant,
}

impl SetAside {
    pub fn new(context: &Arc<Context>) -> Self {
        Self {
            context: context.clone(),
            objects: HashMap::new(),
        }
    }

    pub fn failed(&mut self, object: &str) {
        let retries = self.retries(object);
        let wait = Backoff::nth(FIRST_RETRY, LONGEST_RETRY, retries.failures);
        retries.due = Instant::now() + scaled(wait);
        retries.failures = retries.failures.saturating_add(1);
    }

    /// Makes the program's health say what the position says.
    pub fn report(&mut self, pending: &[Run]) {
        let failed = pending
            .iter()
            .filter_map(|run| run.object.as_ref().zip(run.failure.as_ref()));
        let failed: HashMap<&String, &String> = failed.collect();
        self.objects.retain(|object, _| failed.contains_key(object));
        for (object, failure) in failed {
            self.retries(object).reporter.raise(failure);
        }
    }

    /// When there is next a run to work on.
    pub fn next_due(&self, pending: &[Run]) -> Option<Instant> {
        pending
            .iter()
            .map(|run| self.due(run).unwrap_or_else(Instant::now))
            .min()
    }

    /// The index of the run to work on: a retry that is due, or else the oldest other run.
    pub fn choose(&self, pending: &[Run]) -> Option<usize> {
        let is_due = |run| self.due(run).is_some_and(|due| due <= Instant::now());
        let retry = pending.iter().position(is_due);
        retry.or_else(|| pending.iter().position(|run| self.due(run).is_none()))
    }

    fn due(&self, run: &Run) -> Option<Instant> {
        let object = run.object.as_ref().filter(|_| run.failure.is_some())?;
        Some(self.objects.get(object)?.due)
    }

    fn retries(&mut self, object: &str) -> &mut Retries {
        let Context { name, health, .. } = &*self.context;
        self.objects
            .entry(object.to_owned())
            .or_insert_with(|| Retries {
                reporter: health
                    .reporter(Component::source(name).part(&format!("reconcile of {object}"))),
                failures: 0,
                due: Instant::now(),
            })
    }
}
