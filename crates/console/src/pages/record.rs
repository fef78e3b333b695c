//! What happened to a record?

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::{Query, State};
use handoff_ops::events::{Event, History, KeptIn, Progress};
use handoff_ops::record;

use super::case::changed;
use super::frame::{Pace, Page};
use crate::App;
use crate::error::Result;
use crate::searches::{Answer, MOST_EVENTS, Search};
use crate::words::{Badge, Count, capitalised, sentence};

/// A search that takes longer is not repeated to keep its page current.
const QUICK: Duration = Duration::from_millis(200);

#[derive(Template)]
#[template(path = "record.html")]
struct RecordPage<'a> {
    search: &'a Search,
    /// While the search runs: where it is looking, and how far it has got.
    searching: Option<(&'static str, f64)>,
    history: Option<Arc<History>>,
    title: String,
    salesforce_url: Option<String>,
    is_live: bool,
}

pub async fn show(app: State<Arc<App>>, Query(search): Query<Search>) -> Result<Page> {
    let mut page = RecordPage {
        search: &search,
        searching: None,
        history: None,
        title: "Find a record".to_owned(),
        salesforce_url: None,
        is_live: true,
    };
    let mut pace = Pace::Usual;
    if !search.q.trim().is_empty() {
        match search.answer(&app).await? {
            Answer::Searching(progress) => {
                page.searching = Some(progress.map_or(("hospital", 0.0), whereabouts));
                pace = Pace::Fast;
            }
            Answer::Found(history, took) => {
                page.describe(&app, &history.events).await?;
                page.history = Some(history);
                page.is_live = took < QUICK;
                pace = if page.is_live {
                    Pace::Usual
                } else {
                    Pace::Still
                };
            }
        }
    }
    Ok(Page::new(&page.title, &page)?.at(pace))
}

/// That of the route on which the event has fared worst.
fn tone(event: &Event) -> &'static str {
    let is_on_some_route = |tone: &&str| event.routes.iter().any(|it| it.status.tone() == *tone);
    ["bad", "warn", "info", "good"]
        .into_iter()
        .find(is_on_some_route)
        .unwrap_or("idle")
}

fn whereabouts(progress: Progress) -> (&'static str, f64) {
    let place = match progress.searching {
        KeptIn::Journal => "journal",
        KeptIn::Archive => "archive",
        KeptIn::Hospital | KeptIn::Case => "hospital",
    };
    (place, progress.fraction)
}

impl RecordPage<'_> {
    /// Names the record, if the events are all of one.
    async fn describe(&mut self, app: &App, events: &[Event]) -> Result<()> {
        let records = BTreeSet::from_iter(events.iter().map(|event| event.record_id.as_deref()));
        let Some(last) = events.last() else {
            return Ok(());
        };
        let (1, Some(id)) = (records.len(), &last.record_id) else {
            self.title = events.len().of("change");
            return Ok(());
        };
        let name =
            record::name_among(&app.config, &app.monitor.live().await?.journal, events).await?;
        self.title = name.unwrap_or_else(|| format!("{} {id}", last.entity));
        self.salesforce_url = record::salesforce_url(&app.config, &last.source, id);
        Ok(())
    }
}
