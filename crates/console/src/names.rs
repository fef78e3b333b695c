//! The names of cases' records. An update seldom carries its record's name, and finding it in the
//! journal takes a search, so that is done in the background and remembered.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use handoff_journal::Journal;
use handoff_ops::events::{self, Query};
use handoff_ops::hospital::Row;
use handoff_ops::record;
use moka::future::Cache;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::App;

const REMEMBERED_FOR: Duration = Duration::from_mins(30);
const MOST_REMEMBERED: u64 = 20_000;
const LONGEST_SEARCH: Duration = Duration::from_secs(3);
const LONGEST_WAIT: Duration = Duration::from_millis(250);
const EVENTS_SEARCHED: usize = 1000;

pub struct Names {
    /// By case.
    known: Cache<u64, Option<String>>,
    /// Held while a list's names are searched for.
    searching: Arc<Mutex<()>>,
}

impl Default for Names {
    fn default() -> Self {
        let cache = Cache::builder().max_capacity(MOST_REMEMBERED);
        Self {
            known: cache.time_to_live(REMEMBERED_FOR).build(),
            searching: Arc::default(),
        }
    }
}

/// The name of one case's record, if it can be had in time. If not, a later call has it.
pub async fn of_case(
    app: &Arc<App>,
    journal: &Journal,
    id: u64,
    record_id: Option<&str>,
) -> Option<String> {
    if let Some(name) = at_hand(app, journal, id).await {
        return name;
    }
    let (app, journal, record_id) = (app.clone(), journal.clone(), record_id?.to_owned());
    let search = tokio::spawn(async move { search(&app, &journal, id, record_id).await });
    timeout(LONGEST_WAIT, search).await.ok()?.ok()?
}

/// The same for each of a page's rows.
pub async fn of_rows(app: &Arc<App>, journal: &Journal, rows: &[Row]) -> Vec<Option<String>> {
    let read = || join_all(rows.iter().map(|row| at_hand(app, journal, row.case.id)));
    let mut names = read().await;
    let unknown = rows.iter().zip(&names).filter(|(_, name)| name.is_none());
    let unknown = Vec::from_iter(
        unknown
            .filter_map(|(row, _)| Some((row.case.id, row.case.record_id.as_deref()?.to_owned()))),
    );
    if !unknown.is_empty()
        && let Ok(turn) = app.names.searching.clone().try_lock_owned()
    {
        let (app, journal) = (app.clone(), journal.clone());
        let searches = tokio::spawn(async move {
            for (id, record_id) in unknown {
                let began = Instant::now();
                search(&app, &journal, id, record_id).await;
                // Names must not cost NATS much.
                sleep(began.elapsed()).await;
            }
            drop(turn);
        });
        drop(timeout(LONGEST_WAIT, searches).await);
        names = read().await;
    }
    names.into_iter().map(Option::flatten).collect()
}

/// What is remembered, or what the case's own event says. `None` if only a search can tell.
async fn at_hand(app: &App, journal: &Journal, id: u64) -> Option<Option<String>> {
    if let Some(name) = app.names.known.get(&id).await {
        return Some(name);
    }
    let event = journal.hospital().parked(id).await.ok()??.envelope;
    let name = record::name_in(&event);
    if name.is_none() && app.config.cases_hold_values(&event.source) {
        return None;
    }
    app.names.known.insert(id, name.clone()).await;
    Some(name)
}

async fn search(app: &App, journal: &Journal, id: u64, record_id: String) -> Option<String> {
    let query = Query {
        text: record_id,
        all_shards: false,
        limit: EVENTS_SEARCHED,
    };
    let search = async {
        let history = events::show(&app.config, journal, &query, drop).await?;
        record::name_among(&app.config, journal, &history.events).await
    };
    let bounded = async { timeout(LONGEST_SEARCH, search).await.unwrap_or(Ok(None)) };
    app.names
        .known
        .try_get_with(id, Box::pin(bounded))
        .await
        .ok()?
}
