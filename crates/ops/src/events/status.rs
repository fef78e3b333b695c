//! An event's status on a route.
//!
//! Nothing records a delivery. An event has succeeded when the route is past it and every other
//! explanation has been ruled out.

use std::collections::{BTreeSet, HashMap};
use std::fmt::{self, Display};

use handoff_core::config::Config;
use handoff_core::hospital::{Case, Gone, State};
use handoff_core::position::before;
use handoff_core::{Verdict, keys};
use handoff_journal::{Journal, RouteRecord, Standing};
use handoff_salesforce::FieldSet;
use handoff_worker::Hindsight;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::found::{Found, FoundEvent, KeptIn};
use crate::Result;

/// What has become of one event on one route.
#[derive(Debug, Serialize)]
pub struct DeliveryStatus {
    pub route: String,
    pub status: DeliveryState,
    /// The event's own case, or the one that it waits behind or was collapsed into.
    pub case: Option<u64>,
    /// More about it, for people.
    pub note: Option<String>,
}

/// How far an event has got on a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum DeliveryState {
    /// It waits in the journal.
    Ready,
    /// A worker has taken it.
    Processing,
    /// It waits in the hospital, behind a case.
    Parked,
    Succeeded,
    /// The route did not want it.
    Filtered,
    /// The record's current state was sent in its place, or will be.
    Collapsed,
    /// It was journaled before the route was added.
    BeforeRoute,
    /// The route is past it, but whether it was delivered can no longer be told.
    Done,
    /// It has a case of its own, in this state.
    #[serde(untagged)]
    Case(State),
}

impl Display for DeliveryState {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl DeliveryStatus {
    fn new(route: &RouteRecord, status: DeliveryState) -> Self {
        Self {
            route: route.name.clone(),
            status,
            case: None,
            note: None,
        }
    }

    fn with_case(self, case: &Case) -> Self {
        Self {
            case: Some(case.id),
            ..self
        }
    }

    fn with_note(self, note: impl Into<String>) -> Self {
        Self {
            note: Some(note.into()),
            ..self
        }
    }
}

/// What is known of how a route chooses its events.
struct Filter {
    hindsight: Hindsight,
    /// The fields that workers read from the record for `when`, since events lack them.
    read_fields: Vec<String>,
}

/// Works out statuses from where each route stood when the resolver was made.
pub struct StatusResolver<'a> {
    config: &'a Config,
    journal: &'a Journal,
    /// Each route, with its position in each shard.
    routes: Vec<(RouteRecord, Vec<Standing>)>,
    /// The shards that a worker owns.
    owned_shards: BTreeSet<u32>,
    /// By route. One whose jq does not compile is left out, and can still be looked into.
    filters: HashMap<&'a str, Filter>,
}

impl<'a> StatusResolver<'a> {
    pub async fn read(config: &'a Config, journal: &'a Journal) -> Result<Self> {
        let last = journal.events().usage().await?.last_sequence;
        let routes = journal.routes().reported_standings(last).await?;
        let owned_shards = journal.leases().leased_shards().await?;
        let mut filters = HashMap::new();
        for (name, route) in &config.routes {
            if let Ok(hindsight) = Hindsight::new(route) {
                let read_fields = journal.memory().read_for_filter(name).await?;
                filters.insert(
                    &**name,
                    Filter {
                        hindsight,
                        read_fields,
                    },
                );
            }
        }
        Ok(Self {
            config,
            journal,
            routes,
            owned_shards,
            filters,
        })
    }

    /// The event's status on each route that reads its source.
    pub async fn resolve(&self, event: &FoundEvent, found: &Found) -> Result<Vec<DeliveryStatus>> {
        let mut statuses = Vec::new();
        for (route, standings) in &self.routes {
            if route.sources.contains(&event.envelope.source) {
                statuses.push(self.on_route(route, standings, event, found).await?);
            }
        }
        Ok(statuses)
    }

    async fn on_route(
        &self,
        route: &RouteRecord,
        standings: &[Standing],
        event: &FoundEvent,
        found: &Found,
    ) -> Result<DeliveryStatus> {
        let sequence = event.sequence;
        let key = &event.envelope.sequence_key;
        let mut own_case = None;
        let mut key_cases = Vec::new();
        for case in found.cases.iter().filter(|case| case.route == route.name) {
            if case.journal_sequence == sequence {
                own_case = Some(case);
            }
            if case.sequence_key == *key {
                key_cases.push(case);
            }
        }

        if let Some(case) = own_case.filter(|case| !case.state.is_closed()) {
            return Ok(of_case(route, case));
        }
        if own_case.is_none() && found.parked.contains(&(route.name.clone(), sequence)) {
            let parked = DeliveryStatus::new(route, DeliveryState::Parked);
            return Ok(match key_cases.iter().find(|case| case.state.holds_key()) {
                Some(holder) => parked
                    .with_case(holder)
                    .with_note("it waits behind an earlier event"),
                None => parked,
            });
        }
        // Before a closed case, because a replay may have put the event in line again.
        let shard = keys::shard(key, standings.len() as u32);
        let standing = &standings[shard as usize];
        if event.kept_in == KeptIn::Journal && sequence > standing.done_through {
            return Ok(self.in_backlog(route, shard, standing, sequence));
        }
        if let Some(case) = own_case {
            return Ok(of_case(route, case));
        }
        let note =
            self.journal
                .memory()
                .note_on(&route.name, shard, sequence, &event.envelope.event_key);
        let gone = note.await?.and_then(|note| note.gone);
        Ok(self.passed(route, event, gone, &key_cases).await)
    }

    /// The route has not yet finished the event.
    fn in_backlog(
        &self,
        route: &RouteRecord,
        shard: u32,
        standing: &Standing,
        sequence: u64,
    ) -> DeliveryStatus {
        let in_flight = standing.consumer.as_ref().and_then(|it| it.in_flight());
        let state = if in_flight >= Some(sequence) && self.owned_shards.contains(&shard) {
            DeliveryState::Processing
        } else {
            DeliveryState::Ready
        };
        let status = DeliveryStatus::new(route, state);
        if route.paused {
            return status.with_note("the route is paused");
        }
        status
    }

    /// The route is past the event, and the hospital has no record of it.
    async fn passed(
        &self,
        route: &RouteRecord,
        event: &FoundEvent,
        gone: Option<Gone>,
        key_cases: &[&Case],
    ) -> DeliveryStatus {
        let status = |state| DeliveryStatus::new(route, state);
        if event.sequence <= route.start {
            return status(DeliveryState::BeforeRoute).with_note("it is older than the route");
        }
        let verdict = match gone {
            Some(Gone::Dropped) => Verdict::Dropped("its record had been deleted by then"),
            Some(Gone::SentAsDelete) => Verdict::Wanted,
            None => self.verdict(route, event).await,
        };
        if let Verdict::Dropped(why) = verdict {
            return status(DeliveryState::Filtered).with_note(why);
        }
        if let Some(case) = key_cases
            .iter()
            .rfind(|case| may_have_collapsed(case, event))
        {
            let note = match case.state {
                State::Resolved => {
                    "the record's current state took its place, if it was parked by then"
                }
                state => &format!(
                    "a fresh read is to take its place, and that is {}",
                    state.as_str()
                ),
            };
            return status(DeliveryState::Collapsed)
                .with_case(case)
                .with_note(note);
        }
        let done = status(DeliveryState::Done);
        if let Verdict::Unknown(why) = verdict {
            return done.with_note(format!("delivered, or filtered out: {why}"));
        }
        if let Some(&joined) = route.joined.get(&event.envelope.source)
            && event.sequence <= joined
        {
            return done.with_note("perhaps never sent: the route took on this source later");
        }
        if event.stored_at < self.closed_cases_kept_since() {
            return done.with_note(
                "delivered, or discarded: it is older than hospital.keep_closed, \
                 so a case would be gone",
            );
        }
        let succeeded = status(DeliveryState::Succeeded);
        match gone {
            Some(_) => succeeded.with_note("as a DELETE, since its record was gone by then"),
            None => succeeded,
        }
    }

    /// Whether the route wanted the event, as far as that can be told now.
    async fn verdict(&self, record: &RouteRecord, event: &FoundEvent) -> Verdict {
        let route = record.name.as_str();
        let envelope = &event.envelope;
        if !record.is_addressed_by(envelope.only.as_ref()) {
            return Verdict::Dropped("it was read for another route");
        }
        if let Some(routes) = &event.routes
            && !routes.iter().any(|name| record.is_addressed_by(Some(name)))
        {
            return Verdict::Dropped("it was not for this route when it was purged");
        }
        let Some(settings) = self.config.routes.get(route) else {
            return Verdict::Unknown("the route is not in the file");
        };
        let filter = settings.filter_hash(std::fs::read_to_string);
        if record.may_have_had_other_filter(filter.as_deref(), event.sequence) {
            return Verdict::Unknown("the route's filter has changed since");
        }
        if !settings.concerns(envelope) {
            return Verdict::Dropped("it is not one of the route's entities");
        }
        if self.config.may_drop_as_echo(settings, envelope) {
            return Verdict::Unknown(
                "it may have been dropped as an echo of a write to Salesforce",
            );
        }
        let takes_every_event = settings.when.is_none() && settings.writeback.is_none();
        match (event.kept_in, self.filters.get(route)) {
            (KeptIn::Journal, Some(filter)) => self.judge(filter, record, event).await,
            (KeptIn::Journal, None) => {
                Verdict::Unknown("the route's jq does not compile; see `handoff check`")
            }
            (KeptIn::Archive, _) if takes_every_event => Verdict::Wanted,
            _ => Verdict::Unknown("it has been purged"),
        }
    }

    /// Evaluates the route's present filter on an event that has met it, and that has no note.
    async fn judge(&self, filter: &Filter, record: &RouteRecord, event: &FoundEvent) -> Verdict {
        let Filter {
            hindsight,
            read_fields,
        } = filter;
        let envelope = &event.envelope;
        if hindsight.is_echo(envelope) {
            return Verdict::Dropped("it only echoes the route's writeback");
        }
        let is_noted = record
            .filter
            .as_ref()
            .is_some_and(|it| event.sequence > it.noted_after);
        if !is_noted && hindsight.may_read_record(envelope) {
            return Verdict::Unknown("when saw the record as it was read at delivery");
        }
        let read = read_fields
            .iter()
            .filter(|name| !envelope.fields.contains_key(*name));
        // A field that is excluded now may or may not have been when the event was delivered.
        let source = self.config.sources.get(envelope.source.as_str());
        let excluded = source.map(|source| FieldSet::excluded_by(source));
        let is_excluded = |name: &&String| excluded.as_ref().is_some_and(|it| it.contains(name));
        let uncertain = read.chain(envelope.fields.keys().filter(is_excluded));
        hindsight
            .verdict(envelope, &uncertain.cloned().collect())
            .await
    }

    fn closed_cases_kept_since(&self) -> Timestamp {
        let keep = self.config.hospital.keep_closed.0;
        let keep = keep.try_into().unwrap_or(SignedDuration::MAX);
        before(Timestamp::now(), keep)
    }
}

/// The status of an event that has a case of its own.
fn of_case(route: &RouteRecord, case: &Case) -> DeliveryStatus {
    let status = DeliveryStatus::new(route, DeliveryState::Case(case.state)).with_case(case);
    match case.state {
        State::Pending => status,
        state if state.is_closed() => status.with_note(how_it_closed(case)),
        _ => status.with_note(&case.error),
    }
}

/// Whether a collapse of this case may have removed the event, which has the same key.
///
/// A collapse keeps no list. It removes the later events of its key that have arrived before it
/// lets go of the key.
fn may_have_collapsed(case: &Case, event: &FoundEvent) -> bool {
    let last_entry = case.history.last();
    let arrived_in_time =
        case.state.holds_key() || last_entry.is_none_or(|last| event.stored_at <= last.at);
    case.was_collapsed() && case.journal_sequence < event.sequence && arrived_in_time
}

fn how_it_closed(case: &Case) -> String {
    if case.state == State::Discarded
        && let Some(entry) = case.history.last()
    {
        let why = entry.why.as_deref().unwrap_or("no reason given");
        return format!("by {}: {why}", entry.who);
    }
    let how = case
        .resolution()
        .map(|how| how.to_string())
        .unwrap_or_default();
    match &case.replacement {
        Some(new) => format!("{how}, as the new event {}", new.event_key),
        None => how,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_has_one_name_in_text_and_in_json() {
        for (state, name) in [
            (DeliveryState::BeforeRoute, "BEFORE_ROUTE"),
            (DeliveryState::Case(State::ManualReview), "MANUAL_REVIEW"),
        ] {
            assert_eq!(state.to_string(), name);
            assert_eq!(serde_json::json!(state), name);
        }
    }
}
