//! What is wrong, and what mends it.

use std::collections::{BTreeMap, BTreeSet};

use handoff_core::config::Source;
use handoff_core::hospital::State;
use handoff_core::position::{EVENTS_KEPT, Position};
use handoff_core::shards::ShardSet;
use handoff_core::text::{count, span};
use handoff_core::time;
use handoff_journal::{Member, Names, Problem, RouteOverview};
use jiff::Timestamp;
use serde::Serialize;

use super::Facts;

/// Two keepalives are missing.
const SILENT_SECONDS: f64 = 600.0;
const OLD_CHECKPOINT_SECONDS: f64 = 48.0 * 3600.0;
const BEHIND_SECONDS: f64 = 900.0;
/// Retention keeps the journal near 80% by itself, if it can.
const CROWDED_JOURNAL: f64 = 0.9;
const UNDELIVERED: f64 = 0.5;
const CROWDED_STORE: f64 = 0.8;

#[derive(Debug, Serialize)]
pub struct Finding {
    /// For scripts, such as `no-edge`.
    pub kind: &'static str,
    pub what: String,
    pub advice: String,
    pub command: Option<String>,
}

impl Finding {
    fn new(kind: &'static str, what: impl Into<String>, advice: &str) -> Self {
        Self {
            kind,
            what: what.into(),
            advice: advice.to_owned(),
            command: None,
        }
    }

    fn run(self, command: impl Into<String>) -> Self {
        Self {
            command: Some(command.into()),
            ..self
        }
    }
}

impl Facts<'_> {
    /// What threatens data comes first, then what stops delivery, then the rest.
    pub fn findings(&self) -> Vec<Finding> {
        let sources = self
            .config
            .sources
            .iter()
            .filter(|(_, source)| source.enabled);
        let sources = sources.filter_map(|(name, source)| {
            Some((&**name, &source.value, self.positions.get(&**name)?))
        });
        let mut all = Vec::new();
        all.extend(
            sources
                .clone()
                .filter_map(|(name, source, position)| self.old_checkpoint(name, source, position)),
        );
        all.extend(self.absences());
        all.extend(self.crowding());
        all.extend(self.reported());
        all.extend(
            sources
                .clone()
                .filter_map(|(name, source, position)| self.silence(name, source, position)),
        );
        all.extend(
            self.overview
                .routes
                .iter()
                .filter_map(|route| self.standstill(route)),
        );
        all.extend(
            self.config
                .enabled_routes()
                .filter_map(|(name, _)| self.unstarted(name)),
        );
        all.extend(self.overview.routes.iter().flat_map(cases));
        all.extend(self.disagreements());
        all.extend(sources.filter_map(|(name, _, position)| unreported_deletes(name, position)));
        all
    }

    /// Only Pub/Sub promises to say something every few minutes.
    pub fn is_silent(&self, source: &Source, position: &Position) -> bool {
        source.topic().is_some() && self.age(position.silent_since()) > SILENT_SECONDS
    }

    fn old_checkpoint(&self, name: &str, source: &Source, position: &Position) -> Option<Finding> {
        let age =
            Some(self.age(position.current_to())).filter(|age| *age > OLD_CHECKPOINT_SECONDS)?;
        let left = EVENTS_KEPT.as_secs() - age as i64;
        let outlook = match (left > 0, source.has_records()) {
            (true, _) => format!(
                "Salesforce begins to forget what follows it in {}",
                span(left)
            ),
            (false, true) => {
                "Salesforce has forgotten some changes, which a reconcile will make up for"
                    .to_owned()
            }
            (false, false) => "Salesforce has forgotten some events for good".to_owned(),
        };
        let what = format!(
            "The checkpoint of source {name} is {}h old: {outlook}.",
            age as i64 / 3600
        );
        source.topic().map(|_| {
            Finding::new("old-checkpoint", what, "Get capture going now.").run("handoff check")
        })
    }

    fn silence(&self, name: &str, source: &Source, position: &Position) -> Option<Finding> {
        let silence = span(self.age(position.silent_since()) as i64);
        let what = format!("Source {name} has had neither an event nor a keepalive for {silence}.");
        let finding = Finding::new("silent-source", what, "Test the login and the topic.")
            .run("handoff check");
        (self.has_active_edge() && self.is_silent(source, position)).then_some(finding)
    }

    fn absences(&self) -> impl Iterator<Item = Finding> {
        let edge = Finding::new(
            "no-edge",
            "No edge is active, so nothing is captured.",
            "Start one.",
        );
        let what = format!(
            "No worker owns {} ({}).",
            count(self.unowned.0.len(), "shard"),
            self.unowned
        );
        let worker = Finding::new(
            "unowned-shards",
            what,
            "A running worker takes over in 10 seconds, unless it is pinned. Or start one.",
        );
        let lacks_worker =
            !self.unowned.0.is_empty() && self.config.enabled_routes().next().is_some();
        let edge = (!self.has_active_edge()).then(|| edge.run("handoff-edge"));
        edge.into_iter()
            .chain(lacks_worker.then(|| worker.run("handoff-worker")))
    }

    fn crowding(&self) -> Vec<Finding> {
        let (overview, percent) = (&self.overview, |fill: f64| format!("{:.0}%", fill * 100.0));
        let (fill, undelivered, mut all) = (
            overview.journal.fill(),
            overview.undelivered_fill(),
            Vec::new(),
        );
        if fill > CROWDED_JOURNAL || undelivered > UNDELIVERED {
            let place =
                |route: &&RouteOverview| route.shards.iter().map(|shard| shard.done_through).min();
            let slowest = overview
                .routes
                .iter()
                .min_by_key(place)
                .filter(|_| undelivered > UNDELIVERED);
            let held = slowest.map(|route| {
                format!(
                    "; {} waits for route {}",
                    percent(undelivered),
                    route.record.name
                )
            });
            let what = format!(
                "The journal is {} full{}. When it is full, capture waits.",
                percent(fill),
                held.unwrap_or_default()
            );
            all.push(Finding::new(
                "journal-filling",
                what,
                "Let the routes catch up, or raise journal.max_bytes and restart the edge.",
            ));
        }
        for (store, usage) in overview
            .stores
            .iter()
            .filter(|(_, usage)| usage.fill() > CROWDED_STORE)
        {
            let what = format!(
                "The {store} store is {} full. When it is full, work that needs it waits.",
                percent(usage.fill())
            );
            let stream = Names(self.config.name.to_string()).stream(store);
            all.push(match *store {
                "hospital" => Finding::new(
                    "store-filling",
                    what,
                    "Close cases, or raise hospital.max_bytes and restart the edge.",
                )
                .run("handoff hospital list"),
                _ => Finding::new("store-filling", what, "Raise its limit.").run(format!(
                    "nats stream edit {stream} --max-bytes {}",
                    usage.max_bytes * 2
                )),
            });
        }
        all
    }

    /// What the programs themselves say is stuck, once for each cause.
    fn reported(&self) -> impl Iterator<Item = Finding> {
        let mut causes = BTreeMap::<(String, String), (ShardSet, Timestamp, &Member)>::new();
        for (member, problem) in self
            .members
            .iter()
            .flat_map(|it| it.problems.iter().map(move |problem| (it, problem)))
        {
            let (about, cause, shard) = without_shard(problem);
            let (shards, since, _) = causes.entry((about, cause)).or_insert((
                ShardSet::default(),
                problem.since,
                member,
            ));
            shards.0.extend(shard);
            *since = problem.since.min(*since);
        }
        causes
            .into_iter()
            .map(|((about, cause), (shards, since, member))| {
                let shards = if shards.0.is_empty() {
                    String::new()
                } else {
                    format!(", shards {shards}")
                };
                let what = format!(
                    "Stuck for {} ({about}{shards}): {cause}",
                    span(self.age(since) as i64)
                );
                let advice = format!(
                    "It is tried again by itself. Process {} on {} has the log.",
                    member.pid, member.host
                );
                let finding = Finding::new("stuck", what, &advice);
                if about.starts_with("source ") {
                    finding.run("handoff check")
                } else {
                    finding
                }
            })
    }

    /// The first reason why a route does not deliver, or not fast enough.
    fn standstill(&self, route: &RouteOverview) -> Option<Finding> {
        let (name, lag) = (route.record.name.as_str(), route.lag(self.overview.at));
        let resume = format!("handoff route resume {name}");
        Some(match (self.config.routes.get(name), self.breaker(name)) {
            (None, _) => {
                let what = format!(
                    "Route {name} is not in the file, but the journal keeps every event for it."
                );
                Finding::new(
                    "route-not-in-file",
                    what,
                    "Put it back, or give up its events.",
                )
                .run(format!("handoff route remove {name}"))
            }
            (Some(settings), _) if !settings.enabled => return None,
            _ if route.record.replaying => {
                let what = format!(
                    "Route {name} is paused by a replay, which is running or was cut short."
                );
                Finding::new(
                    "unfinished-replay",
                    what,
                    "Run that replay again, or go on without it.",
                )
                .run(resume)
            }
            _ if route.record.paused => Finding::new(
                "route-paused",
                format!("Route {name} is paused."),
                "Its events wait.",
            )
            .run(resume),
            (_, Some(cause)) => {
                let what = format!("The breaker of route {name} is open: {cause}");
                Finding::new(
                    "breaker-open",
                    what,
                    "Mend that, and delivery goes on by itself, in order.",
                )
            }
            _ if lag > BEHIND_SECONDS && self.unowned.0.is_empty() => {
                let what = format!("Route {name} is {} behind.", span(lag as i64));
                Finding::new(
                    "route-behind",
                    what,
                    "If its target has time to spare, add a worker.",
                )
                .run("handoff-worker")
            }
            _ => return None,
        })
    }

    fn unstarted(&self, name: &str) -> Option<Finding> {
        let what = format!(
            "Route {name} is in the file, but has been removed or has never run. Nothing is kept for it."
        );
        let finding = Finding::new(
            "route-not-started",
            what,
            "Restart a worker with this file, or take it out.",
        );
        self.overview
            .routes
            .iter()
            .all(|route| route.record.name != name)
            .then_some(finding)
    }

    fn disagreements(&self) -> Vec<Finding> {
        let list = |values: BTreeSet<&str>| Vec::from_iter(values).join(", ");
        let (ours, mut all) = (self.config.hash.as_str(), Vec::new());
        let others = self
            .members
            .iter()
            .map(|member| member.config_hash.as_str())
            .filter(|hash| *hash != ours);
        if others.clone().next().is_some() {
            let what = format!(
                "This file's hash is {ours}, but some programs run with {}.",
                list(others.collect())
            );
            all.push(
                Finding::new(
                    "config-differs",
                    what,
                    "Give them one file, and restart them.",
                )
                .run("handoff check"),
            );
        }
        let versions: BTreeSet<&str> = self
            .members
            .iter()
            .map(|member| member.version.as_str())
            .collect();
        if versions.len() > 1 {
            let what = format!("The programs' versions differ: {}.", list(versions));
            all.push(Finding::new("versions-differ", what, "Finish the upgrade."));
        }
        all
    }
}

/// A lane says `route erp, shard 3, journal`, and its cause may name the consumer `erp-3`.
fn without_shard(
    Problem {
        component: handoff_journal::Component { about, .. },
        cause,
        ..
    }: &Problem,
) -> (String, String, Option<u32>) {
    let mut parts: Vec<&str> = about.split(", ").collect();
    let shard = parts
        .get(1)
        .and_then(|part| part.strip_prefix("shard ")?.parse().ok());
    let (Some(route), Some(number)) = (parts[0].strip_prefix("route "), shard) else {
        return (about.clone(), cause.clone(), None);
    };
    parts.remove(1);
    (
        parts.join(", "),
        cause.replace(&format!("consumer {route}-{number}"), "its consumer"),
        shard,
    )
}

fn cases(route: &RouteOverview) -> impl Iterator<Item = Finding> {
    let groups: [(&[State], _, _); 3] = [
        (
            &[State::PermanentError, State::ManualReview],
            "stuck",
            "Such a case holds its key until you act.",
        ),
        (
            &[State::RetryableError],
            "failing",
            "Such a case is retried by itself.",
        ),
        (
            &[State::Skipped],
            "skipped",
            "Such a case is not sent unless you retry it.",
        ),
    ];
    groups
        .into_iter()
        .filter_map(|(states, adjective, advice)| {
            let mut cases = route
                .cases
                .iter()
                .filter(|case| states.contains(&case.state));
            let (number, name) = (cases.clone().count(), &route.record.name);
            let oldest = cases.next()?;
            let (cases, which) = (
                count(number, &format!("{adjective} case")),
                if number > 1 { ". The oldest" } else { "" },
            );
            let what = format!("Route {name} has {cases}{which}: {}", oldest.error);
            Some(Finding::new("cases", what, advice).run(match number {
                1 => format!("handoff hospital show {}", oldest.id),
                _ if states == [State::Skipped] => {
                    format!("handoff hospital list --route {name} --state skipped")
                }
                _ => format!("handoff hospital list --route {name}"),
            }))
        })
}

fn unreported_deletes(name: &str, position: &Position) -> Option<Finding> {
    let since = time::format(position.reconciles.unreported_deletes?);
    let what = format!(
        "Targets of source {name} may hold records deleted since {since}, which Salesforce no longer reports."
    );
    let finding = Finding::new(
        "unreported-deletes",
        what,
        "To be sure of a target, empty it and read everything again.",
    );
    Some(finding.run(format!("handoff reconcile {name} --all")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_with_one_cause_come_to_the_same_problem() {
        let of = |shard: u32| {
            let (about, cause) = (
                format!("route erp, shard {shard}, journal"),
                format!("consumer erp-{shard} is gone"),
            );
            without_shard(&Problem {
                component: handoff_journal::Component::program(&about),
                cause,
                since: Timestamp::UNIX_EPOCH,
            })
        };
        assert_eq!(
            of(3),
            (
                "route erp, journal".to_owned(),
                "its consumer is gone".to_owned(),
                Some(3)
            )
        );
        assert_eq!((of(3).0, of(3).1), (of(31).0, of(31).1));
    }
}
