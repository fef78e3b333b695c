//! One source: where it is, and its reconciles.

use std::sync::Arc;

use askama::Template;
use axum::Extension;
use axum::extract::{Path, State};
use axum::response::Redirect;

use super::action::Submitted;
use super::chart::Chart;
use super::frame::Page;
use super::overview::hours_left;
use super::problem::{Problems, Subject};
use crate::App;
use crate::access::User;
use crate::actions::sources::{self, Reconcile};
use crate::error::{Error, Result};
use crate::filter::given;
use crate::source::SourceDetail;
use crate::words::{Badge, Count, Measure, Moment, purpose, sentence};

#[derive(Template)]
#[template(path = "source.html")]
struct SourcePage<'a> {
    may_act: bool,
    source: SourceDetail<'a>,
    /// How long until Salesforce forgets what a topic has not read.
    time_left: Option<String>,
    routes: Vec<&'a str>,
    problems: Problems,
    charts: [Chart<'a>; 2],
}

pub async fn show(
    app: State<Arc<App>>,
    user: Extension<User>,
    Path(name): Path<String>,
) -> Result<Page> {
    let live = app.monitor.live().await?;
    let source = crate::source::detail(&app, &live, &name).await?;
    let is_topic = app
        .config
        .sources
        .get(name.as_str())
        .is_some_and(|it| it.topic().is_some());
    let readers = app
        .config
        .routes
        .iter()
        .filter(|(_, route)| route.sources().any(|it| it == name));
    let page = SourcePage {
        may_act: user.may_act,
        time_left: source
            .status
            .checkpoint_age_seconds
            .filter(|_| is_topic)
            .map(hours_left),
        source,
        routes: readers.map(|(name, _)| &**name).collect(),
        problems: Problems::of(&live, Subject::Source(&name)).await?,
        charts: [
            Chart::of_numbers("Events a second", &live.history)
                .line("In", |at| Some(at.sources.get(&name)?.events_per_second)),
            Chart::of_seconds("Lag", &live.history).line("Ingestion", |at| {
                at.sources.get(&name)?.ingestion_lag_seconds
            }),
        ],
    };
    Page::new(format!("Source {name}"), &page)
}

pub async fn act(Path(name): Path<String>, mut form: Submitted) -> Result<Redirect> {
    let app = form.app.clone();
    if let Some(run) = given(&form.take("cancel")) {
        return form.preview(sources::cancel(&app, &name, &run)).await;
    }
    let mut reconcile = Reconcile {
        route: given(&form.take("route")),
        ..Reconcile::default()
    };
    match form.take("records").as_str() {
        "all" => reconcile.all = true,
        "ids" => {
            let ids = form.take("ids");
            reconcile.ids = ids
                .split(|c: char| c.is_whitespace() || ",;".contains(c))
                .filter_map(given)
                .collect();
            if reconcile.ids.is_empty() {
                return Err(Error::bad_request("give at least one record id"));
            }
        }
        _ => reconcile.since = Some(form.take("since").trim().to_owned()),
    }
    form.preview(sources::reconcile(&app, &name, reconcile))
        .await
}
