//! Whether each mirror is known to be equal to the org.

use handoff_core::mirror::{MirrorState, Progress, Refill};
use handoff_core::text::{count, span};
use serde::Serialize;

use super::finding::{Finding, FindingKind};
use super::snapshot::Snapshot;
use crate::verify::{Verdict, Verification};

/// One mirror's standing.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MirrorStatus {
    pub route: String,
    /// The newest result, whether an operator or the schedule asked for it. It lists only a few rows.
    pub last_verification: Option<Verification>,
    /// How far the mirror has got in verifying itself, if it is doing so.
    pub verifying: Option<Progress>,
    pub refills: Vec<Refill>,
}

pub fn statuses(snapshot: &Snapshot) -> Vec<MirrorStatus> {
    let status = |(route, state): (&&str, &MirrorState)| MirrorStatus {
        route: (*route).to_owned(),
        last_verification: state.last_report().cloned().map(Verification::from),
        verifying: state
            .upkeep
            .verifying
            .clone()
            .filter(|_| has_keeper(snapshot, route)),
        refills: state.upkeep.refills.clone(),
    };
    snapshot.mirrors.iter().map(status).collect()
}

fn has_keeper(snapshot: &Snapshot, route: &str) -> bool {
    let mut routes = snapshot.overview.routes.iter();
    let is_running = routes.any(|it| it.record.name == route && !it.record.paused);
    is_running && snapshot.overview.leased.contains(&0)
}

/// Every reason to think that a mirror is not equal to the org.
pub fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (route, state) in &snapshot.mirrors {
        let upkeep = &state.upkeep;
        // An open breaker usually has the same cause, and is reported already.
        if has_keeper(snapshot, route) && snapshot.breaker(route).is_none() {
            let failed = upkeep
                .cannot_verify
                .iter()
                .filter(|_| upkeep.problems.is_empty());
            for cause in upkeep.problems.iter().chain(failed) {
                let what = format!("Mirror {route} cannot be kept equal to the org: {cause}");
                let advice = "Mend that, and it goes on by itself.";
                findings
                    .push(Finding::new(FindingKind::MirrorBlocked, what, advice).of_route(route));
            }
        }
        findings.extend(upkeep.refills.iter().map(|refill| refilling(route, refill)));
        if let Some(object) = &upkeep.clearing {
            let what = format!("Mirror {route} is clearing excluded fields of {object}.");
            findings.push(
                Finding::new(FindingKind::MirrorClearing, what, "It ends by itself.")
                    .of_route(route),
            );
        }
        let Some(last) = state.last_report().cloned().map(Verification::from) else {
            continue;
        };
        if let Some((advice, command)) = last.remedy() {
            let age = span(snapshot.age(last.report.at) as i64);
            let what = format!("{} That was {age} ago.", last.summary());
            let kind = match last.verdict {
                Verdict::NeedsConsent => FindingKind::MirrorNeedsConsent,
                _ => FindingKind::MirrorDiffers,
            };
            findings.push(
                Finding::new(kind, what, advice)
                    .of_route(route)
                    .with_command(command),
            );
        }
    }
    findings
}

fn refilling(route: &str, refill: &Refill) -> Finding {
    let Refill {
        object,
        cause,
        read,
        ..
    } = refill;
    let progress = match (refill.through, refill.total) {
        (Some(_), _) => "all records read, and being written".to_owned(),
        (None, Some(total)) => format!("{read} of about {} read", count(total, "record")),
        (None, None) => format!("{} read", count(*read, "record")),
    };
    let what = format!("Mirror {route} is refilling {object}, since {cause}: {progress}.");
    Finding::new(
        FindingKind::MirrorRefilling,
        what,
        "Rows may lack values until it ends.",
    )
    .of_route(route)
}

/// Whether only mirrors read the source, and each has since looked for the rows that the org lacks.
pub fn have_swept(snapshot: &Snapshot, source: &str) -> bool {
    let Some(position) = snapshot.positions.get(source) else {
        return false;
    };
    let routes = snapshot.config.routes.iter();
    let mut readers = routes
        .filter(|(_, it)| it.sources().any(|name| name == source))
        .peekable();
    readers.peek().is_some()
        && readers.all(|(route, _)| {
            let records = snapshot.overview.routes.iter().map(|it| &it.record);
            let names = records
                .filter(|it| it.name == **route)
                .flat_map(|it| it.names());
            let state = snapshot.mirrors.get(&**route);
            state.is_some_and(|it| {
                it.upkeep
                    .has_swept(source, &position.reconciles.sweep_mark(names))
            })
        })
}
