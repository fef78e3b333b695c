//! The Pub/Sub subscription of one topic.

mod accepted;
mod decode;
mod intake;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use handoff_core::position::{Position, SubscriptionState};
use handoff_salesforce::{Error, ErrorKind, Start, Subscription};
use tokio::time::{Instant, timeout_at};

use super::context::OrgContext;
use super::exclusions;
use super::sequence_keys::SequenceKeys;
use crate::error::SourceError;
use crate::messages::Mapper;
use crate::source::{Events, Reader, no_events};
use intake::{Intake, Received};

/// Keepalives that come faster than this are not each worth a write.
const STORE_KEEPALIVE_EVERY: Duration = Duration::from_secs(5);
/// A quiet topic may not answer for minutes, but a refusal comes sooner than this.
const ACCEPTED_AFTER: Duration = Duration::from_secs(10);
/// A batch costs the server a sync whatever its size, so a turn takes up to this many credits' worth.
const CREDITS_IN_A_TURN: usize = 5;
const MOST_BYTES_IN_A_TURN: usize = 4 << 20;

/// Keeps a subscription open, and holds what it brings until that is journaled.
pub struct TopicReader {
    context: Arc<OrgContext>,
    intake: Intake,
    /// Tells the reconcile schedule whether the subscription has reached the newest events.
    caught_up: Arc<AtomicBool>,
    /// True for one subscription at most: a second from the tip would skip what came between.
    from_tip: bool,
    subscription: Option<Subscription>,
    state: SubscriptionState,
    credit: u32,
    /// What has come and is not yet journaled. It outlives a failed turn, since Salesforce counts
    /// every delivery against the org's allocation.
    received: VecDeque<Received>,
    /// What ended the subscription. It is reported once `received` is journaled.
    ended_by: Option<Error>,
    replay_id_refused: bool,
    /// When a new subscription that has said nothing is taken to be working.
    accepted_at: Option<Instant>,
    keepalive_stored_at: Option<Instant>,
}

impl TopicReader {
    pub fn new(
        context: &Arc<OrgContext>,
        mapper: &Arc<Mapper>,
        keys: &SequenceKeys,
        from_tip: bool,
        caught_up: &Arc<AtomicBool>,
    ) -> Self {
        Self {
            context: context.clone(),
            intake: Intake::new(context, mapper, keys),
            caught_up: caught_up.clone(),
            from_tip,
            subscription: None,
            state: SubscriptionState::InStep,
            credit: 1,
            received: VecDeque::new(),
            ended_by: None,
            replay_id_refused: false,
            accepted_at: None,
            keepalive_stored_at: None,
        }
    }

    async fn subscribe(&mut self, position: &Position) -> Result<(), SourceError> {
        let start = if self.from_tip {
            self.from_tip = false;
            self.state = SubscriptionState::FromTip;
            Start::Latest
        } else {
            self.state = position.replay.resumed();
            resume_point(position)
        };
        let org = &self.context.org;
        self.subscription = Some(org.subscribe(&position.topic, start, self.credit).await?);
        self.accepted_at = Some(Instant::now() + ACCEPTED_AFTER);
        self.keepalive_stored_at = None;
        Ok(())
    }

    /// Waits for one response, or for the end of the subscription.
    async fn receive(&mut self) {
        let Some(subscription) = &mut self.subscription else {
            return;
        };
        match subscription.next(self.credit).await {
            Ok(fetched) if fetched.events.is_empty() => {
                let replay_id = BASE64_STANDARD.encode(fetched.latest_replay_id);
                self.received.push_back(Received::Keepalive(replay_id));
            }
            Ok(fetched) => {
                let events = fetched.events.into_iter().map(Received::Event);
                self.received.extend(events);
            }
            Err(error) => {
                self.subscription = None;
                self.ended_by = Some(error);
            }
        }
    }

    fn can_receive_more(&self) -> bool {
        let bytes: usize = self.received.iter().map(Received::bytes).sum();
        self.subscription.is_some()
            && self.received.len() < self.credit as usize * CREDITS_IN_A_TURN
            && bytes < MOST_BYTES_IN_A_TURN
    }

    fn set_caught_up(&self, is_caught_up: bool) {
        self.caught_up.store(is_caught_up, Ordering::Relaxed);
    }

    /// Moves the position past what was received, and gives the events to journal.
    async fn take_received(&mut self, position: &mut Position) -> Result<Events, SourceError> {
        let schema_ids = self.received.iter().filter_map(Received::schema_id);
        exclusions::check_events(&self.context, position, schema_ids).await?;
        // The first event goes alone, so that none is stored before the position has a replay id.
        let count = if position.replay.is_anchored() {
            self.received.len()
        } else {
            1
        };
        let received = &self.received.make_contiguous()[..count];
        let batch = self.intake.batch(received, position, self.state).await;
        let batch = batch.inspect_err(|_| self.set_caught_up(false))?;
        self.received.drain(..count);
        self.state = batch.state;
        self.set_caught_up(batch.is_caught_up);
        Ok(batch.events)
    }
}

#[async_trait]
impl Reader for TopicReader {
    async fn ready(&mut self, _: &Position, credit: u32) -> Result<(), SourceError> {
        self.credit = credit;
        if self.received.is_empty() {
            match self.accepted_at {
                Some(deadline) => drop(timeout_at(deadline, self.receive()).await),
                None => self.receive().await,
            }
        }
        // Also takes what has already arrived, without waiting for more.
        while self.can_receive_more() && self.receive().now_or_never().is_some() {}
        if self.received.is_empty()
            && let Some(error) = self.ended_by.take()
        {
            self.context.metrics.reconnects.add(1);
            self.replay_id_refused = error.kind() == ErrorKind::ReplayRefused;
            self.set_caught_up(false);
            return Err(error.into());
        }
        Ok(())
    }

    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, SourceError> {
        if self.replay_id_refused {
            self.replay_id_refused = false;
            let cause = "Salesforce refuses the replay id; resuming from its oldest event";
            self.context.report_lost_position(cause);
            position.lose_replay_id(&self.context.settings);
            return Ok(None);
        }
        if self.received.is_empty() && self.subscription.is_none() {
            self.subscribe(position).await?;
            return Ok(None);
        }
        self.accepted_at = None;
        if self.received.is_empty() {
            return Ok(Some(no_events()));
        }
        if self.received.iter().all(Received::is_keepalive) {
            let stored_ago = self.keepalive_stored_at.map(|at| at.elapsed());
            if stored_ago.is_some_and(|ago| ago < STORE_KEEPALIVE_EVERY) {
                self.set_caught_up(true);
                self.received.clear();
                return Ok(Some(no_events()));
            }
            self.keepalive_stored_at = Some(Instant::now());
        }
        self.take_received(position).await.map(Some)
    }

    async fn read_ahead(&mut self) {
        while self.can_receive_more() {
            self.receive().await;
        }
    }
}

/// After the last replay id whose events are all journaled, or else at the oldest event.
fn resume_point(position: &Position) -> Start {
    let complete = position.replay.complete.as_ref();
    match complete.and_then(|id| BASE64_STANDARD.decode(id).ok()) {
        Some(id) => Start::After(id.into()),
        None => Start::Earliest,
    }
}
