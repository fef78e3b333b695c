//! Reading a topic, through one session after another.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use handoff_core::position::Position;
use handoff_core::timing::scaled;
use handoff_journal::BatchRoom;
use tokio::time::sleep;

use super::Topic;
use super::session::Session;
use crate::error::SourceError;
use crate::exclusions;
use crate::source::{Context, Events, Reader};

/// Kafka has fetched ahead already, so a turn can take more than a source would ask its origin for.
const MESSAGES_PER_CREDIT: usize = 5;
/// A client that is not polled piles up log lines, so it is closed if a write takes this long.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct KafkaReader {
    context: Arc<Context>,
    topic: Arc<Topic>,
    room: BatchRoom,
    /// `None` at first and after an error. A new one checks the topic against the cursor.
    session: Option<Session>,
}

impl KafkaReader {
    pub async fn new(context: &Arc<Context>, topic: &Arc<Topic>) -> Result<Self, SourceError> {
        Ok(Self {
            context: context.clone(),
            topic: topic.clone(),
            room: context.journal.sources().batch_room().await?,
            session: None,
        })
    }
}

#[async_trait]
impl Reader for KafkaReader {
    async fn ready(&mut self, _: &Position, credit: u32) -> Result<(), SourceError> {
        let session = match &mut self.session {
            Some(session) => session,
            None => self
                .session
                .insert(Session::new(&self.context, &self.topic)?),
        };
        let most = credit as usize * MESSAGES_PER_CREDIT;
        if let Err(error) = session.fetcher.fill(most).await {
            self.context.metrics.reconnects.add(1);
            self.session = None;
            return Err(error.into());
        }
        Ok(())
    }

    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, SourceError> {
        // After a refusal the session stays, so that the next try sees what has come since.
        if let Some(session) = &self.session
            && exclusions::unmatched(&self.context.settings, position).is_some()
        {
            let messages = session.fetcher.messages().collect();
            self.topic
                .decoder
                .check_exclusions(messages, position)
                .await?;
        }
        let Some(mut session) = self.session.take() else {
            return Ok(None);
        };
        let is_opening = session.opening_survey().is_some();
        let (events, can_go_on) = session.read(position, self.room).await?;
        // A first survey shows that Kafka answers, but not that the topic can be read.
        let shows_health = !is_opening || !can_go_on;
        self.session = can_go_on.then_some(session);
        Ok(shows_health.then(|| Box::new(events.into_iter()) as Events))
    }

    /// The client fetches ahead by itself, so all there is to do is to give up on a long wait.
    async fn read_ahead(&mut self) {
        sleep(scaled(LONGEST_PAUSE)).await;
        self.session = None;
    }
}
