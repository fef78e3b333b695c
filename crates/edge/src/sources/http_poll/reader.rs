//! The runs of a polled API. A turn either fetches a page or journals some of its rows.

use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::failure::{Class, Failure};
use handoff_core::position::Position;
use jiff::Timestamp;
use serde_json::Value;

use super::api::{Api, PageRequest, watermark_value};
use super::progress::{Progress, WAIT_AFTER_IDLE_PAGE};
use super::rows::RunRows;
use crate::error::{SourceError, SourceErrorKind};
use crate::messages::Mapper;
use crate::polling::{PollCursor, Poller, ROWS_IN_A_TURN, RunStart};
use crate::source::{Context, Events, Reader};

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
    start: RunStart,
    watermark: Value,
    next_page: Option<PageRequest>,
    progress: Progress,
    /// How often `next_page` has failed, outages aside.
    failures: u32,
    has_waited: bool,
    rows: RunRows,
    /// Why it has passed over rows: a name in `exclude` had not matched a key yet.
    withheld: Option<SourceError>,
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
            start: RunStart {
                ours: now,
                theirs: now,
            },
            watermark: watermark_value(cursor.window_start(self.poller.overlap)),
            next_page: Some(PageRequest::First),
            progress: Progress::default(),
            failures: 0,
            has_waited: false,
            rows: RunRows::new(&self.context.name, &self.mapper, now),
            withheld: None,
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
        run.progress.allow(request)?;
        let reply = self.api.send(&run.watermark, request).await?;
        if run.progress.pages() == 0 {
            let server_time = reply.reply.date();
            let now = Timestamp::now();
            if cursor.align(server_time, now) {
                return Ok(false);
            }
            run.start = RunStart::new(run.start.ours, server_time, now);
        }
        let page = self.api.parse(&run.watermark, request, reply).await?;
        run.progress.note(request, &page.rows);
        run.rows.begin_page(page.rows);
        run.next_page = page.next;
        run.failures = 0;
        run.has_waited = false;
        Ok(true)
    }

    /// Keeps the run if its page is worth asking for again, and gives the error to report.
    fn page_failed(&mut self, mut run: ApiRun, failure: Failure) -> SourceError {
        let page_number = run.progress.pages() + 1;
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

    /// Gives the run back if its rows may be journaled. Until every excluded name has matched a key,
    /// a run only looks for those keys. Once it has found them, it begins again.
    async fn check_exclusions(
        &mut self,
        mut run: ApiRun,
        position: &mut Position,
    ) -> Result<Option<ApiRun>, SourceError> {
        let rows = run.rows.left().iter().cloned();
        match self.mapper.check_exclusions(rows, position).await {
            Ok(()) if run.withheld.is_none() => return Ok(Some(run)),
            Ok(()) if !run.rows.left().is_empty() => return Ok(None),
            Ok(()) => {}
            Err(refusal) => run.withheld = Some(refusal),
        }
        run.rows.begin_page(Vec::new());
        if run.next_page.is_none() {
            return run.withheld.map_or(Ok(None), Err);
        }
        self.run = Some(run);
        Ok(None)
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
        if run.rows.left().is_empty()
            && let Some(request) = run.next_page.clone()
        {
            if let Some(reason) = run.progress.reason_to_wait().filter(|_| !run.has_waited) {
                run.has_waited = true;
                self.run = Some(run);
                let kind = SourceErrorKind::Throttled(WAIT_AFTER_IDLE_PAGE);
                return Err(SourceError::new(
                    kind,
                    format!("{}: {reason}", self.api.host()),
                ));
            }
            match self.fetch_page(&request, &mut run, &mut cursor).await {
                Ok(goes_on) => self.run = goes_on.then_some(run),
                Err(failure) => return Err(self.page_failed(run, failure)),
            }
            position.set_cursor(&cursor)?;
            return Ok(None);
        }

        let Some(mut run) = self.check_exclusions(run, position).await? else {
            return Ok(None);
        };
        let rows = run.rows.peek(ROWS_IN_A_TURN).await?;
        let changed = self.poller.keep_changed(&mut cursor.seen, rows).await?;
        run.rows.advance(changed.taken);

        let is_finished = run.rows.left().is_empty() && run.next_page.is_none();
        let finished = is_finished.then_some(run.start);
        match finished {
            Some(start) => self.poller.finish_run(&mut cursor, start).await?,
            None => self.run = Some(run),
        }
        changed.into_events(position, &cursor, finished)
    }
}
