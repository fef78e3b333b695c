//! Carries out the position's pending reconciles, one page a turn, while the journal and the org have room for it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use handoff_core::position::{Position, Reconciles, Run};
use handoff_journal::Outgoing;
use handoff_salesforce::ErrorKind;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::envelopes::Envelopes;
use super::lanes::{Lanes, Sighting};
use super::pages::Pages;
use crate::janitor::CROWDED;
use crate::source::{Context, Events, Retry, Setback, Source, no_events};

/// How long the first page waits to know that the stream is listening.
const WAIT_FOR_STREAM: Duration = Duration::from_secs(3);
const MOST_UNDELIVERED: f64 = 0.5;
/// Beyond this the janitor has had its chance, and what fills the journal is too young to purge.
const MOST_FILL: f64 = CROWDED + 0.05;
/// A page of rows of some 2 KiB then takes a sixteenth of a small journal.
const JOURNAL_BYTES_PER_ROW: u64 = 32 << 10;

pub struct Reconciler {
    context: Arc<Context>,
    envelopes: Arc<Envelopes>,
    lanes: Lanes,
    pages: Pages,
    stream_deadline: Option<Instant>,
    /// Which pending run is next. A failure moves it on, so that a run which cannot work holds up no other.
    turn: usize,
}

impl Reconciler {
    pub fn new(context: &Arc<Context>, envelopes: Arc<Envelopes>, lanes: Lanes) -> Self {
        let pages = Pages::new(context.org.clone());
        Self {
            context: context.clone(),
            envelopes,
            lanes,
            pages,
            stream_deadline: None,
            turn: 0,
        }
    }

    async fn step(&mut self, position: &mut Position, index: usize) -> Result<Events, Setback> {
        let Context {
            name, source, org, ..
        } = &*self.context;
        let objects = position.objects(source);
        let run = &mut position.reconciles.pending[index];
        let objects = run.object.clone().map_or(objects, |object| vec![object]);
        let Some(object) = objects
            .into_iter()
            .find(|object| !run.done.contains(object))
        else {
            let Run {
                id, reason, tally, ..
            } = &*run;
            let (reason, refreshed, deleted) = (reason.name(), tally.refreshed, tally.deleted);
            tracing::info!(
                correlationId = id,
                refreshed,
                deleted,
                "source {name}: finished a reconcile ({reason})"
            );
            position.reconciles.finish(index, Timestamp::now());
            return Ok(no_events());
        };
        let limit = room_in_journal(&self.context).await?;
        let describe = match org.describe(&object).await {
            // Only an event named it, so no change to the configuration could ever end this run.
            Err(error)
                if error.kind() == ErrorKind::NotFound && !source.objects().contains(&object) =>
            {
                tracing::warn!(
                    correlationId = run.id,
                    "source {name}: {object} is not reconciled: {error}"
                );
                run.done.push(object);
                return Ok(no_events());
            }
            describe => describe?,
        };
        spare_the_api(&self.context, &object).await?;

        let began = Timestamp::now();
        let page = self
            .pages
            .next(
                run,
                &object,
                &describe,
                &self.envelopes.selection(&object),
                limit,
            )
            .await?;
        let run = run.clone();
        if !position.is_watching() {
            position.reconciles.unwatched.get_or_insert(began);
        }
        if page.lacks_deletes {
            note_missing_deletes(&self.context, &run, &object, &mut position.reconciles);
        }
        let sightings = page.rows.iter().map(|row| Sighting {
            object: &object,
            id: &row.id,
            fields: &row.fields,
        });
        let (lanes, envelopes) = (
            self.lanes.assign(sightings.collect()).await?,
            self.envelopes.clone(),
        );
        let placed = page
            .rows
            .into_iter()
            .map(move |row| lanes.place(envelopes.row(&run, &describe.name, row)));
        Ok(Box::new(placed.map(|envelope| Outgoing {
            envelope,
            dedupe: false,
            traceparent: None,
        })))
    }
}

pub fn note_missing_deletes(
    Context { name, .. }: &Context,
    run: &Run,
    object: &str,
    reconciles: &mut Reconciles,
) {
    tracing::warn!(
        correlationId = run.id,
        "source {name}: Salesforce cannot report all deletes of {object}; targets may hold deleted records"
    );
    let noted = &mut reconciles.unreported_deletes;
    *noted = noted.iter().chain(&run.deleted_since).min().copied();
}

/// How many rows a page may have.
pub async fn room_in_journal(context: &Context) -> Result<usize, Setback> {
    let journal = &context.journal;
    let usage = journal.events().usage().await?;
    let pause = |why| Err(Setback::new(Retry::After(Duration::from_secs(1)), why));
    if usage.fill() > MOST_UNDELIVERED
        && journal.retention().survey().await?.undelivered_fill() > MOST_UNDELIVERED
    {
        return pause(
            "paused while undelivered events fill half the journal; it goes on as the routes catch up",
        );
    }
    if usage.fill() > MOST_FILL {
        return pause(
            "paused until delivered events are old enough to purge; raise journal.max_bytes to go faster",
        );
    }
    Ok(usize::try_from(usage.max_bytes / JOURNAL_BYTES_PER_ROW)
        .unwrap_or(usize::MAX)
        .max(1))
}

pub async fn spare_the_api(context: &Context, object: &str) -> Result<(), Setback> {
    let Context { org, config, .. } = context;
    let share = config
        .salesforce
        .as_ref()
        .map_or(100, |salesforce| salesforce.api_share);
    let is_spent = |(used, allowed): (u64, u64)| {
        used.saturating_mul(100) >= allowed.saturating_mul(share.into())
    };
    if org.api_usage().is_some_and(is_spent) {
        // Only a call tells whether the usage has fallen.
        org.count(object, Some(Timestamp::now())).await?;
    }
    if org.api_usage().is_some_and(is_spent) {
        let cause = format!(
            "paused while {share}% of the org's daily API calls are used (salesforce.api_share)"
        );
        return Err(Setback::new(Retry::Slowly, cause));
    }
    Ok(())
}

#[async_trait]
impl Source for Reconciler {
    fn label(&self) -> &'static str {
        ", reconcile"
    }

    async fn ready(&mut self, position: &Position, _: u32) -> Result<(), Setback> {
        if position.is_watching() {
            self.stream_deadline = None;
        }
        if position.reconciles.pending.is_empty() {
            // Another turn changes the position, and this is then asked again.
            std::future::pending::<()>().await;
        }
        if !position.is_watching() {
            sleep_until(
                *self
                    .stream_deadline
                    .get_or_insert_with(|| Instant::now() + WAIT_FOR_STREAM),
            )
            .await;
        }
        Ok(())
    }

    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, Setback> {
        let Some(index) = self.turn.checked_rem(position.reconciles.pending.len()) else {
            return Ok(None);
        };
        let events = self.step(position, index).await;
        self.turn = index + usize::from(events.is_err());
        events.map(Some)
    }
}
