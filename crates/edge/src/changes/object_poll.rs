//! A Salesforce object without events: each run is a reconcile, less the rows that have not changed.

use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::position::{Began, Polling, Position, Reason, Run, Scope, before};
use handoff_salesforce::{Describe, Row, Selection};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::envelopes::Envelopes;
use super::lanes::{Lanes, Sighting};
use super::pages::Pages;
use super::reconciler::{note_missing_deletes, room_in_journal, spare_the_api};
use crate::poll::{Found, Poller, ROWS_IN_A_TURN};
use crate::source::{Context, Events, Setback, Source};

pub struct ObjectPoll {
    poller: Poller,
    object: String,
    envelopes: Arc<Envelopes>,
    lanes: Lanes,
    pages: Pages,
    /// Lowered, for the rest of a run, when a page does not fit in one batch.
    limit: usize,
}

impl ObjectPoll {
    pub fn new(poller: Poller, object: &str, envelopes: Arc<Envelopes>, lanes: Lanes) -> Self {
        let pages = Pages::new(poller.context.org.clone());
        Self {
            poller,
            object: object.to_owned(),
            envelopes,
            lanes,
            pages,
            limit: ROWS_IN_A_TURN,
        }
    }

    fn begin(&self, polling: &Polling) -> Run {
        match polling.window(self.poller.overlap) {
            None => Run::backfill(None),
            since => Run::new(Reason::Poll, Scope::Changed(since), since),
        }
    }

    /// A row is in a window if the second of its stamp is.
    async fn found(
        &self,
        run: &Run,
        began: Began,
        describe: &Describe,
        mut rows: Vec<Row>,
    ) -> Result<Vec<Found>, Setback> {
        let is_within =
            |since: Timestamp, row: &Row| row.stamp > before(since, SignedDuration::from_secs(1));
        // The log of deletions is read in whole minutes.
        rows.retain(|row| run.deleted_since.is_none_or(|since| is_within(since, row)));
        let sightings = rows.iter().map(|row| Sighting {
            object: &self.object,
            id: &row.id,
            fields: &row.fields,
        });
        let lanes = self.lanes.assign(sightings.collect()).await?;
        let next_window = before(began.theirs, self.poller.overlap);
        // Formulas and the like change by themselves, and would make an old row look new.
        let steady: Vec<&str> = describe
            .fields
            .iter()
            .filter(|field| field.in_events)
            .map(|field| &*field.name)
            .collect();
        let found = |row: Row| {
            let values: Vec<_> = steady.iter().map(|name| row.fields.get(*name)).collect();
            let (state, id) = (
                json!([row.stamp, row.deleted, values]).to_string(),
                row.id.clone(),
            );
            let may_return = is_within(next_window, &row);
            let mut found = Found::new(
                &[&id],
                &state,
                lanes.place(self.envelopes.row(run, &describe.name, row)),
            );
            found.may_return = may_return;
            found
        };
        Ok(rows.into_iter().map(found).collect())
    }
}

#[async_trait]
impl Source for ObjectPoll {
    fn label(&self) -> &'static str {
        ""
    }

    async fn ready(&mut self, position: &Position, _: u32) -> Result<(), Setback> {
        if position
            .poll
            .as_ref()
            .is_none_or(|polling| polling.under_way.is_none())
        {
            self.poller.due(position).await;
        }
        Ok(())
    }

    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, Setback> {
        let Some(mut polling) = position.poll.clone() else {
            return Ok(None);
        };
        let (context @ Context { org, .. }, object) = (&*self.poller.context, &self.object);
        if !polling.is_placed() {
            org.count(object, Some(Timestamp::now())).await?;
            polling.place(org.server_time(), Timestamp::now());
        }
        let (mut run, began) = match polling.under_way.take() {
            Some((run, began)) => (run, Some(began)),
            None => (self.begin(&polling), None),
        };
        let limit = if run.reason == Reason::Backfill {
            self.limit.min(room_in_journal(context).await?)
        } else {
            self.limit
        };
        let describe = org.describe(object).await?;
        spare_the_api(context, object).await?;

        // Even where only ids are stored, two changes within one second differ only in their values.
        let (selection, asked) = (
            Selection {
                only: None,
                ..self.envelopes.selection(object)
            },
            Timestamp::now(),
        );
        let page = self
            .pages
            .next(&mut run, object, &describe, &selection, limit)
            .await?;
        let began = began.unwrap_or_else(|| Began::new(asked, org.server_time(), Timestamp::now()));
        if page.lacks_deletes && position.reconciles.unreported_deletes.is_none() {
            note_missing_deletes(context, &run, object, &mut position.reconciles);
        }
        let found = self.found(&run, began, &describe, page.rows).await?;
        let (count, sifted) = (
            found.len(),
            self.poller.sift(&mut polling.memory, found).await?,
        );
        if sifted.taken < count {
            self.limit = sifted.taken.min(limit.div_ceil(2));
            return Ok(None);
        }
        let finished = run.bookmark.is_none().then_some(began);
        if finished.is_some() {
            self.poller.finish(&mut polling, began).await?;
            self.limit = ROWS_IN_A_TURN;
        } else {
            polling.under_way = Some((run, began));
        }
        Ok(sifted.into_turn(position, polling, finished))
    }
}
