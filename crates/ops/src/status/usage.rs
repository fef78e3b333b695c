//! The org's daily allowances, as the running programs last heard of them.

use handoff_core::usage::{API_RESERVE_FROM, DELIVERIES_WARNING_FROM, OrgUsage};
use handoff_journal::Member;

use super::finding::{Finding, FindingKind};
use super::snapshot::Snapshot;

/// Each figure comes from the program that heard it last.
pub fn latest(members: &[Member]) -> OrgUsage {
    let told = members.iter().map(|member| member.usage);
    let active_edge = members.iter().find(|member| member.active);
    OrgUsage {
        deliveries: active_edge.and_then(|edge| edge.usage.deliveries),
        ..told.max_by_key(|usage| usage.at).unwrap_or_default()
    }
}

pub fn running_out(snapshot: &Snapshot) -> Vec<Finding> {
    let usage = latest(&snapshot.members);
    let mut findings = Vec::new();
    if let Some(deliveries) = usage
        .deliveries
        .filter(|it| it.has_reached(DELIVERIES_WARNING_FROM))
    {
        let what = format!(
            "The org has used {} of its {} event deliveries for the day. Capture stops when all are used.",
            deliveries.used, deliveries.allowed
        );
        let advice = "Capture fewer objects, use a filtered channel, or ask Salesforce for more.";
        findings.push(Finding::new(
            FindingKind::DeliveriesRunningOut,
            what,
            advice,
        ));
    }
    if let Some(calls) = usage
        .api_calls
        .filter(|it| it.has_reached(snapshot.config.api_share()))
    {
        let effect = if calls.has_reached(API_RESERVE_FROM) {
            "Whatever needs a call waits"
        } else {
            "Reconciles, polls and salesforce targets pause, and other reads are gathered into few calls, which delays their events"
        };
        let what = format!(
            "The org has used {}% of its daily API calls. {effect}.",
            calls.percent()
        );
        let advice = "It passes as calls become 24 hours old. salesforce.api_share sets the limit, up to 98.";
        findings.push(Finding::new(FindingKind::ApiCallsRunningOut, what, advice));
    }
    findings
}
