//! Carries out the position's pending reconciles, one page a turn.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use handoff_core::position::{Bookmark, Position, Run};
use handoff_salesforce::{ErrorKind, Row};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::context::OrgContext;
use super::envelopes::Envelopes;
use super::pacing::{check_api_share, rows_that_fit};
use super::pages::{Pages, note_missing_deletes};
use super::sequence_keys::{BatchKeys, SequenceKeys};
use super::set_aside::SetAside;
use super::slow_read::{Overtakers, SlowRead};
use crate::error::{SourceError, SourceErrorKind};
use crate::polling::PollCursor;
use crate::source::{Events, Reader, no_events};

/// How long the first page waits to know that the subscription is listening.
const WAIT_FOR_SUBSCRIPTION: Duration = Duration::from_secs(3);
/// An object whose calls fail this often in a row is set aside, even if the error may pass.
const MOST_FAILURES: u32 = 4;

/// The reader that journals the current state of records.
pub struct Reconciler {
    context: Arc<OrgContext>,
    keys: SequenceKeys,
    pages: Pages,
    subscription_deadline: Option<Instant>,
    reading: Option<Reading>,
    set_aside: SetAside,
    failures: u32,
    /// Its last turn failed. If that run is cancelled, it needs one more turn to clear the report.
    is_failing: bool,
}

/// The page that is being read.
struct Reading {
    run_id: String,
    object: String,
    page: SlowRead<Result<ReadPage, SourceError>>,
}

struct ReadPage {
    /// The run, moved past the page.
    run: Run,
    /// The object, as Salesforce spells it.
    entity: String,
    rows: Vec<Row>,
    keys: BatchKeys,
    lacks_deletes: bool,
}

impl Reconciler {
    pub fn new(context: &Arc<OrgContext>, keys: SequenceKeys) -> Self {
        Self {
            context: context.clone(),
            keys,
            pages: Pages::new(context.org.clone()),
            subscription_deadline: None,
            reading: None,
            set_aside: SetAside::new(&context.shared),
            failures: 0,
            is_failing: false,
        }
    }

    /// Starts on the next page of the pending run at `index`, or finishes the run if it has none.
    async fn advance(&mut self, position: &mut Position, index: usize) {
        let objects = position.objects(&self.context.settings);
        let is_watching = is_watching(position);
        let reconciles = &mut position.reconciles;
        let run = &mut reconciles.pending[index];
        let objects = match &run.object {
            // Taking an object out of the file is one way to be rid of its problem.
            Some(object) if run.failure.is_some() && !objects.contains(object) => Vec::new(),
            Some(object) => vec![object.clone()],
            None => objects,
        };
        let Some(object) = objects
            .into_iter()
            .find(|object| !run.done.contains(object))
        else {
            self.log_finished(run);
            reconciles.finish(index, Timestamp::now());
            return;
        };
        // A later need for a reconcile must not be merged into a run that has journaled rows, even
        // half a page of them. So that it has begun is stored first, in a turn of its own.
        if !run.has_begun() {
            run.bookmark = Some(Bookmark::at_start(&object));
            return;
        }
        let read = read_page(
            self.context.clone(),
            self.keys.clone(),
            self.pages.clone(),
            run.clone(),
            object.clone(),
        );
        let run_id = run.id.clone();
        let queried_at = self.context.org.now();
        let page = self.context.slow_reads.start(read).await;
        if !is_watching {
            reconciles.unwatched.get_or_insert(queried_at);
        }
        self.reading = Some(Reading {
            run_id,
            object,
            page,
        });
    }

    fn journal(
        &self,
        page: ReadPage,
        overtakers: Overtakers,
        position: &mut Position,
        index: usize,
    ) -> Events {
        let ReadPage {
            mut run,
            entity,
            rows,
            keys,
            lacks_deletes,
        } = page;
        run.failure = None;

        if lacks_deletes {
            note_missing_deletes(&self.context.name, &run, &entity, &mut position.reconciles);
        }
        position.reconciles.pending[index] = run.clone();
        let envelopes = Envelopes::new(&self.context.shared);
        let rows = rows
            .into_iter()
            .map(move |row| overtakers.guard(keys.apply(envelopes.row(&run, &entity, row))));
        self.context.journaling(rows, false)
    }

    /// Gives the error back unless the object is to blame, in which case the run goes on without it.
    fn handle_failure(
        &mut self,
        error: SourceError,
        object: &str,
        position: &mut Position,
        index: usize,
    ) -> Result<(), SourceError> {
        let context = &self.context;
        let run = &mut position.reconciles.pending[index];
        let is_configured = context.settings.objects().iter().any(|name| name == object);
        if error.salesforce_kind() == Some(ErrorKind::NotFound) && !is_configured {
            // Only an event named it, so no change to the configuration could ever end this run.
            tracing::warn!(
                correlationId = run.id,
                "source {}: {object} is not reconciled: {error}",
                context.name
            );
            run.bookmark = None;
            run.done.push(object.to_owned());
            return Ok(());
        }
        if !error.is_of_one_object() {
            return Err(error);
        }
        self.failures += 1;
        let may_pass = error.kind() != SourceErrorKind::Persistent && run.failure.is_none();
        if may_pass && self.failures < MOST_FAILURES {
            return Err(error);
        }
        self.failures = 0;
        position
            .reconciles
            .set_aside(index, object, error.to_string());
        self.set_aside.failed(object);
        Ok(())
    }

    fn log_finished(&self, run: &Run) {
        tracing::info!(
            correlationId = run.id,
            refreshed = run.tally.refreshed,
            deleted = run.tally.deleted,
            "source {}: finished a reconcile ({})",
            self.context.name,
            run.reason.name()
        );
    }
}

async fn read_page(
    context: Arc<OrgContext>,
    keys: SequenceKeys,
    pages: Pages,
    mut run: Run,
    object: String,
) -> Result<ReadPage, SourceError> {
    let limit = rows_that_fit(&context).await?;
    check_api_share(&context).await?;
    let describe = pages.describe(&run, &object).await?;
    // That may have been the first call, and so the first to tell the usage.
    check_api_share(&context).await?;
    let selection = Envelopes::new(&context.shared).selection(&object);
    let page = pages
        .next(&mut run, &object, &describe, &selection, limit)
        .await?;
    Ok(ReadPage {
        keys: keys.for_rows(&object, &page.rows).await?,
        run,
        entity: describe.name.clone(),
        rows: page.rows,
        lacks_deletes: page.lacks_deletes,
    })
}

#[async_trait]
impl Reader for Reconciler {
    fn part(&self) -> Option<&'static str> {
        Some("reconcile")
    }

    async fn ready(&mut self, position: &Position, _credit: u32) -> Result<(), SourceError> {
        let pending = &position.reconciles.pending;
        self.set_aside.report(pending);
        if is_watching(position) {
            self.subscription_deadline = None;
        }
        if let Some(reading) = &mut self.reading {
            reading.page.ended().await;
            return Ok(());
        }
        match self.set_aside.next_due(pending) {
            None if self.is_failing => return Ok(()),
            // Only another reader's turn can add a run, and this is then asked again.
            None => std::future::pending().await,
            Some(due) if due > Instant::now() => sleep_until(due).await,
            Some(_) => {}
        }
        if !is_watching(position) {
            let deadline = Instant::now() + WAIT_FOR_SUBSCRIPTION;
            sleep_until(*self.subscription_deadline.get_or_insert(deadline)).await;
        }
        Ok(())
    }

    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, SourceError> {
        self.is_failing = false;
        if self.reading.is_none()
            && let Some(index) = self.set_aside.choose(&position.reconciles.pending)
        {
            self.advance(position, index).await;
        }
        let Some(mut reading) = self.reading.take() else {
            return Ok(Some(no_events()));
        };
        let Some((page, overtakers)) = reading.page.take() else {
            self.reading = Some(reading);
            return Ok(None);
        };
        let pending = &position.reconciles.pending;
        let Some(index) = pending.iter().position(|run| run.id == reading.run_id) else {
            // It has been cancelled.
            return Ok(Some(no_events()));
        };
        match page {
            Ok(page) => {
                self.failures = 0;
                Ok(Some(self.journal(page, overtakers, position, index)))
            }
            Err(error) => {
                let handled = self.handle_failure(error, &reading.object, position, index);
                self.is_failing = handled.is_err();
                handled.map(|()| Some(no_events()))
            }
        }
    }
}

/// Whether a change that is made from now on is sure to be captured.
fn is_watching(position: &Position) -> bool {
    position.has_cursor::<PollCursor>() || position.replay.is_anchored()
}
