//! How capture is going, source by source.

use std::fmt::{self, Display};

use handoff_core::config::Source;
use handoff_core::position::{EVENTS_KEPT, Position, Run};
use handoff_core::text::span;
use handoff_core::time;
use serde::Serialize;

use super::finding::{Finding, FindingKind};
use super::mirrors;
use super::snapshot::Snapshot;

/// By then two of Salesforce's keepalives are missing.
const SILENT_SECONDS: f64 = 600.0;
const OLD_CHECKPOINT_SECONDS: f64 = 48.0 * 3600.0;

/// One source's figures.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceStatus {
    pub name: String,
    pub state: SourceState,
    /// How long its latest events took to reach the journal. Unknown while no edge is active.
    pub ingestion_lag_seconds: Option<f64>,
    pub checkpoint_age_seconds: Option<f64>,
    pub events_per_second: f64,
    /// Those that run or wait.
    pub reconciles: Vec<Run>,
}

/// Whether a source is being captured or, if not, the first reason why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SourceState {
    /// The file disables it.
    Stopped,
    #[serde(rename = "no edge")]
    NoEdge,
    /// The edge reports a problem with it.
    Failing,
    /// Neither events nor keepalives arrive.
    Silent,
    /// It has no position yet.
    #[serde(rename = "not started")]
    NotStarted,
    Capturing,
}

impl Display for SourceState {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

pub fn status(
    snapshot: &Snapshot,
    name: &str,
    source: &Source,
    events_per_second: f64,
) -> SourceStatus {
    let position = snapshot.positions.get(name);
    let mut problems = snapshot.members.iter().flat_map(|member| &member.problems);
    let is_failing = problems.any(|problem| problem.component.source.as_deref() == Some(name));
    let state = match position {
        _ if !source.enabled => SourceState::Stopped,
        _ if !snapshot.has_active_edge() => SourceState::NoEdge,
        _ if is_failing => SourceState::Failing,
        Some(position) if is_silent(snapshot, source, position) => SourceState::Silent,
        Some(_) => SourceState::Capturing,
        None => SourceState::NotStarted,
    };
    let lag = position.map(|position| position.lag_ms as f64 / 1000.0);
    let reconciles = position.map(|position| position.reconciles.pending.clone());
    SourceStatus {
        name: name.to_owned(),
        state,
        ingestion_lag_seconds: lag.filter(|_| snapshot.has_active_edge()),
        checkpoint_age_seconds: position.map(|position| snapshot.age(position.current_to())),
        events_per_second,
        reconciles: reconciles.unwrap_or_default(),
    }
}

/// Only a Pub/Sub topic promises to send something every few minutes.
fn is_silent(snapshot: &Snapshot, source: &Source, position: &Position) -> bool {
    source.topic().is_some() && snapshot.age(position.silent_since()) > SILENT_SECONDS
}

/// The enabled sources that have a position.
fn started<'a>(
    snapshot: &'a Snapshot,
) -> impl Iterator<Item = (&'a str, &'a Source, &'a Position)> {
    snapshot
        .config
        .enabled_sources()
        .filter_map(|(name, source)| {
            let position = snapshot.positions.get(&**name)?;
            Some((&**name, &source.value, position))
        })
}

/// Topics whose unread events Salesforce will soon forget, or has forgotten.
pub fn old_checkpoints(snapshot: &Snapshot) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, source, position) in started(snapshot) {
        let age = snapshot.age(position.current_to());
        if source.topic().is_none() || age <= OLD_CHECKPOINT_SECONDS {
            continue;
        }
        let seconds_left = EVENTS_KEPT.as_secs() - age as i64;
        let outlook = if seconds_left > 0 {
            let left = span(seconds_left);
            &format!("Salesforce begins to forget what follows it in {left}")
        } else if source.has_records() {
            "Salesforce has forgotten some changes, which a reconcile will make up for"
        } else {
            "Salesforce has forgotten some events for good"
        };
        let hours = age as i64 / 3600;
        let what = format!("The checkpoint of source {name} is {hours}h old: {outlook}.");
        let finding = Finding::new(FindingKind::OldCheckpoint, what, "Get capture going now.");
        findings.push(finding.of_source(name).with_command("handoff check"));
    }
    findings
}

pub fn silent(snapshot: &Snapshot) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, source, position) in started(snapshot) {
        if !snapshot.has_active_edge() || !is_silent(snapshot, source, position) {
            continue;
        }
        let silence = span(snapshot.age(position.silent_since()) as i64);
        let what = format!("Source {name} has had neither an event nor a keepalive for {silence}.");
        let finding = Finding::new(
            FindingKind::SilentSource,
            what,
            "Test the login and the topic.",
        );
        findings.push(finding.of_source(name).with_command("handoff check"));
    }
    findings
}

pub fn unreported_deletes(snapshot: &Snapshot) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, _, position) in started(snapshot) {
        let Some(since) = position.reconciles.unreported_deletes.map(time::format) else {
            continue;
        };
        if mirrors::have_swept(snapshot, name) {
            continue;
        }
        let what = format!(
            "Targets of source {name} may hold records deleted since {since}, \
             which Salesforce no longer reports."
        );
        let advice = "A mirror finds them by itself. To be sure of another target, empty it and read everything again.";
        let finding = Finding::new(FindingKind::UnreportedDeletes, what, advice);
        findings.push(
            finding
                .of_source(name)
                .with_command(format!("handoff reconcile {name} --all")),
        );
    }
    findings
}
