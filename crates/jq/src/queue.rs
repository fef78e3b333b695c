//! Gathers one expression's runs, since a trip to a child process costs more than most of them do.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use handoff_core::failure::Failure;
use handoff_core::lock;
use serde_json::Value;
use tokio::sync::oneshot;

use crate::pool::{self, Request};

/// How many children one expression may use at once, so that one which loops on every event leaves
/// some for the others.
const MOST_CHILDREN: usize = 3;
/// Runs that share a trip wait for each other, should one be slow.
const MOST_IN_A_TRIP: usize = 64;

/// The runs of one script that wait for a child.
pub(crate) struct Queue {
    script: Vec<u8>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Request>,
    /// The tasks that take runs to a child.
    carriers: usize,
    /// One of them has yet to take its first.
    is_starting: bool,
}

impl Queue {
    /// `script` is a [`Script`](crate::compile::Script), as it is sent to a child.
    pub fn new(script: Vec<u8>) -> Arc<Self> {
        Arc::new(Self {
            script,
            state: Mutex::default(),
        })
    }

    /// A failure's text completes a sentence that begins "the expression".
    pub async fn run(self: &Arc<Self>, arguments: Vec<u8>) -> Result<Value, Failure> {
        let (reply, outcome) = oneshot::channel();
        {
            let mut state = lock(&self.state);
            state.waiting.push_back(Request { arguments, reply });
            if !state.is_starting {
                self.add_carrier(&mut state);
            }
        }
        let stopped = |_| Err(Failure::retryable("was stopped before it had a result"));
        outcome.await.unwrap_or_else(stopped)
    }

    fn add_carrier(self: &Arc<Self>, state: &mut State) {
        if state.carriers < MOST_CHILDREN {
            state.carriers += 1;
            state.is_starting = true;
            tokio::spawn(self.clone().carry());
        }
    }

    async fn carry(self: Arc<Self>) {
        lock(&self.state).is_starting = false;
        while let Some(requests) = self.take() {
            pool::evaluate(&self.script, requests).await;
        }
    }

    /// The runs for one trip. `None` ends the carrier.
    fn take(self: &Arc<Self>) -> Option<VecDeque<Request>> {
        let mut state = lock(&self.state);
        if state.waiting.is_empty() {
            state.carriers -= 1;
            return None;
        }
        let count = state.waiting.len().min(MOST_IN_A_TRIP);
        let requests = state.waiting.drain(..count).collect();
        if !state.waiting.is_empty() && !state.is_starting {
            self.add_carrier(&mut state);
        }
        Some(requests)
    }
}
