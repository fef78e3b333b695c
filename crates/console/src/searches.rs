//! Searches of the journal. One that takes long goes on between the requests that follow it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use handoff_ops::events::{self, History, Progress, Query};
use serde::Deserialize;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::App;
use crate::error::{Error, Result};

const ANSWER_WITHIN: Duration = Duration::from_millis(700);
/// A search that nobody has asked about for this long is stopped.
const ABANDONED_AFTER: Duration = Duration::from_secs(15);
const MOST_AT_ONCE: usize = 8;
pub const MOST_EVENTS: usize = 1000;
const LONGEST_TEXT: usize = 500;

#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Search {
    /// A record id, an event key or a correlation id.
    pub q: String,
    pub limit: usize,
    pub all_shards: bool,
}

#[derive(Clone)]
pub enum Answer {
    Searching(Option<Progress>),
    /// With the time that it took.
    Found(Arc<History>, Duration),
}

struct Running {
    answer: watch::Receiver<Result<Answer>>,
    asked_at: Instant,
}

#[derive(Default)]
pub struct Searches(Mutex<HashMap<Search, Running>>);

impl Default for Search {
    fn default() -> Self {
        Self {
            q: String::new(),
            limit: 50,
            all_shards: false,
        }
    }
}

impl Search {
    /// Starts the search unless it is running, and waits a little for it. Once its result has been
    /// given, asking again searches again.
    pub async fn answer(&self, app: &Arc<App>) -> Result<Answer> {
        if self.q.trim().is_empty() || self.q.len() > LONGEST_TEXT {
            return Err(Error::bad_request(
                "q must be a record id, an event key or a correlation id",
            ));
        }
        if !(1..=MOST_EVENTS).contains(&self.limit) {
            return Err(Error::bad_request(format!(
                "limit must be from 1 to {MOST_EVENTS}"
            )));
        }
        let mut receiver = self.join(app).await?;
        let has_ended = |answer: &Result<Answer>| !matches!(answer, Ok(Answer::Searching(_)));
        drop(timeout(ANSWER_WITHIN, receiver.wait_for(has_ended)).await);
        let answer = receiver.borrow().clone();
        if has_ended(&answer) {
            app.searches.0.lock().await.remove(self);
        }
        answer
    }

    async fn join(&self, app: &Arc<App>) -> Result<watch::Receiver<Result<Answer>>> {
        let mut searches = app.searches.0.lock().await;
        if let Some(running) = searches.get_mut(self) {
            running.asked_at = Instant::now();
            return Ok(running.answer.clone());
        }
        if searches.len() >= MOST_AT_ONCE {
            return Err(Error::new(
                StatusCode::TOO_MANY_REQUESTS,
                "too many searches are running; try again in a moment",
            ));
        }
        let (sender, answer) = watch::channel(Ok(Answer::Searching(None)));
        let running = Running {
            answer: answer.clone(),
            asked_at: Instant::now(),
        };
        searches.insert(self.clone(), running);
        let (search, app) = (self.clone(), app.clone());
        tokio::spawn(async move {
            let run = async {
                sender
                    .send_replace(Box::pin(search.run(&app, &sender)).await)
                    .ok();
                sender.closed().await;
            };
            tokio::select! {
                () = run => {}
                () = search.until_abandoned(&app.searches) => {}
            }
        });
        Ok(answer)
    }

    async fn run(&self, app: &App, sender: &watch::Sender<Result<Answer>>) -> Result<Answer> {
        let began = Instant::now();
        let live = app.monitor.live().await?;
        let query = Query {
            text: self.q.clone(),
            all_shards: self.all_shards,
            limit: self.limit,
        };
        let report = |progress| drop(sender.send_replace(Ok(Answer::Searching(Some(progress)))));
        let history = events::show(&app.config, &live.journal, &query, report).await?;
        Ok(Answer::Found(Arc::new(history), began.elapsed()))
    }

    async fn until_abandoned(&self, searches: &Searches) {
        loop {
            sleep(ABANDONED_AFTER / 4).await;
            let mut searches = searches.0.lock().await;
            if searches
                .get(self)
                .is_some_and(|it| it.asked_at.elapsed() > ABANDONED_AFTER)
            {
                searches.remove(self);
                return;
            }
        }
    }
}
