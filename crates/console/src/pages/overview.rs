//! Is it keeping up?

use std::sync::Arc;

use askama::Template;
use axum::extract::State;
use bytesize::ByteSize;
use handoff_core::config::Config;
use handoff_core::position::EVENTS_KEPT;
use handoff_core::usage::{Allowance, DELIVERIES_WARNING_FROM};
use handoff_journal::Role;
use handoff_ops::status::{FindingKind, RouteState, SourceState, Status, Store};

use super::chart::Chart;
use super::frame::{Page, failed_cases};
use super::problem::{self, Problems, Subject};
use crate::App;
use crate::error::Result;
use crate::history::History;
use crate::words::{Badge, Count, Measure, Moment, capitalised};

/// The status calls a lag a problem much later, but from here on it is not keeping up.
const BEHIND_SECONDS: f64 = 120.0;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    config: &'a Config,
    status: &'a Status,
    problems: Problems,
    charts: [Chart<'a>; 3],
}

/// How much of something is used or left.
struct Gauge {
    name: &'static str,
    figure: String,
    note: String,
    fraction: f64,
    tone: &'static str,
}

pub async fn show(app: State<Arc<App>>) -> Result<Page> {
    let live = app.monitor.live().await?;
    let status = &live.status;
    let overview = Overview {
        config: &app.config,
        status,
        problems: Problems::of(&live, Subject::Everything).await?,
        charts: charts(&live.history),
    };
    Page::new("Overview", &overview)
}

fn charts(history: &History) -> [Chart<'_>; 3] {
    [
        Chart::of_numbers("Events a second", history)
            .line("In", |at| {
                Some(at.sources.values().map(|it| it.events_per_second).sum())
            })
            .line("Out", |at| {
                Some(at.routes.values().map(|it| it.events_per_second).sum())
            }),
        Chart::of_seconds("Longest lag", history)
            .line("Ingestion", |at| {
                at.sources
                    .values()
                    .filter_map(|it| it.ingestion_lag_seconds)
                    .reduce(f64::max)
            })
            .line("Processing", |at| {
                at.routes
                    .values()
                    .map(|it| it.processing_lag_seconds)
                    .reduce(f64::max)
            }),
        Chart::of_numbers("Backlog", history).line("All routes", |at| {
            Some(at.routes.values().map(|it| it.backlog as f64).sum())
        }),
    ]
}

impl Overview<'_> {
    fn verdict(&self) -> (String, &'static str) {
        let problems = &self.status.problems;
        let failed: u64 = self.status.routes.iter().map(failed_cases).sum();
        let ingestion = self
            .status
            .sources
            .iter()
            .filter(|it| it.state != SourceState::Stopped)
            .filter_map(|it| it.ingestion_lag_seconds);
        let running = self
            .status
            .routes
            .iter()
            .filter(|it| it.state != RouteState::Stopped);
        let lag = ingestion
            .chain(running.map(|it| it.processing_lag_seconds))
            .fold(0.0, f64::max);
        let has_only_cases = problems.iter().all(|it| it.kind == FindingKind::Cases);
        if has_only_cases && lag > BEHIND_SECONDS {
            (format!("Running, but {} behind", lag.duration()), "warn")
        } else if problems.is_empty() {
            ("Everything is keeping up".to_owned(), "good")
        } else if has_only_cases && failed > 0 {
            (
                format!("Keeping up, apart from {}", failed.of("case")),
                "warn",
            )
        } else {
            let is_grave = problems.iter().any(|it| problem::tone(it) == "bad");
            (
                problems.len().of("problem"),
                if is_grave { "bad" } else { "warn" },
            )
        }
    }

    fn target(&self, route: &str) -> &'static str {
        self.config
            .routes
            .get(route)
            .map_or("", |route| route.to.kind())
    }

    /// A curve between the middle of one of `count` rows and the middle of the journal.
    fn wire(&self, index: &usize, count: usize, is_source: bool) -> String {
        let row = 100.0 * (*index as f64 + 0.5) / count as f64;
        let (from, to) = if is_source { (row, 50.0) } else { (50.0, row) };
        format!("M0,{from:.1}C55,{from:.1} 45,{to:.1} 100,{to:.1}")
    }

    fn size(&self, store: &Store) -> String {
        format!("{} of {}", ByteSize(store.bytes), ByteSize(store.max_bytes))
    }

    fn gauges(&self) -> Vec<Gauge> {
        if self.config.salesforce.is_none() {
            return Vec::new();
        }
        let usage = &self.status.usage;
        let calls = allowance("API calls today", usage.api_calls, self.config.api_share());
        let deliveries = allowance(
            "Event deliveries today",
            usage.deliveries,
            DELIVERIES_WARNING_FROM,
        );
        self.time_left()
            .into_iter()
            .chain([calls, deliveries])
            .collect()
    }

    /// For the topic that is furthest behind.
    fn time_left(&self) -> Option<Gauge> {
        let is_topic = |name: &str| {
            self.config
                .sources
                .get(name)
                .is_some_and(|it| it.enabled && it.topic().is_some())
        };
        let topics = self
            .status
            .sources
            .iter()
            .filter(|source| is_topic(&source.name));
        let ages = topics.filter_map(|source| Some((source.checkpoint_age_seconds?, &source.name)));
        let (age, name) = ages.max_by(|a, b| a.0.total_cmp(&b.0))?;
        let fraction = (1.0 - age / EVENTS_KEPT.as_secs_f64()).max(0.0);
        Some(Gauge {
            name: "Left of Salesforce's 72 hours",
            figure: hours_left(age),
            note: match age {
                ..60.0 => "Capture is up to date.".to_owned(),
                _ => format!("Source {name} is captured up to {} ago.", age.duration()),
            },
            fraction,
            tone: if fraction < 1.0 / 3.0 { "bad" } else { "good" },
        })
    }
}

/// How long until Salesforce forgets the events after a checkpoint of this age.
pub fn hours_left(age_seconds: f64) -> String {
    let minutes = ((EVENTS_KEPT.as_secs_f64() - age_seconds) / 60.0) as u64;
    format!("{} h {} min", minutes / 60, minutes % 60)
}

fn allowance(name: &'static str, allowance: Option<Allowance>, warning_from: u8) -> Gauge {
    let Some(allowance) = allowance else {
        return Gauge {
            name,
            figure: "–".to_owned(),
            note: "Salesforce has not said yet.".to_owned(),
            fraction: 0.0,
            tone: "idle",
        };
    };
    Gauge {
        name,
        figure: format!("{}%", allowance.percent()),
        note: format!(
            "{} of {}, by the whole org.",
            allowance.used.grouped(),
            allowance.allowed.grouped()
        ),
        fraction: allowance.used as f64 / allowance.allowed.max(1) as f64,
        tone: if allowance.has_reached(warning_from) {
            "warn"
        } else {
            "info"
        },
    }
}
