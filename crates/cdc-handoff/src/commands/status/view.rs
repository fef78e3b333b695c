//! The status as one screen.

use std::cmp::Reverse;

use bytesize::ByteSize;
use dialoguer::console::style;
use handoff_core::text::{count, printable, span};
use handoff_journal::{Member, Role};
use handoff_ops::status::{Finding, RouteStatus, SourceStatus, Status};

use crate::terminal::{paragraph, table_within};

const SHARDS_SHOWN: usize = 32;

pub fn screen(status: &Status, width: u16) -> String {
    let verdict = match status.problems.len() {
        0 => style("all is well".to_owned()).green(),
        problems => style(count(problems, "problem")).red().bold(),
    };
    let org = status
        .org
        .as_ref()
        .map(|org| format!(" (org {})", printable(org, 18)))
        .unwrap_or_default();
    let mut sections = vec![format!(
        "{}{org} at {}: {verdict}",
        status.name,
        status.at.strftime("%F %T UTC")
    )];
    sections.push(lines(
        status
            .problems
            .iter()
            .map(|finding| problem(finding, width)),
    ));
    let sources = status.sources.iter().map(source);
    sections.push(table_within(
        width,
        [
            "SOURCE",
            "STATE",
            "INGESTION LAG",
            "CHECKPOINT",
            "IN/S",
            "RECONCILE",
        ],
        sources,
    ));
    if !status.routes.is_empty() {
        let header = [
            "ROUTE",
            "STATE",
            "PROCESSING LAG",
            "BACKLOG",
            "OUT/S",
            "CASES",
            "PARKED",
        ];
        sections.push(table_within(width, header, status.routes.iter().map(route)));
    }
    sections.push(lines(
        status
            .routes
            .iter()
            .filter(|route| route.backlog > 0)
            .map(|route| shards(route, width)),
    ));
    if !status.members.is_empty() {
        let members = status
            .members
            .iter()
            .map(|it| member(it, &status.config_hash));
        sections.push(table_within(
            width,
            ["PROGRAM", "HOST", "PID", "VERSION", "CONFIG", "OWNS"],
            members,
        ));
    }
    sections.push(stores(status, width));
    sections.retain(|section| !section.is_empty());
    sections.join("\n\n")
}

/// What fits on a screen without scrolling its first lines away.
pub fn top(text: &str, rows: usize) -> String {
    match text.lines().count() {
        length if length <= rows => text.to_owned(),
        length => {
            let shown = rows.saturating_sub(1);
            format!(
                "{}\n… and {} below",
                lines(text.lines().take(shown).map(str::to_owned)),
                count(length - shown, "line")
            )
        }
    }
}

fn lines(lines: impl Iterator<Item = String>) -> String {
    lines.collect::<Vec<_>>().join("\n")
}

/// A command is never wrapped, so that it can be copied.
fn problem(
    Finding {
        what,
        advice,
        command,
        ..
    }: &Finding,
    width: u16,
) -> String {
    let text = paragraph(
        width,
        "!",
        &format!("{}. {advice}", what.trim_end_matches('.')),
    );
    let command = command
        .iter()
        .map(|command| format!("   $ {}", style(printable(command, 400)).bold()));
    lines([text].into_iter().chain(command))
}

fn source(source: &SourceStatus) -> [String; 6] {
    let reconcile = source.reconciles.first().map(|run| {
        let more = if source.reconciles.len() > 1 {
            format!(" (+{})", source.reconciles.len() - 1)
        } else {
            String::new()
        };
        format!(
            "{}, {}{more}",
            run.reason.name(),
            count(run.tally.refreshed + run.tally.deleted, "row")
        )
    });
    [
        source.name.clone(),
        source.state.to_owned(),
        source.ingestion_lag_seconds.map_or("-".to_owned(), lag),
        source
            .checkpoint_age_seconds
            .map_or("-".to_owned(), |age| format!("{} old", span(age as i64))),
        rate(source.events_per_second),
        reconcile.unwrap_or_else(|| "-".to_owned()),
    ]
}

fn route(route: &RouteStatus) -> [String; 7] {
    [
        route.name.clone(),
        route.state.to_owned(),
        lag(route.processing_lag_seconds),
        route.backlog.to_string(),
        rate(route.events_per_second),
        route.cases.values().sum::<u64>().to_string(),
        route.parked_events.to_string(),
    ]
}

/// The deepest first, since one busy key shows as one deep shard.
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
    shown.extend(
        (shards.len() > SHARDS_SHOWN).then(|| format!("and {} more", shards.len() - SHARDS_SHOWN)),
    );
    paragraph(
        width,
        &format!("{} shard:backlog", route.name),
        &shown.join(" "),
    )
}

fn member(member: &Member, config_hash: &str) -> [String; 6] {
    let (program, owns) = match member.role {
        Role::Edge if member.active => ("edge", "capture".to_owned()),
        Role::Edge => ("edge", "standby".to_owned()),
        Role::Worker if member.shards.0.is_empty() => ("worker", "no shards".to_owned()),
        Role::Worker => (
            "worker",
            format!("shards {}", member.shards.to_string().replace(',', ", ")),
        ),
    };
    let owns = if member.pinned.is_some() {
        format!("{owns} (pinned)")
    } else {
        owns
    };
    let hash = format!(
        "{}{}",
        member.config_hash,
        if member.config_hash == config_hash {
            ""
        } else {
            "!"
        }
    );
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
