//! How delivery is going, route by route.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Display};

use handoff_core::config::{Config, Target};
use handoff_core::hospital::State;
use handoff_core::latency::Latency;
use handoff_core::text::{count, span};
use handoff_journal::{RouteOverview, RouteRecord};
use serde::Serialize;

use super::finding::{Finding, FindingKind};
use super::rates::Rates;
use super::snapshot::Snapshot;

const BEHIND_SECONDS: f64 = 900.0;
/// A window is suggested to a route that needs longer than this for its backlog.
const LONG_BACKLOG_SECONDS: f64 = 5.0;
/// A shard that takes less than this for an event is not waiting for anything.
const ROUND_TRIP_SECONDS: f64 = 0.002;

/// One route's figures.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteStatus {
    pub name: String,
    pub state: RouteState,
    /// The age of the oldest event in the backlog.
    pub processing_lag_seconds: f64,
    pub backlog: u64,
    pub backlog_by_shard: Vec<u64>,
    pub events_per_second: f64,
    /// How many cases are in each state that is not closed.
    pub cases: BTreeMap<State, u64>,
    pub parked_events: u64,
    /// Why its breaker is open.
    pub breaker: Option<String>,
    /// How long its target takes, in the worker that finds it slowest.
    pub latency: Option<Latency>,
}

/// Whether a route is delivering or, if not, the first reason why.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RouteState {
    /// The journal knows it, but the file does not.
    #[serde(rename = "not in file")]
    NotInFile,
    /// The file disables it.
    Stopped,
    /// The file knows it, but the journal does not.
    #[default]
    #[serde(rename = "not started")]
    NotStarted,
    Paused,
    #[serde(rename = "no worker")]
    NoWorker,
    #[serde(rename = "breaker open")]
    BreakerOpen,
    Delivering,
}

impl Display for RouteState {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// The journal's routes, and then those that are only in the file.
pub fn statuses(snapshot: &Snapshot, rates: &Rates) -> Vec<RouteStatus> {
    let recorded = snapshot.overview.routes.iter();
    let mut statuses = Vec::from_iter(recorded.map(|route| status(snapshot, route, rates)));
    for (name, route) in &snapshot.config.routes {
        if is_recorded(snapshot, name) {
            continue;
        }
        let state = if route.enabled {
            RouteState::NotStarted
        } else {
            RouteState::Stopped
        };
        statuses.push(RouteStatus {
            name: name.to_string(),
            state,
            ..RouteStatus::default()
        });
    }
    statuses
}

fn is_recorded(snapshot: &Snapshot, name: &str) -> bool {
    let routes = &snapshot.overview.routes;
    routes.iter().any(|route| route.record.name == name)
}

fn status(snapshot: &Snapshot, route: &RouteOverview, rates: &Rates) -> RouteStatus {
    let name = route.record.name.as_str();
    let breaker = snapshot.breaker(name).cloned();
    let state = match snapshot.config.routes.get(name) {
        None if snapshot.config.mistake.is_none() => RouteState::NotInFile,
        Some(settings) if !settings.enabled => RouteState::Stopped,
        _ if route.record.paused || route.record.renaming_to.is_some() => RouteState::Paused,
        _ if snapshot.overview.leased.is_empty() => RouteState::NoWorker,
        _ if breaker.is_some() => RouteState::BreakerOpen,
        _ => RouteState::Delivering,
    };
    let mut cases = BTreeMap::new();
    for case in &route.cases {
        *cases.entry(case.state).or_default() += 1;
    }
    let owners = snapshot.members.iter().filter(|it| !it.shards.0.is_empty());
    let latencies = owners.filter_map(|it| it.latencies.get(name).copied());
    let backlog_by_shard: Vec<u64> = route.shards.iter().map(|shard| shard.backlog).collect();
    RouteStatus {
        name: name.to_owned(),
        state,
        processing_lag_seconds: route.lag(snapshot.overview.at),
        backlog: backlog_by_shard.iter().sum(),
        backlog_by_shard,
        events_per_second: rates.of_route(name),
        cases,
        parked_events: route.parked,
        breaker,
        latency: latencies.max_by(|a, b| a.median_seconds.total_cmp(&b.median_seconds)),
    }
}

/// For each route that does not deliver, or not fast enough, the first reason why.
pub fn held_up(snapshot: &Snapshot) -> Vec<Finding> {
    let routes = snapshot.overview.routes.iter();
    routes
        .filter_map(|route| Some(hold_up(snapshot, route)?.of_route(&route.record.name)))
        .collect()
}

fn hold_up(snapshot: &Snapshot, route: &RouteOverview) -> Option<Finding> {
    let name = route.record.name.as_str();
    if let Some(new) = &route.record.renaming_to {
        let what =
            format!("Route {name} is stopped by a rename, which is running or was cut short.");
        let finding = Finding::new(
            FindingKind::UnfinishedRename,
            what,
            "If it has stopped, run it again.",
        );
        return Some(finding.with_command(format!("handoff route rename {name} {new}")));
    }
    match snapshot.config.routes.get(name) {
        None if snapshot.config.mistake.is_none() => {
            return Some(not_in_file(snapshot.config, &route.record));
        }
        Some(settings) if !settings.enabled => return None,
        _ => {}
    }
    let resume = format!("handoff route resume {name}");
    if route.record.replaying {
        let what =
            format!("Route {name} is paused by a replay, which is running or was cut short.");
        let advice = "Run that replay again, or go on without it.";
        return Some(
            Finding::new(FindingKind::UnfinishedReplay, what, advice).with_command(resume),
        );
    }
    if route.record.paused {
        let what = format!("Route {name} is paused.");
        let advice = "Its events wait.";
        return Some(Finding::new(FindingKind::RoutePaused, what, advice).with_command(resume));
    }
    if let Some(cause) = snapshot.breaker(name) {
        let what = format!("The breaker of route {name} is open: {cause}");
        let advice = "Mend that, and delivery goes on by itself, in order.";
        return Some(Finding::new(FindingKind::BreakerOpen, what, advice));
    }
    let views = snapshot
        .members
        .iter()
        .filter_map(|member| member.routes.get(name));
    if let Some(field) = views.clone().flat_map(|view| &view.unknown_fields).next() {
        let what = format!(
            "Route {name} sends null for {field}, which is no field that the user can read."
        );
        let advice = "Correct the name, or give the user access to the field.";
        return Some(
            Finding::new(FindingKind::UnknownField, what, advice).with_command("handoff check"),
        );
    }
    if let Some(call) = views
        .filter_map(|view| view.slow_call.as_ref())
        .min_by_key(|call| call.began)
    {
        let what = format!(
            "A call of route {name} has had no answer for {}.",
            span(snapshot.age(call.began) as i64)
        );
        let advice = "Its shard waits until the target answers or the call times out.";
        let finding = Finding::new(FindingKind::SlowCall, what, advice);
        return Some(finding.with_command(format!("handoff events show {}", call.event_key)));
    }
    // Shards without a worker are reported already, and explain any lag.
    let lag = route.lag(snapshot.overview.at);
    if lag > BEHIND_SECONDS && snapshot.unowned_shards.0.is_empty() {
        let what = format!("Route {name} is {} behind.", span(lag as i64));
        let advice = "If its parked events are falling in number, it is catching up on those. Otherwise, \
                      if its target has time to spare, widen the route's window or add a worker.";
        let finding = Finding::new(FindingKind::RouteBehind, what, advice);
        return Some(finding.with_command("handoff-worker"));
    }
    None
}

fn not_in_file(config: &Config, route: &RouteRecord) -> Finding {
    let name = &route.name;
    if let Some(old) = config.routes.keys().find(|old| route.has_other_name(old)) {
        let what = format!("Route {old} has been renamed to {name}, and its events wait.");
        let advice = "Rename it in the file too, and send the programs SIGHUP.";
        return Finding::new(FindingKind::RouteNotInFile, what, advice);
    }
    let what =
        format!("Route {name} is not in the file, but the journal keeps every event for it.");
    let advice =
        "Put it back, give it its new name with `handoff route rename`, or give up its events.";
    let finding = Finding::new(FindingKind::RouteNotInFile, what, advice);
    finding.with_command(format!("handoff route remove {name}"))
}

/// Suggests a window to each route whose shards spend their time waiting for one answer each.
pub fn limited_by_round_trips(config: &Config, routes: &[RouteStatus]) -> Vec<Finding> {
    let suggestion = |route: &RouteStatus| {
        let name = &route.name;
        let settings = config.routes.get(name.as_str())?;
        let has_own_limit = matches!(&settings.to, Target::Http(http) if http.rate.is_some() || http.concurrency.is_some());
        if settings.window() > 1
            || has_own_limit
            || route.state != RouteState::Delivering
            || route.events_per_second <= 0.0
        {
            return None;
        }
        let busy_shards = route
            .backlog_by_shard
            .iter()
            .filter(|backlog| **backlog > 1)
            .count();
        let round_trip = busy_shards as f64 / route.events_per_second;
        let seconds_left = route.backlog as f64 / route.events_per_second;
        (round_trip >= ROUND_TRIP_SECONDS && seconds_left >= LONG_BACKLOG_SECONDS).then(|| {
            let what = format!("Route {name} has a backlog, and each shard waits about {:.0} ms for one event at a time.", round_trip * 1000.0);
            let advice = "If its target can take more at once, set `window: 32` on the route.";
            Finding::new(FindingKind::LimitedByRoundTrips, what, advice).of_route(name)
        })
    };
    routes.iter().filter_map(suggestion).collect()
}

pub fn not_started(snapshot: &Snapshot) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, _) in snapshot.config.enabled_routes() {
        let routes = &snapshot.overview.routes;
        if is_recorded(snapshot, name) || routes.iter().any(|it| it.record.has_other_name(name)) {
            continue;
        }
        let what = format!(
            "Route {name} is in the file, but has been removed or has never run. \
             Nothing is kept for it."
        );
        let advice = "Restart a worker with this file, or take it out.";
        findings.push(Finding::new(FindingKind::RouteNotStarted, what, advice).of_route(name));
    }
    findings
}

/// Open cases that are reported as one problem.
struct CaseGroup {
    states: &'static [State],
    noun: &'static str,
    advice: &'static str,
    /// What to add to `handoff hospital list` to see them.
    list_options: &'static str,
}

const CASE_GROUPS: [CaseGroup; 3] = [
    CaseGroup {
        states: &[State::PermanentError, State::ManualReview],
        noun: "stuck case",
        advice: "Such a case holds its key until you act.",
        list_options: "",
    },
    CaseGroup {
        states: &[State::RetryableError],
        noun: "failing case",
        advice: "Such a case is retried by itself.",
        list_options: "",
    },
    CaseGroup {
        states: &[State::Skipped],
        noun: "skipped case",
        advice: "Such a case is not sent unless you retry it.",
        list_options: " --state skipped",
    },
];

pub fn open_cases(route: &RouteOverview) -> Vec<Finding> {
    let name = &route.record.name;
    let mut findings = Vec::new();
    for group in CASE_GROUPS {
        let mut by_error: BTreeMap<&str, Vec<u64>> = BTreeMap::new();
        for case in route
            .cases
            .iter()
            .filter(|case| group.states.contains(&case.state))
        {
            by_error.entry(&case.error).or_default().push(case.id);
        }
        let number: usize = by_error.values().map(Vec::len).sum();
        // Of causes that are equally common, the oldest is named.
        let commonest = by_error
            .iter()
            .max_by_key(|(_, ids)| (ids.len(), Reverse(ids[0])));
        let Some((error, ids)) = commonest else {
            continue;
        };
        let cases = count(number, group.noun);
        let cause = match ids.len() {
            all if all == number => "Their cause".to_owned(),
            some => format!("The commonest cause, of {some}"),
        };
        let finding =
            |what: String| Finding::new(FindingKind::Cases, what, group.advice).of_route(name);
        findings.push(if number == 1 {
            let command = format!("handoff hospital show {}", ids[0]);
            finding(format!("Route {name} has {cases}: {error}")).with_command(command)
        } else {
            let command = format!("handoff hospital list --route {name}{}", group.list_options);
            finding(format!("Route {name} has {cases}. {cause}: {error}")).with_command(command)
        });
    }
    findings
}
