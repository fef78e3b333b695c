//! One route: its backlog, its target, and what can be done with it.

use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::Extension;
use axum::extract::{Path, State};
use axum::response::Redirect;
use handoff_core::config::Route;
use handoff_core::keys;
use handoff_ops::status::{MirrorStatus, RouteState, RouteStatus, Status};

use super::action::{Submitted, page_of};
use super::chart::Chart;
use super::frame::{Page, failed_cases};
use super::problem::{Problems, Subject};
use crate::App;
use crate::access::User;
use crate::actions::Phase;
use crate::actions::routes::{self, Replay, Verify};
use crate::error::{Error, Result};
use crate::filter::given;
use crate::history::History;
use crate::words::{Badge, Count, Measure, Moment};

/// As a rule. If they take longer, the action's page is shown.
const WORKERS_STOP_WITHIN: Duration = Duration::from_secs(10);

#[derive(Template)]
#[template(path = "route.html")]
struct RoutePage<'a> {
    may_act: bool,
    key: String,
    status: &'a Status,
    route: &'a RouteStatus,
    settings: Option<&'a Route>,
    mirror: Option<&'a MirrorStatus>,
    problems: Problems,
    charts: [Chart<'a>; 3],
}

pub async fn show(
    app: State<Arc<App>>,
    user: Extension<User>,
    Path(name): Path<String>,
) -> Result<Page> {
    let live = app.monitor.live().await?;
    let status = &live.status;
    let route = live.route(&name)?;
    let page = RoutePage {
        may_act: user.may_act
            && !matches!(route.state, RouteState::NotStarted | RouteState::Stopped),
        key: keys::random_id(),
        status,
        route,
        settings: app
            .config
            .routes
            .get(name.as_str())
            .map(|route| &route.value),
        mirror: status.mirrors.iter().find(|mirror| mirror.route == name),
        problems: Problems::of(&live, Subject::Route(&name)).await?,
        charts: charts(&live.history, &name),
    };
    Page::new(format!("Route {name}"), &page)
}

fn charts<'a>(history: &'a History, name: &str) -> [Chart<'a>; 3] {
    [
        Chart::of_numbers("Events a second", history)
            .line("Out", |at| Some(at.routes.get(name)?.events_per_second)),
        Chart::of_numbers("Backlog", history)
            .line("Waiting", |at| Some(at.routes.get(name)?.backlog as f64)),
        Chart::of_seconds("Latency", history)
            .line("Median", |at| {
                Some(at.routes.get(name)?.latency?.median_seconds)
            })
            .line("95%", |at| Some(at.routes.get(name)?.latency?.p95_seconds)),
    ]
}

pub async fn act(Path(name): Path<String>, mut form: Submitted) -> Result<Redirect> {
    let app = form.app.clone();
    match form.take("do").as_str() {
        what @ ("pause" | "resume") => {
            let action = form
                .start(routes::set_paused(&app, &name, what == "pause"))
                .await?;
            Ok(match action.wait(WORKERS_STOP_WITHIN).await {
                Phase::Succeeded => Redirect::to(&action.preview.page),
                _ => page_of(&action),
            })
        }
        "replay" => {
            let mut replay = Replay {
                shards: given(&form.take("shards")),
                ..Replay::default()
            };
            let start = form.take("start").trim().to_owned();
            match start.parse() {
                Ok(sequence) => replay.seq = Some(sequence),
                Err(_) if start.eq_ignore_ascii_case("all") => replay.all = true,
                Err(_) => replay.since = Some(start),
            }
            form.preview(routes::replay(&app, &name, replay)).await
        }
        mode => {
            let mode = serde_json::from_value(mode.into()).map_err(Error::bad_request)?;
            form.preview(routes::verify(&app, &name, Verify { mode }))
                .await
        }
    }
}

impl RoutePage<'_> {
    /// Each shard's number, its backlog, how large that is from 0 to 3, and whether it has a worker.
    fn shards(&self) -> Vec<(u32, u64, u64, bool)> {
        let backlogs = &self.route.backlog_by_shard;
        let largest = backlogs.iter().copied().fold(10, u64::max);
        let shard = |(number, &backlog): (u32, &u64)| {
            let is_owned = !self.status.unowned_shards.0.contains(&number);
            (number, backlog, (3 * backlog).div_ceil(largest), is_owned)
        };
        (0..).zip(backlogs).map(shard).collect()
    }
}
