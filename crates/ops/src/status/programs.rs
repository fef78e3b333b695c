//! Problems of the edges and workers themselves: missing, stuck, or unlike each other.

use std::collections::{BTreeMap, BTreeSet};

use handoff_core::shards::ShardSet;
use handoff_core::text::{count, span};
use handoff_core::time::seconds_between;
use handoff_journal::{Component, Member};
use jiff::Timestamp;

use super::finding::{Finding, FindingKind};
use super::snapshot::Snapshot;

pub fn no_edge(snapshot: &Snapshot) -> Option<Finding> {
    if snapshot.has_active_edge() {
        return None;
    }
    let what = "No edge is active, so nothing is captured.";
    let advice = "Start one. If one is running, its log says what stops it.";
    Some(Finding::new(FindingKind::NoEdge, what, advice).with_command("handoff-edge"))
}

pub fn unowned_shards(snapshot: &Snapshot) -> Option<Finding> {
    let shards = &snapshot.unowned_shards;
    let has_routes =
        snapshot.config.enabled_routes().next().is_some() || snapshot.config.mistake.is_some();
    if shards.0.is_empty() || !has_routes {
        return None;
    }
    let what = format!(
        "No worker owns {} ({shards}).",
        count(shards.0.len(), "shard")
    );
    let advice = "A running worker takes over in 10 seconds, unless it is pinned. Or start one.";
    Some(Finding::new(FindingKind::UnownedShards, what, advice).with_command("handoff-worker"))
}

/// One cause, in every shard and program that reports it for the same job.
struct SharedProblem<'a> {
    shards: ShardSet,
    since: Timestamp,
    /// The first program that reports it.
    member: &'a Member,
}

/// What the programs themselves say is stuck, once for each job and cause.
pub fn stuck(members: &[Member], now: Timestamp) -> Vec<Finding> {
    let mut problems = BTreeMap::new();
    for member in members {
        for problem in &member.problems {
            let key = (in_any_shard(&problem.component), &problem.cause);
            let shared = problems.entry(key).or_insert(SharedProblem {
                shards: ShardSet::default(),
                since: problem.since,
                member,
            });
            shared.shards.0.extend(problem.component.shard);
            shared.since = shared.since.min(problem.since);
        }
    }
    let mut findings = Vec::new();
    for ((component, cause), problem) in problems {
        let Member { pid, host, .. } = problem.member;
        if component.is_reload() {
            let what = format!("Process {pid} on {host} has refused new settings: {cause}");
            let advice = "It goes on with its earlier ones. Correct that, and send it SIGHUP.";
            findings.push(
                Finding::new(FindingKind::ReloadRefused, what, advice)
                    .with_command("handoff check"),
            );
            continue;
        }
        let mut place = component.about;
        if !problem.shards.0.is_empty() {
            place += &format!(", shards {}", problem.shards);
        }
        let age = span(seconds_between(problem.since, now) as i64);
        let what = format!("Stuck for {age} ({place}): {cause}");
        let advice = format!("It is tried again by itself. Process {pid} on {host} has the log.");
        let mut finding = Finding::new(FindingKind::Stuck, what, advice);
        if component.source.is_some() {
            finding = finding.with_command("handoff check");
        }
        findings.push(Finding {
            route: component.route,
            source: component.source,
            ..finding
        });
    }
    findings
}

/// The component without its shard, which is the same for all of a route's lanes.
fn in_any_shard(component: &Component) -> Component {
    match (&component.route, &component.part) {
        (Some(route), Some(part)) => Component::route(route).part(part),
        (Some(route), None) => Component::route(route),
        (None, _) => component.clone(),
    }
}

pub fn config_differs(snapshot: &Snapshot) -> Option<Finding> {
    if let Some(mistake) = &snapshot.config.mistake {
        let what = format!(
            "The file has a mistake, so this report may lack sources and mirrors: {mistake}"
        );
        let advice = "Correct it. Until then, no program can start or reload.";
        return Some(
            Finding::new(FindingKind::FileMistake, what, advice).with_command("handoff check"),
        );
    }
    let ours = snapshot.config.hash.as_str();
    let mut others = BTreeSet::from_iter(snapshot.members.iter().map(|it| it.config_hash.as_str()));
    others.remove(ours);
    if others.is_empty() {
        return None;
    }
    let others = Vec::from_iter(others).join(", ");
    let what = format!("This file's hash is {ours}, but some programs run with {others}.");
    let advice = "Give them one file, and restart them.";
    Some(Finding::new(FindingKind::ConfigDiffers, what, advice).with_command("handoff check"))
}

pub fn versions_differ(members: &[Member]) -> Option<Finding> {
    let versions = BTreeSet::from_iter(members.iter().map(|member| member.version.as_str()));
    if versions.len() < 2 {
        return None;
    }
    let versions = Vec::from_iter(versions).join(", ");
    let what = format!("The programs' versions differ: {versions}.");
    Some(Finding::new(
        FindingKind::VersionsDiffer,
        what,
        "Finish the upgrade.",
    ))
}

#[cfg(test)]
mod tests {
    use handoff_journal::{Problem, Role};

    use super::*;

    /// The findings a minute after the epoch, for problems that began at the given seconds.
    fn findings(
        problems: impl IntoIterator<Item = (Component, &'static str, i64)>,
    ) -> Vec<Finding> {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut member = Member::new(Role::Worker, "host", "hash");
        for (component, cause, since) in problems {
            member.problems.push(Problem {
                component,
                cause: cause.to_owned(),
                since: at(since),
            });
        }
        stuck(&[member], at(60))
    }

    #[test]
    fn shards_with_one_cause_are_one_problem() {
        let lane = |route, shard| Component::lane(route, shard).part("journal");
        let found = findings([
            (lane("erp", 3), "no answer", 50),
            (lane("erp", 31), "no answer", 20),
            (lane("erp", 4), "it is full", 55),
            (lane("crm", 3), "no answer", 55),
        ]);
        assert_eq!(
            Vec::from_iter(found.iter().map(|finding| &finding.what)),
            [
                "Stuck for 5s (route crm, journal, shards 3): no answer",
                "Stuck for 5s (route erp, journal, shards 4): it is full",
                "Stuck for 40s (route erp, journal, shards 3,31): no answer",
            ]
        );
    }

    #[test]
    fn only_a_sources_problem_suggests_a_check() {
        let found = findings([
            (Component::source("accounts"), "denied", 0),
            (Component::program("source cleanup"), "no answer", 0),
        ]);
        assert_eq!(found[0].command.as_deref(), Some("handoff check"));
        assert_eq!(found[1].command, None);
    }
}
