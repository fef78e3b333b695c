//! The runs of a polled API. A turn either fetches a page or journals some of it.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::config::{HttpPoll, Poll};
use handoff_core::failure::{Class, Failure};
use handoff_core::keys;
use handoff_core::position::{Began, Polling, Position};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::api::{Api, Ask};
use super::{Found, Poller, ROWS_IN_A_TURN};
use crate::messages::json::check_size;
use crate::source::{Context, Events, Retry, Setback, Source};

const MOST_PAGES: usize = 100_000;
/// After this many, the cursor may be what is wrong, and the run begins again.
const TRIES_OF_A_PAGE: u32 = 3;

struct ApiPoll {
    poller: Poller,
    api: Arc<Api>,
    run: Option<Run>,
}

struct Run {
    /// The `correlationId` of its rows.
    id: String,
    began: Began,
    watermark: Value,
    next: Option<Ask>,
    asked: HashSet<u64>,
    tries: u32,
    /// What is left of the last page.
    rows: Vec<Value>,
    rows_before: usize,
}

pub async fn open(
    context: &Arc<Context>,
    poll: &Poll<HttpPoll>,
    api: &Arc<Api>,
    position: &mut Position,
) -> Result<Box<dyn Source>, Setback> {
    // Rows that the journal has lost must not be remembered as delivered.
    if !position.reconciles.pending.is_empty() {
        context.journal.seen().forget(&context.name, None).await?;
        let is_total = position.take_total_loss();
        if let Some(polling) = &mut position.poll {
            polling.memory = Default::default();
            if is_total {
                polling.rewind();
            }
        }
    }
    let poller = Poller::open(context, poll, position, position.since).await?;
    Ok(Box::new(ApiPoll {
        poller,
        api: api.clone(),
        run: None,
    }))
}

impl ApiPoll {
    fn begin(&self, polling: &Polling) -> Run {
        let now = Timestamp::now();
        Run {
            id: keys::random_id(),
            began: Began {
                ours: now,
                theirs: now,
            },
            watermark: Api::watermark(polling.window(self.poller.overlap)),
            next: Some(Ask::default()),
            asked: HashSet::new(),
            tries: 0,
            rows: Vec::new(),
            rows_before: 0,
        }
    }

    /// False if the server's clock has moved the first watermark, so that the run asked for the wrong window.
    async fn fetch(&self, run: &mut Run, polling: &mut Polling) -> Result<bool, Failure> {
        let Some(ask) = &run.next else {
            return Ok(true);
        };
        let page = keys::number(&ask.identity());
        if run.asked.contains(&page) {
            let advice = "if that is how it ends, have cursor or next give null there";
            return Err(Failure::permanent(format!(
                "the API leads to a page that this run has read; {advice}"
            )));
        }
        if run.asked.len() == MOST_PAGES {
            return Err(Failure::permanent(format!(
                "the run has not ended after {MOST_PAGES} pages"
            )));
        }
        let answer = self.api.ask(&run.watermark, ask).await?;
        if run.asked.is_empty() {
            let (said, now) = (answer.reply.date(), Timestamp::now());
            if polling.place(said, now) {
                return Ok(false);
            }
            run.began = Began::new(run.began.ours, said, now);
        }
        (run.rows, run.next) = self.api.read(&run.watermark, ask, answer).await?;
        run.asked.insert(page);
        run.tries = 0;
        Ok(true)
    }

    /// Keeps the run if its page is worth asking for again.
    fn fail(&mut self, mut run: Run, failure: Failure) -> Setback {
        let cause = format!(
            "{}, page {}: {}",
            self.api.host(),
            run.asked.len() + 1,
            failure.error
        );
        run.tries += u32::from(failure.class != Class::Outage);
        if failure.class != Class::Permanent && run.tries < TRIES_OF_A_PAGE && !run.asked.is_empty()
        {
            self.run = Some(run);
        }
        Setback::new(
            failure
                .retry_after
                .filter(|wait| !wait.is_zero())
                .map_or(Retry::Slowly, Retry::After),
            cause,
        )
    }

    async fn found(&self, run: &Run, row: &Value, number: usize) -> Result<Found, Setback> {
        let Context { name, kit, .. } = &*self.poller.context;
        let (text, key) = (
            row.to_string(),
            keys::digest([name.as_str(), &run.id, &number.to_string()]),
        );
        let (correlation_id, time) = (Some(run.id.as_str()), run.began.ours);
        Ok(
            match kit
                .mapper
                .map(check_size(text.len()).map(|()| row.clone()), &[])
                .await?
            {
                Ok(mapped) => {
                    // Some servers write an object's keys in a new order each time.
                    let mut state = json!([mapped.entity, mapped.fields]);
                    state.sort_all_objects();
                    let (state, stamp) = (
                        state.to_string(),
                        mapped.time.unwrap_or_default().to_string(),
                    );
                    let (entity, id) = (mapped.entity.clone(), mapped.id.clone());
                    let envelope = kit.mapper.envelope(key, mapped, correlation_id, time);
                    Found::new(
                        &[&entity, id.as_ref().unwrap_or(&state), &stamp],
                        &state,
                        envelope,
                    )
                }
                Err(problem) => Found::new(
                    &[&text],
                    "",
                    kit.mapper
                        .unreadable(key, problem, text.as_bytes(), correlation_id, time),
                ),
            },
        )
    }
}

#[async_trait]
impl Source for ApiPoll {
    fn label(&self) -> &'static str {
        ""
    }

    async fn ready(&mut self, position: &Position, _: u32) -> Result<(), Setback> {
        if self.run.is_none() {
            self.poller.due(position).await;
        }
        Ok(())
    }

    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, Setback> {
        let Some(mut polling) = position.poll.clone() else {
            return Ok(None);
        };
        let mut run = self.run.take().unwrap_or_else(|| self.begin(&polling));
        if run.rows.is_empty() && run.next.is_some() {
            match self.fetch(&mut run, &mut polling).await {
                Ok(goes_on) => (self.run, position.poll) = (goes_on.then_some(run), Some(polling)),
                Err(failure) => return Err(self.fail(run, failure)),
            }
            return Ok(None);
        }
        let mut found = Vec::new();
        for (number, row) in (run.rows_before..).zip(run.rows.iter().take(ROWS_IN_A_TURN)) {
            found.push(self.found(&run, row, number).await?);
        }
        let sifted = self.poller.sift(&mut polling.memory, found).await?;
        run.rows.drain(..sifted.taken);
        run.rows_before += sifted.taken;
        let finished = (run.rows.is_empty() && run.next.is_none()).then_some(run.began);
        match finished {
            Some(began) => self.poller.finish(&mut polling, began).await?,
            None => self.run = Some(run),
        }
        Ok(sifted.into_turn(position, polling, finished))
    }
}
