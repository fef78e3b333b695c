//! A Salesforce object without events. Each run reads it as a reconcile would, and leaves out the
//! rows that have not changed.

use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::position::{Position, Reason, Run, Scope, before};
use handoff_salesforce::{Describe, Row};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::context::OrgContext;
use super::envelopes::Envelopes;
use super::pacing::{check_api_share, rows_that_fit};
use super::pages::{Pages, note_missing_deletes};
use super::sequence_keys::SequenceKeys;
use crate::error::SourceError;
use crate::polling::{PollCursor, PolledRow, Poller, ROWS_IN_A_TURN, RunStart};
use crate::source::{Events, Reader};

/// Polls one object, a page a turn.
pub struct ObjectReader {
    context: Arc<OrgContext>,
    poller: Poller,
    object: String,
    envelopes: Envelopes,
    keys: SequenceKeys,
    pages: Pages,
    /// Lowered, for the rest of a run, when a page does not fit in one batch.
    page_size: usize,
}

impl ObjectReader {
    pub fn new(
        context: &Arc<OrgContext>,
        poller: Poller,
        object: &str,
        keys: &SequenceKeys,
    ) -> Self {
        Self {
            context: context.clone(),
            poller,
            object: object.to_owned(),
            envelopes: Envelopes::new(&context.shared),
            keys: keys.clone(),
            pages: Pages::new(context.org.clone()),
            page_size: ROWS_IN_A_TURN,
        }
    }

    fn begin_run(&self, cursor: &PollCursor) -> Run {
        match cursor.window_start(self.poller.overlap) {
            None => Run::backfill(None),
            since => Run::new(Reason::Poll, Scope::Changed(since), since),
        }
    }

    /// Puts the first watermark on the org's clock, which any reply tells.
    async fn align(&self, cursor: &mut PollCursor) -> Result<(), SourceError> {
        let org = &self.context.org;
        org.ping().await?;
        cursor.align(Some(org.now()), Timestamp::now());
        Ok(())
    }

    async fn polled_rows(
        &self,
        run: &Run,
        start: RunStart,
        describe: &Describe,
        mut rows: Vec<Row>,
    ) -> Result<Vec<PolledRow>, SourceError> {
        let has_stamp = describe.stamp().is_some();
        if let Some(since) = run.deleted_since.filter(|_| has_stamp) {
            // The log of deletions is read in whole minutes, so it also gives some from earlier.
            rows.retain(|row| is_in_window(row, since));
        }
        let keys = self.keys.for_rows(&self.object, &rows).await?;
        let next_window = before(start.theirs, self.poller.overlap);
        // Formulas and the like change by themselves, and would make an old row look new.
        let stable_fields = || {
            describe
                .fields
                .iter()
                .filter(|field| field.in_records() && !field.is_derived)
        };
        let mut polled = Vec::new();
        for row in rows {
            let values: Vec<_> = stable_fields()
                .map(|field| row.fields.get(&*field.name))
                .collect();
            let state = json!([has_stamp.then_some(row.stamp), row.deleted, values]).to_string();
            let id = row.id.clone();
            let may_return = !has_stamp || is_in_window(&row, next_window);
            let envelope = keys.apply(self.envelopes.row(run, &describe.name, row));
            self.context.slow_reads.note(&envelope);
            let mut row = PolledRow::new(&[&id], &state, envelope);
            row.may_return = may_return;
            polled.push(row);
        }
        Ok(polled)
    }
}

#[async_trait]
impl Reader for ObjectReader {
    async fn ready(&mut self, position: &Position, _credit: u32) -> Result<(), SourceError> {
        if let Some(cursor) = position.cursor::<PollCursor>()?
            && cursor.under_way.is_none()
        {
            self.poller.wait_until_due(&cursor).await;
        }
        Ok(())
    }

    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, SourceError> {
        let Some(mut cursor) = position.cursor::<PollCursor>()? else {
            return Ok(None);
        };
        if !cursor.is_aligned() {
            self.align(&mut cursor).await?;
        }
        let (run, start) = cursor.under_way.take().unzip();
        let mut run = run.unwrap_or_else(|| self.begin_run(&cursor));

        let context = &*self.context;
        let object = &self.object;
        let mut limit = self.page_size;
        if run.reason == Reason::Backfill {
            limit = limit.min(rows_that_fit(context).await?);
        }
        check_api_share(context).await?;
        let describe = self.pages.describe(&run, object).await?;
        // That may have been the first call, and so the first to tell the usage.
        check_api_share(context).await?;

        let mut selection = self.envelopes.selection(object);
        // Even where only ids are stored, only the values tell two changes in one second apart.
        selection.only = None;
        let queried_at = Timestamp::now();
        let page = self
            .pages
            .next(&mut run, object, &describe, &selection, limit)
            .await?;
        let server_time = Some(context.org.now());
        let start =
            start.unwrap_or_else(|| RunStart::new(queried_at, server_time, Timestamp::now()));
        if page.lacks_deletes && position.reconciles.unreported_deletes.is_none() {
            note_missing_deletes(&context.name, &run, object, &mut position.reconciles);
        }

        let rows = self.polled_rows(&run, start, &describe, page.rows).await?;
        let row_count = rows.len();
        let changed = self.poller.keep_changed(&mut cursor.seen, rows).await?;
        if changed.taken < row_count {
            // The cursor can only move by whole pages, so this one is read again, smaller.
            self.page_size = changed.taken.min(limit.div_ceil(2));
            return Ok(None);
        }
        let finished = run.bookmark.is_none().then_some(start);
        if finished.is_some() {
            self.poller.finish_run(&mut cursor, start).await?;
            self.page_size = ROWS_IN_A_TURN;
        } else {
            cursor.under_way = Some((run, start));
        }
        let events = changed.into_events(position, &cursor, finished);
        // Reconciles and topics go on from this time, by the org's clock.
        position.newest = finished.map(|start| start.theirs).or(position.newest);
        events
    }
}

/// Stamps are in whole seconds, so a row is in the window if any part of its second is.
fn is_in_window(row: &Row, window_start: Timestamp) -> bool {
    row.stamp > before(window_start, SignedDuration::from_secs(1))
}
