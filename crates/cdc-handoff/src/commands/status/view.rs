//! The status as one screen.

use std::cmp::Reverse;

use bytesize::ByteSize;
use dialoguer::console::style;
use handoff_core::text::{count, printable, span};
use handoff_journal::{Member, Role};
use handoff_ops::status::{Finding, MirrorStatus, RouteStatus, SourceStatus, Status};
use handoff_ops::verify::Verdict;

use crate::terminal::{paragraph, table_within};

const SHARDS_SHOWN: usize = 32;
const SOURCE_COLUMNS: [&str; 6] = [
    "SOURCE",
    "STATE",
    "INGESTION LAG",
    "CHECKPOINT",
    "IN/S",
    "RECONCILE",
];
const ROUTE_COLUMNS: [&str; 7] = [
    "ROUTE",
    "STATE",
    "PROCESSING LAG",
    "BACKLOG",
    "OUT/S",
    "CASES",
    "PARKED",
];
const MEMBER_COLUMNS: [&str; 6] = ["PROGRAM", "HOST", "PID", "VERSION", "CONFIG", "OWNS"];

pub fn screen(status: &Status, width: u16) -> String {
    let problems = status.problems.iter().map(|it| finding("!", it, width));
    let sources = status.sources.iter().map(source);
    let mut sections = vec![
        headline(status),
        lines(problems),
        table_within(width, SOURCE_COLUMNS, sources),
    ];
    if !status.routes.is_empty() {
        let routes = status.routes.iter().map(route);
        sections.push(table_within(width, ROUTE_COLUMNS, routes));
    }
    sections.push(lines(
        status.mirrors.iter().map(|it| mirror(it, status, width)),
    ));
    let behind = status.routes.iter().filter(|route| route.backlog > 0);
    sections.push(lines(behind.map(|route| shards(route, width))));
    let suggestions = status.suggestions.iter();
    sections.push(lines(suggestions.map(|it| finding("Tip:", it, width))));
    if !status.members.is_empty() {
        let members = status
            .members
            .iter()
            .map(|it| member(it, &status.config_hash));
        sections.push(table_within(width, MEMBER_COLUMNS, members));
    }
    sections.push(lines(
        [stores(status, width)]
            .into_iter()
            .chain(usage(status, width)),
    ));
    sections.retain(|section| !section.is_empty());
    sections.join("\n\n")
}

/// As much of the text as fits in `rows`, so that its first lines do not scroll away.
pub fn top(text: &str, rows: usize) -> String {
    let length = text.lines().count();
    if length <= rows {
        return text.to_owned();
    }
    let shown = rows.saturating_sub(1);
    let head = lines(text.lines().take(shown).map(str::to_owned));
    format!("{head}\n… and {} below", count(length - shown, "line"))
}

fn lines(lines: impl Iterator<Item = String>) -> String {
    lines.collect::<Vec<_>>().join("\n")
}

fn headline(status: &Status) -> String {
    let mut name = status.name.clone();
    if let Some(org) = &status.org {
        name += &format!(" (org {})", printable(org, 18));
    }
    let verdict = match status.problems.len() {
        0 => style("all is well".to_owned()).green(),
        problems => style(count(problems, "problem")).red().bold(),
    };
    format!("{name} at {}: {verdict}", status.at.strftime("%F %T UTC"))
}

fn finding(mark: &str, finding: &Finding, width: u16) -> String {
    let what = finding.what.trim_end_matches('.');
    let mut text = paragraph(width, mark, &format!("{what}. {}", finding.advice));
    // A command is never wrapped, so that it can be copied.
    if let Some(command) = &finding.command {
        text += &format!("\n   $ {}", style(printable(command, 400)).bold());
    }
    text
}

/// The first reconcile's reason and progress, and how many more wait.
fn reconciles(source: &SourceStatus) -> String {
    let Some((run, waiting)) = source.reconciles.split_first() else {
        return "-".to_owned();
    };
    let rows = count(run.tally.refreshed + run.tally.deleted, "row");
    let mut text = format!("{}, {rows}", run.reason.name());
    if !waiting.is_empty() {
        text += &format!(" (+{})", waiting.len());
    }
    text
}

fn source(source: &SourceStatus) -> [String; 6] {
    [
        source.name.clone(),
        source.state.to_string(),
        source.ingestion_lag_seconds.map_or("-".to_owned(), lag),
        source
            .checkpoint_age_seconds
            .map_or("-".to_owned(), |age| format!("{} old", span(age as i64))),
        rate(source.events_per_second),
        reconciles(source),
    ]
}

fn route(route: &RouteStatus) -> [String; 7] {
    [
        route.name.clone(),
        route.state.to_string(),
        lag(route.processing_lag_seconds),
        route.backlog.to_string(),
        rate(route.events_per_second),
        route.cases.values().sum::<u64>().to_string(),
        route.parked_events.to_string(),
    ]
}

fn mirror(mirror: &MirrorStatus, status: &Status, width: u16) -> String {
    let mut text = match &mirror.last_verification {
        None => "not verified yet".to_owned(),
        Some(last) => {
            let age = span(status.at.duration_since(last.report.at).as_secs());
            let result = match last.verdict {
                Verdict::Equal => "equal to the org".to_owned(),
                Verdict::Mended => format!(
                    "equal to the org, with {} mended",
                    count(last.report.found(), "row")
                ),
                Verdict::Incomplete => "not every object could be compared".to_owned(),
                Verdict::Differs | Verdict::NeedsConsent => {
                    format!("differs in {}", count(last.report.remaining(), "row"))
                }
            };
            format!("verified {age} ago: {result}")
        }
    };
    if let Some(progress) = &mirror.verifying {
        text += &format!("; verifying {progress}");
    }
    paragraph(width, &format!("Mirror {}:", mirror.route), &text)
}

/// Each shard's backlog. The largest comes first, since that is how one busy key shows.
fn shards(route: &RouteStatus, width: u16) -> String {
    let mut shards: Vec<_> = route
        .backlog_by_shard
        .iter()
        .enumerate()
        .filter(|(_, backlog)| **backlog > 0)
        .collect();
    shards.sort_by_key(|(_, backlog)| Reverse(**backlog));
    let mut shown: Vec<_> = shards
        .iter()
        .take(SHARDS_SHOWN)
        .map(|(shard, backlog)| format!("{shard}:{backlog}"))
        .collect();
    if shards.len() > SHARDS_SHOWN {
        shown.push(format!("and {} more", shards.len() - SHARDS_SHOWN));
    }
    let label = format!("{} shard:backlog", route.name);
    paragraph(width, &label, &shown.join(" "))
}

fn member(member: &Member, config_hash: &str) -> [String; 6] {
    let program = match member.role {
        Role::Edge => "edge",
        Role::Worker => "worker",
    };
    let mut owns = match member.role {
        Role::Edge if member.active => "capture".to_owned(),
        Role::Edge => "standby".to_owned(),
        Role::Worker if member.shards.0.is_empty() => "no shards".to_owned(),
        // With spaces, a long list can be wrapped.
        Role::Worker => format!("shards {}", member.shards).replace(',', ", "),
    };
    if member.pinned.is_some() {
        owns += " (pinned)";
    }
    let mut hash = member.config_hash.clone();
    if hash != config_hash {
        hash += "!";
    }
    [
        program.to_owned(),
        member.host.clone(),
        member.pid.to_string(),
        member.version.clone(),
        hash,
        owns,
    ]
}

fn stores(status: &Status, width: u16) -> String {
    let fills = status.stores.iter().map(|store| match store.name {
        "journal" => format!(
            "journal {:.0}% of {}",
            store.fill * 100.0,
            ByteSize(store.max_bytes)
        ),
        name => format!("{name} {:.0}%", store.fill * 100.0),
    });
    paragraph(width, "Used:", &fills.collect::<Vec<_>>().join(", "))
}

fn usage(status: &Status, width: u16) -> Option<String> {
    let known = [
        (status.usage.api_calls, "API calls"),
        (status.usage.deliveries, "event deliveries"),
    ];
    let figures = known.into_iter().filter_map(|(allowance, name)| {
        allowance.map(|it| format!("{} of {} {name}", it.used, it.allowed))
    });
    let figures = Vec::from_iter(figures).join(", ");
    (!figures.is_empty()).then(|| paragraph(width, "The org's day:", &figures))
}

fn lag(seconds: f64) -> String {
    if (0.05..10.0).contains(&seconds) {
        format!("{seconds:.1}s")
    } else {
        span(seconds as i64)
    }
}

fn rate(per_second: f64) -> String {
    if per_second < 10.0 {
        per_second.to_string()
    } else {
        format!("{per_second:.0}")
    }
}
