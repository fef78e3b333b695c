//! The runs of a polled API. A turn either fetches a page or journals some of its rows.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::failure::{Class, Failure};
use handoff_core::keys;
use handoff_core::position::Position;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::api::{Api, PageRequest, watermark_value};
use crate::error::{SourceError, SourceErrorKind};
use crate::messages::json::check_size;
use crate::messages::{Fallbacks, Mapper};
use crate::polling::{PollCursor, PolledRow, Poller, ROWS_IN_A_TURN, RunStart};
use crate::source::{Context, Events, Reader};

const MOST_PAGES: usize = 100_000;
/// After this many, the page's cursor may be what is wrong, so the run begins again.
const TRIES_OF_A_PAGE: u32 = 3;

pub struct ApiReader {
    context: Arc<Context>,
    poller: Poller,
    api: Arc<Api>,
    mapper: Arc<Mapper>,
    run: Option<ApiRun>,
}

/// One pass through the API's pages. It is not stored, so after a crash it begins again.
struct ApiRun {
    /// The `correlationId` of its rows.
    id: String,
    start: RunStart,
    watermark: Value,
    next_page: Option<PageRequest>,
    /// Hashes of the pages that it has read, to notice an API that leads in a circle.
    pages_read: HashSet<u64>,
    /// How often `next_page` has failed, outages aside.
    failures: u32,
    /// What is left of the last page.
    rows: Vec<Value>,
    /// How many of the run's rows came before those.
    rows_before: usize,
}

impl ApiReader {
    pub fn new(
        context: &Arc<Context>,
        poller: Poller,
        api: &Arc<Api>,
        mapper: &Arc<Mapper>,
    ) -> Self {
        Self {
            context: context.clone(),
            poller,
            api: api.clone(),
            mapper: mapper.clone(),
            run: None,
        }
    }

    fn begin_run(&self, cursor: &PollCursor) -> ApiRun {
        let now = Timestamp::now();
        ApiRun {
            id: keys::random_id(),
            start: RunStart {
                ours: now,
                theirs: now,
            },
            watermark: watermark_value(cursor.window_start(self.poller.overlap)),
            next_page: Some(PageRequest::First),
            pages_read: HashSet::new(),
            failures: 0,
            rows: Vec::new(),
            rows_before: 0,
        }
    }

    /// Reads a page into the run, and says whether the run goes on. It does not if the server's clock
    /// has moved the first watermark, since it then asked for the wrong window.
    async fn fetch_page(
        &self,
        request: &PageRequest,
        run: &mut ApiRun,
        cursor: &mut PollCursor,
    ) -> Result<bool, Failure> {
        let page_hash = keys::number(&request.identity());
        if run.pages_read.contains(&page_hash) {
            return Err(Failure::permanent(
                "the API leads to a page that this run has read; \
                 if that is how it ends, have cursor or next give null there",
            ));
        }
        if run.pages_read.len() == MOST_PAGES {
            let problem = format!("the run has not ended after {MOST_PAGES} pages");
            return Err(Failure::permanent(problem));
        }
        let reply = self.api.send(&run.watermark, request).await?;
        if run.pages_read.is_empty() {
            let server_time = reply.reply.date();
            let now = Timestamp::now();
            if cursor.align(server_time, now) {
                return Ok(false);
            }
            run.start = RunStart::new(run.start.ours, server_time, now);
        }
        let page = self.api.parse(&run.watermark, request, reply).await?;
        run.rows = page.rows;
        run.next_page = page.next;
        run.pages_read.insert(page_hash);
        run.failures = 0;
        Ok(true)
    }

    /// Keeps the run if its page is worth asking for again, and gives the error to report.
    fn page_failed(&mut self, mut run: ApiRun, failure: Failure) -> SourceError {
        let page_number = run.pages_read.len() + 1;
        if failure.class != Class::Outage {
            run.failures += 1;
        }
        let may_succeed = failure.class != Class::Permanent && run.failures < TRIES_OF_A_PAGE;
        if may_succeed && page_number > 1 {
            self.run = Some(run);
        }
        let kind = match failure.retry_after {
            Some(wait) if !wait.is_zero() => SourceErrorKind::Throttled(wait),
            _ => SourceErrorKind::Persistent,
        };
        let host = self.api.host();
        SourceError::new(
            kind,
            format!("{host}, page {page_number}: {}", failure.error),
        )
    }

    /// `number` counts the rows of the whole run.
    async fn polled_row(
        &self,
        run: &ApiRun,
        row: &Value,
        number: usize,
    ) -> Result<PolledRow, SourceError> {
        let text = row.to_string();
        let key = keys::digest([self.context.name.as_str(), &run.id, &number.to_string()]);
        let fallbacks = Fallbacks {
            correlation_id: Some(&run.id),
            time: run.start.ours,
        };
        let message = check_size(text.len()).map(|()| row.clone());
        let mapped = match self.mapper.map(message, &[]).await? {
            Ok(mapped) => mapped,
            Err(problem) => {
                let envelope = self
                    .mapper
                    .unreadable(key, problem, text.as_bytes(), fallbacks);
                return Ok(PolledRow::new(&[&text], "", envelope));
            }
        };
        let mut state = json!([mapped.entity, mapped.fields]);
        // Some servers write an object's keys in a new order each time.
        state.sort_all_objects();
        let state = state.to_string();
        let entity = mapped.entity.clone();
        let id = mapped.id.clone().unwrap_or_else(|| state.clone());
        let time = mapped.time.unwrap_or_default().to_string();
        let envelope = self.mapper.envelope(key, mapped, fallbacks);
        Ok(PolledRow::new(&[&entity, &id, &time], &state, envelope))
    }
}

#[async_trait]
impl Reader for ApiReader {
    async fn ready(&mut self, position: &Position, _credit: u32) -> Result<(), SourceError> {
        if self.run.is_none()
            && let Some(cursor) = position.cursor()?
        {
            self.poller.wait_until_due(&cursor).await;
        }
        Ok(())
    }

    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, SourceError> {
        let Some(mut cursor) = position.cursor::<PollCursor>()? else {
            return Ok(None);
        };
        let mut run = self.run.take().unwrap_or_else(|| self.begin_run(&cursor));
        if run.rows.is_empty()
            && let Some(request) = run.next_page.clone()
        {
            match self.fetch_page(&request, &mut run, &mut cursor).await {
                Ok(goes_on) => self.run = goes_on.then_some(run),
                Err(failure) => return Err(self.page_failed(run, failure)),
            }
            position.set_cursor(&cursor)?;
            return Ok(None);
        }

        let mut rows = Vec::new();
        for (index, row) in run.rows.iter().take(ROWS_IN_A_TURN).enumerate() {
            rows.push(self.polled_row(&run, row, run.rows_before + index).await?);
        }
        let changed = self.poller.keep_changed(&mut cursor.seen, rows).await?;
        run.rows.drain(..changed.taken);
        run.rows_before += changed.taken;

        let is_finished = run.rows.is_empty() && run.next_page.is_none();
        let finished = is_finished.then_some(run.start);
        match finished {
            Some(start) => self.poller.finish_run(&mut cursor, start).await?,
            None => self.run = Some(run),
        }
        changed.into_events(position, &cursor, finished)
    }
}
