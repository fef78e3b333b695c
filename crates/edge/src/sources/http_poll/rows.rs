//! From the rows of one run to envelopes, each with what tells it from the other rows.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use handoff_core::failure::Failure;
use handoff_core::keys;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::error::SourceError;
use crate::messages::json::check_size;
use crate::messages::{Fallbacks, Mapped, Mapper, side_by_side};
use crate::polling::PolledRow;

pub struct RunRows {
    source: String,
    mapper: Arc<Mapper>,
    /// The `correlationId` of the run's rows.
    run_id: String,
    started: Timestamp,
    /// What is left of the last page.
    left: Vec<Value>,
    /// How many of the run's rows came before those.
    done: usize,
    /// For each identity on this page, the state of its first row. Both are hashes.
    states_on_page: HashMap<u64, u64>,
    /// For each state of a row without an id, the numbers of the rows that have it.
    twins: HashMap<u64, Vec<usize>>,
}

impl RunRows {
    pub fn new(source: &str, mapper: &Arc<Mapper>, started: Timestamp) -> Self {
        Self {
            source: source.to_owned(),
            mapper: mapper.clone(),
            run_id: keys::random_id(),
            started,
            left: Vec::new(),
            done: 0,
            states_on_page: HashMap::new(),
            twins: HashMap::new(),
        }
    }

    pub fn begin_page(&mut self, rows: Vec<Value>) {
        self.left = rows;
        self.states_on_page.clear();
    }

    pub fn left(&self) -> &[Value] {
        &self.left
    }

    /// Up to `most` rows. They come again, the same, until [`Self::advance`] passes them.
    pub async fn peek(&mut self, most: usize) -> Result<Vec<PolledRow>, SourceError> {
        let mut rows = Vec::new();
        let texts = Vec::from_iter(self.left.iter().take(most).map(Value::to_string));
        for texts in texts.chunks(side_by_side(texts.iter().map(String::len))) {
            let map = |(row, text): (&Value, &String)| {
                self.mapper
                    .map(check_size(text.len()).map(|()| row.clone()), &[])
            };
            let mapped = try_join_all(self.left[rows.len()..].iter().zip(texts).map(map)).await?;
            for (text, mapped) in texts.iter().zip(mapped) {
                rows.push(self.polled_row(self.done + rows.len(), text, mapped));
            }
        }
        Ok(rows)
    }

    pub fn advance(&mut self, count: usize) {
        self.left.drain(..count);
        self.done += count;
    }

    fn polled_row(
        &mut self,
        number: usize,
        text: &str,
        mapped: Result<Mapped, Failure>,
    ) -> PolledRow {
        let key =
            keys::digest([&self.source, &self.run_id, &number.to_string()].map(String::as_str));
        let fallbacks = Fallbacks {
            correlation_id: Some(&self.run_id),
            time: self.started,
        };
        let unreadable = |problem| {
            let bytes = text.as_bytes();
            let envelope = self
                .mapper
                .unreadable(key.clone(), problem, bytes, fallbacks);
            PolledRow::new(&[text], "", envelope)
        };
        let mapped = match mapped {
            Ok(mapped) => mapped,
            Err(problem) => return unreadable(problem),
        };
        let mut state = json!([mapped.entity, mapped.fields]);
        // Some servers write an object's keys in a new order each time.
        state.sort_all_objects();
        let state = state.to_string();
        let state_hash = keys::number(&state);
        let mut identity = vec![
            mapped.entity.clone(),
            mapped.id.clone().unwrap_or_else(|| state.clone()),
            mapped.time.unwrap_or_default().to_string(),
        ];
        let identity_hash = keys::number(&json!(identity).to_string());
        if mapped.id.is_none() {
            // Two payments of the same amount are two rows, though nothing tells them apart.
            let twins = self.twins.entry(identity_hash).or_default();
            let earlier = twins.partition_point(|&twin| twin < number);
            twins.extend((earlier == twins.len()).then_some(number));
            identity.extend((earlier > 0).then(|| earlier.to_string()));
        } else if *self
            .states_on_page
            .entry(identity_hash)
            .or_insert(state_hash)
            != state_hash
        {
            // The two would take turns as the row's latest state, on every run.
            return unreadable(Failure::permanent(
                "the page has another row with this id and other values; set time to tell \
                 versions apart, or set id to what is unique",
            ));
        }
        let identity = Vec::from_iter(identity.iter().map(String::as_str));
        let envelope = self.mapper.envelope(key, mapped, fallbacks);
        PolledRow::new(&identity, &state, envelope)
    }
}
