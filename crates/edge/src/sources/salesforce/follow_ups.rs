//! Keeps right the columns of mirrors that change events do not carry, such as an Event's
//! `StartDateTime` or a formula in `derived`.
//!
//! Changed records are gathered, and read many to a call. Each mirror then gets an UPDATE with those
//! columns. The ids are kept in memory only: the position says since when an object's changes have
//! not been followed up, and after a crash a reconcile reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use handoff_core::config::{Config, Payload, Record, Route};
use handoff_core::position::{Position, Reason, Run, Scope};
use handoff_core::timing::scaled;
use handoff_core::{Envelope, lock};
use handoff_salesforce::{ChangeEvent, ChangeKind, FieldSet, Selection};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::context::OrgContext;
use super::envelopes::Envelopes;
use super::pacing::rows_that_fit;
use super::sequence_keys::SequenceKeys;
use super::slow_read::SlowRead;
use crate::error::SourceError;
use crate::source::{Events, Reader, no_events};

/// The wait doubles from the first to the longest for as long as changes keep coming.
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const IDS_IN_A_TURN: usize = 2000;
/// Beyond this many of one object, a reconcile takes over.
const MOST_IDS: usize = 200_000;

/// The records that have changed since the last round began, by object.
#[derive(Default)]
pub struct Changed(BTreeMap<String, Records>);

struct Records {
    /// The earliest commit time.
    since: Timestamp,
    /// `None` if they are not known.
    ids: Option<BTreeSet<String>>,
}

/// The reader that follows changes up, in rounds.
pub struct FollowUps {
    context: Arc<OrgContext>,
    keys: SequenceKeys,
    /// What is left of this round.
    round: BTreeMap<String, Records>,
    due: Option<Instant>,
    wait: Duration,
    last_round: Instant,
    reading: Option<(String, SlowRead<Result<Followed, SourceError>>)>,
}

/// What came of one turn's ids.
enum Followed {
    /// Events carry all of the object's columns.
    Needless,
    /// The first so many ids were read.
    Read(usize, Vec<Envelope>),
    /// A reconcile has to find the records.
    Unknown,
}

/// The mirrors that take an object's values from the source's events. One that reads every record at
/// delivery needs no follow-up.
fn mirrors<'a>(
    config: &'a Config,
    source: &'a str,
    object: &'a str,
) -> impl Iterator<Item = (&'a str, &'a Route)> {
    let stores_values = config
        .sources
        .get(source)
        .is_some_and(|it| it.payload != Payload::Ids);
    let routes = config.routes_from(source, object);
    routes.filter(move |(_, route)| {
        stores_values && route.is_mirror() && route.record != Record::Current
    })
}

/// Notes an event that is about to be journaled.
pub fn note(context: &OrgContext, event: &ChangeEvent, position: &mut Position) {
    let has_values = matches!(
        event.kind,
        ChangeKind::Create | ChangeKind::Update | ChangeKind::Undelete
    );
    if !has_values
        || mirrors(&context.config, &context.name, &event.entity)
            .next()
            .is_none()
    {
        return;
    }
    let at = event.commit_time.min(context.org.now());
    let unfollowed = position
        .reconciles
        .unfollowed
        .entry(event.entity.clone())
        .or_insert(at);
    *unfollowed = at.min(*unfollowed);

    let mut changed = lock(&context.changed);
    let records = changed.0.entry(event.entity.clone()).or_insert(Records {
        since: at,
        ids: Some(BTreeSet::new()),
    });
    records.since = records.since.min(at);
    if let Some(ids) = &mut records.ids {
        ids.extend(event.record_ids.iter().cloned());
    }
    records.ids.take_if(|ids| ids.len() > MOST_IDS);
}

impl FollowUps {
    pub fn new(context: &Arc<OrgContext>, keys: &SequenceKeys, position: &Position) -> Self {
        let forgotten = position.reconciles.unfollowed.iter();
        let unknown =
            |(object, &since): (&String, _)| (object.clone(), Records { since, ids: None });
        Self {
            context: context.clone(),
            keys: keys.clone(),
            round: forgotten.map(unknown).collect(),
            due: None,
            wait: FIRST_WAIT,
            last_round: Instant::now(),
            reading: None,
        }
    }

    /// When the round for the first change that is waiting begins.
    fn schedule(&mut self) -> Instant {
        let was_quiet = self.last_round.elapsed() > scaled(LONGEST_WAIT);
        self.wait = if was_quiet {
            FIRST_WAIT
        } else {
            LONGEST_WAIT.min(self.wait * 2)
        };
        if self.context.org.is_past(self.context.config.api_share()) {
            self.wait = LONGEST_WAIT;
        }
        Instant::now() + scaled(self.wait)
    }

    /// Starts to read the next object's records.
    async fn start_reading(&mut self) -> Option<(String, SlowRead<Result<Followed, SourceError>>)> {
        let (object, records) = self.round.first_key_value()?;
        let first = |ids: &BTreeSet<String>| ids.iter().take(IDS_IN_A_TURN).cloned().collect();
        let read = follow_up(
            self.context.clone(),
            self.keys.clone(),
            object.clone(),
            records.ids.as_ref().map(first),
        );
        Some((object.clone(), self.context.slow_reads.start(read).await))
    }

    /// Ends an object's part in this round.
    fn finish(&mut self, object: &str, position: &mut Position) -> Option<Records> {
        let unfollowed = &mut position.reconciles.unfollowed;
        unfollowed.remove(object);
        if let Some(later) = lock(&self.context.changed).0.get(object) {
            unfollowed.insert(object.to_owned(), later.since);
        }
        self.round.remove(object)
    }

    fn leave_to_reconcile(&mut self, object: &str, position: &mut Position) {
        let Some(Records { since, .. }) = self.finish(object, position) else {
            return;
        };
        for (route, _) in mirrors(&self.context.config, &self.context.name, object) {
            position.reconciles.add(Run {
                object: Some(object.to_owned()),
                only: Some(route.to_owned()),
                deleted_since: None,
                ..Run::since(Reason::Followup, since)
            });
        }
    }
}

#[async_trait]
impl Reader for FollowUps {
    fn part(&self) -> Option<&'static str> {
        Some("follow-up")
    }

    async fn ready(&mut self, _: &Position, _credit: u32) -> Result<(), SourceError> {
        if let Some((_, reading)) = &mut self.reading {
            reading.ended().await;
        } else if self.round.is_empty() {
            if lock(&self.context.changed).0.is_empty() {
                // Only another reader's turn can add a record, and this is then asked again.
                std::future::pending::<()>().await;
            }
            let due = self.due.unwrap_or_else(|| self.schedule());
            sleep_until(*self.due.insert(due)).await;
        }
        Ok(())
    }

    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, SourceError> {
        if self.round.is_empty() {
            self.round = std::mem::take(&mut lock(&self.context.changed).0);
            self.due = None;
            self.last_round = Instant::now();
        }
        if self.reading.is_none() {
            self.reading = self.start_reading().await;
        }
        let outcome = self
            .reading
            .as_mut()
            .and_then(|(_, reading)| reading.take());
        let Some((followed, overtakers)) = outcome else {
            return Ok(None);
        };
        let Some((object, _)) = self.reading.take() else {
            return Ok(None);
        };
        match followed {
            // The reconciler sets aside an object that cannot be read, so that it holds up no other.
            Err(error) if !error.is_of_one_object() => return Err(error),
            Err(_) | Ok(Followed::Unknown) => self.leave_to_reconcile(&object, position),
            Ok(Followed::Needless) => drop(self.finish(&object, position)),
            Ok(Followed::Read(count, updates)) => {
                let left = self
                    .round
                    .get_mut(&object)
                    .and_then(|records| records.ids.as_mut());
                let left = left.map_or(0, |ids| {
                    *ids = std::mem::take(ids).into_iter().skip(count).collect();
                    ids.len()
                });
                if left == 0 {
                    self.finish(&object, position);
                }
                let updates = updates
                    .into_iter()
                    .map(move |update| overtakers.guard(update));
                return Ok(Some(self.context.journaling(updates, false)));
            }
        }
        Ok(Some(no_events()))
    }
}

async fn follow_up(
    context: Arc<OrgContext>,
    keys: SequenceKeys,
    object: String,
    ids: Option<Vec<String>>,
) -> Result<Followed, SourceError> {
    let mirrors = Vec::from_iter(mirrors(&context.config, &context.name, &object));
    let describe = context.org.describe(&object).await?;
    let in_events = context.org.event_fields(&describe).await?;
    let mut selection = Selection::for_routes(&context.config, &context.name, &object);
    let lacking = describe.selected(&selection).filter(|field| {
        let mirrors_it =
            |(_, route): &(_, &Route)| !field.is_derived || route.mirrors_derived(&field.name);
        !in_events.carries(field) && mirrors.iter().any(mirrors_it)
    });
    let lacking = Vec::from_iter(lacking.map(|field| &field.name));
    if lacking.is_empty() {
        return Ok(Followed::Needless);
    }
    let Some(mut ids) = ids else {
        return Ok(Followed::Unknown);
    };
    // A `when` must judge these values as it judged the event, so it needs the rest of the record too.
    let is_whole = mirrors.iter().any(|(_, route)| route.when.is_some());
    if !is_whole {
        selection.only = Some(FieldSet::new(lacking));
    }
    ids.truncate(rows_that_fit(&context).await?);

    // A deleted record has an event of its own.
    let mut rows = context.org.existing(&object, &ids, &selection).await?;
    rows.retain(|row| !row.deleted);
    let keys = keys.for_rows(&object, &rows).await?;
    let envelopes = Envelopes::new(&context.shared);
    let mut updates = Vec::new();
    for (route, _) in mirrors {
        let mut run = Run::new(Reason::Followup, Scope::Ids(Vec::new()), None);
        run.only = Some(route.to_owned());
        let envelope = if is_whole {
            Envelopes::row
        } else {
            Envelopes::follow_up
        };
        let update = |row| keys.apply(envelope(&envelopes, &run, &describe.name, row));
        updates.extend(rows.iter().cloned().map(update));
    }
    Ok(Followed::Read(ids.len(), updates))
}
