//! An event's status on a route. Nothing records a delivery, so `SUCCEEDED` is what remains when nothing else can be.

use std::collections::BTreeSet;

use handoff_core::config::Config;
use handoff_core::hospital::{Case, State};
use handoff_core::position::before;
use handoff_core::{Envelope, Verdict, keys};
use handoff_journal::{RouteRecord, Standing};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::search::{Found, Kept, Sighting};

#[derive(Debug, Serialize)]
pub struct Fate {
    pub route: String,
    pub status: &'static str,
    /// The event's own case, or the one that it waits behind or was collapsed into.
    pub case: Option<u64>,
    pub note: Option<String>,
}

pub struct Witness<'a> {
    pub config: &'a Config,
    pub found: &'a Found,
    pub leased: BTreeSet<u32>,
}

type Finding<'a> = (&'static str, Option<&'a Case>, Option<String>);

impl Witness<'_> {
    pub async fn fate(
        &self,
        route: &RouteRecord,
        standings: &[Standing],
        sequence: u64,
        event: &Sighting,
        judge: &impl AsyncFn(&str, &Envelope) -> Verdict,
    ) -> Fate {
        let of_route = self
            .found
            .cases
            .iter()
            .filter(|case| case.route == route.name);
        let own = of_route
            .clone()
            .rfind(|case| case.journal_sequence == sequence);
        let of_key: Vec<&Case> = of_route
            .filter(|case| case.sequence_key == event.envelope.sequence_key)
            .collect();
        let shard = keys::shard(&event.envelope.sequence_key, standings.len() as u32);
        let standing = &standings[shard as usize];
        let (status, case, note) = if let Some(case) = own.filter(|case| !case.state.is_closed()) {
            (
                case.state.as_str(),
                own,
                Some(case.error.clone()).filter(|_| case.state != State::Pending),
            )
        } else if self.found.parked.contains(&(route.name.clone(), sequence)) && own.is_none() {
            let holder = of_key.iter().copied().find(|case| case.state.holds_key());
            (
                "PARKED",
                holder,
                holder.map(|_| "it waits behind an earlier event".to_owned()),
            )
        } else if event.kept == Kept::Journal && sequence > standing.done_through {
            let is_taken = standing
                .consumer
                .as_ref()
                .is_some_and(|consumer| consumer.in_flight() == Some(sequence));
            let status = if is_taken && self.leased.contains(&shard) {
                "PROCESSING"
            } else {
                "READY"
            };
            (
                status,
                None,
                route.paused.then(|| "the route is paused".to_owned()),
            )
        } else if let Some(case) = own {
            (case.state.as_str(), own, Some(closing(case)))
        } else {
            self.passed(route, sequence, event, &of_key, judge).await
        };
        Fate {
            route: route.name.clone(),
            status,
            case: case.map(|case| case.id),
            note,
        }
    }

    /// The route is past the event, and the hospital has no record of it.
    async fn passed<'a>(
        &self,
        route: &RouteRecord,
        sequence: u64,
        event: &Sighting,
        of_key: &[&'a Case],
        judge: &impl AsyncFn(&str, &Envelope) -> Verdict,
    ) -> Finding<'a> {
        let (envelope, settings) = (&event.envelope, self.config.routes.get(route.name.as_str()));
        let because = |status, why: &str| (status, None, Some(why.to_owned()));
        if sequence <= route.start {
            return because("BEFORE_ROUTE", "it is older than the route");
        }
        if envelope
            .only
            .as_ref()
            .is_some_and(|only| *only != route.name)
        {
            return because("FILTERED", "it was read for another route");
        }
        if event
            .routes
            .as_ref()
            .is_some_and(|routes| !routes.contains(&route.name))
        {
            return because("FILTERED", "it was not for this route when it was purged");
        }
        let verdict = match settings {
            None => Verdict::Unknown("the route is not in the file"),
            Some(settings) if !settings.concerns(envelope) => {
                Verdict::Dropped("it is not one of the route's entities")
            }
            Some(_) if event.kept == Kept::Journal => judge(&route.name, envelope).await,
            Some(settings)
                if event.kept == Kept::Archive
                    && settings.when.is_none()
                    && settings.writeback.is_none() =>
            {
                Verdict::Wanted
            }
            Some(_) => Verdict::Unknown("it has been purged"),
        };
        let collapse = of_key
            .iter()
            .copied()
            .rfind(|case| may_cover(case, sequence, event.stored));
        let keep_closed = self
            .config
            .hospital
            .keep_closed
            .0
            .try_into()
            .unwrap_or(SignedDuration::MAX);
        match (verdict, collapse) {
            (Verdict::Dropped(why), _) => because("FILTERED", why),
            (_, Some(case)) => {
                let how = match case.state {
                    State::Resolved => {
                        "the record's current state took its place, if it was parked by then"
                            .to_owned()
                    }
                    state => format!(
                        "a fresh read is to take its place, and that is {}",
                        state.as_str()
                    ),
                };
                ("COLLAPSED", collapse, Some(how))
            }
            (Verdict::Unknown(why), _) => {
                because("DONE", &format!("delivered, or filtered out: {why}"))
            }
            _ if route
                .joined
                .get(&envelope.source)
                .is_some_and(|joined| sequence <= *joined) =>
            {
                because(
                    "DONE",
                    "perhaps never sent: the route took on this source later",
                )
            }
            _ if event.stored < before(Timestamp::now(), keep_closed) => because(
                "DONE",
                "delivered, or discarded: it is older than hospital.keep_closed, so a case would be gone",
            ),
            _ => ("SUCCEEDED", None, None),
        }
    }
}

/// A collapse leaves no record of the events that it removes, which are those of its key that had come by then.
fn may_cover(case: &Case, sequence: u64, stored: Timestamp) -> bool {
    let ended = case
        .history
        .last()
        .filter(|_| !case.state.holds_key())
        .map(|entry| entry.at);
    case.journal_sequence < sequence
        && case.was_collapsed()
        && ended.is_none_or(|ended| stored <= ended)
}

/// How a closed case ended, in words.
fn closing(case: &Case) -> String {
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
