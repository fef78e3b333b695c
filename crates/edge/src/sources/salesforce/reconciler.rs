//! Carries out the position's pending reconciles, one page a turn.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use handoff_core::position::{Position, Run};
use handoff_journal::Outgoing;
use handoff_salesforce::ErrorKind;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::context::OrgContext;
use super::envelopes::Envelopes;
use super::pacing::{check_api_share, rows_that_fit};
use super::pages::{Pages, note_missing_deletes};
use super::sequence_keys::SequenceKeys;
use crate::error::SourceError;
use crate::polling::PollCursor;
use crate::source::{Events, Reader, no_events};

/// How long the first page waits to know that the subscription is listening.
const WAIT_FOR_SUBSCRIPTION: Duration = Duration::from_secs(3);

/// The reader that journals the current state of records. A page's query and its write are one
/// turn, so no later change can be journaled between them and then be overwritten by the row.
pub struct Reconciler {
    context: Arc<OrgContext>,
    envelopes: Arc<Envelopes>,
    keys: SequenceKeys,
    pages: Pages,
    subscription_deadline: Option<Instant>,
    /// The index of the pending run to work on. A failure moves it on, so that a run which cannot
    /// work holds up no other.
    next_run: usize,
}

impl Reconciler {
    pub fn new(context: &Arc<OrgContext>, keys: SequenceKeys) -> Self {
        Self {
            context: context.clone(),
            envelopes: Arc::new(Envelopes::new(&context.shared)),
            keys,
            pages: Pages::new(context.org.clone()),
            subscription_deadline: None,
            next_run: 0,
        }
    }

    /// Reads the next page of the pending run at `index`, or finishes the run if it has none.
    async fn advance(
        &mut self,
        position: &mut Position,
        index: usize,
    ) -> Result<Events, SourceError> {
        let run = &position.reconciles.pending[index];
        let objects = match &run.object {
            Some(object) => vec![object.clone()],
            None => position.objects(&self.context.settings),
        };
        if let Some(object) = objects.iter().find(|object| !run.done.contains(object)) {
            return self.read_page(position, index, object).await;
        }
        self.log_finished(run);
        position.reconciles.finish(index, Timestamp::now());
        Ok(no_events())
    }

    async fn read_page(
        &mut self,
        position: &mut Position,
        index: usize,
        object: &str,
    ) -> Result<Events, SourceError> {
        let context = &*self.context;
        let run = &mut position.reconciles.pending[index];
        let limit = rows_that_fit(context).await?;
        let is_configured = context.settings.objects().iter().any(|name| name == object);
        let describe = match context.org.describe(object).await {
            // Only an event named it, so no change to the configuration could ever end this run.
            Err(error) if error.kind() == ErrorKind::NotFound && !is_configured => {
                tracing::warn!(
                    correlationId = run.id,
                    "source {}: {object} is not reconciled: {error}",
                    context.name
                );
                run.done.push(object.to_owned());
                return Ok(no_events());
            }
            describe => describe?,
        };
        check_api_share(context, object).await?;

        let selection = self.envelopes.selection(object);
        let queried_at = Timestamp::now();
        let page = self
            .pages
            .next(run, object, &describe, &selection, limit)
            .await?;
        let run = run.clone();
        if !is_watching(position) {
            position.reconciles.unwatched.get_or_insert(queried_at);
        }
        if page.lacks_deletes {
            note_missing_deletes(&context.name, &run, object, &mut position.reconciles);
        }
        let keys = self.keys.for_rows(object, &page.rows).await?;
        let envelopes = self.envelopes.clone();
        let events = page.rows.into_iter().map(move |row| Outgoing {
            envelope: keys.apply(envelopes.row(&run, &describe.name, row)),
            dedupe: false,
            traceparent: None,
        });
        Ok(Box::new(events))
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

#[async_trait]
impl Reader for Reconciler {
    fn part(&self) -> Option<&'static str> {
        Some("reconcile")
    }

    async fn ready(&mut self, position: &Position, _credit: u32) -> Result<(), SourceError> {
        if is_watching(position) {
            self.subscription_deadline = None;
        }
        if position.reconciles.pending.is_empty() {
            // Only another reader's turn can add a run, and this is then asked again.
            std::future::pending::<()>().await;
        }
        if !is_watching(position) {
            let deadline = Instant::now() + WAIT_FOR_SUBSCRIPTION;
            sleep_until(*self.subscription_deadline.get_or_insert(deadline)).await;
        }
        Ok(())
    }

    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, SourceError> {
        let pending = position.reconciles.pending.len();
        if pending == 0 {
            return Ok(None);
        }
        self.next_run %= pending;
        let events = self.advance(position, self.next_run).await;
        if events.is_err() {
            self.next_run += 1;
        }
        events.map(Some)
    }
}

/// Whether a change that is made from now on is sure to be captured.
fn is_watching(position: &Position) -> bool {
    position.has_cursor::<PollCursor>() || position.replay.is_anchored()
}
