//! What is particular to platform events: they name no record, so nothing can be read again.

use std::sync::Arc;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use handoff_core::config::Topic;
use handoff_core::failure::Failure;
use handoff_core::position::Position;
use handoff_core::{Envelope, Fields, keys, time};
use handoff_salesforce::RawEvent;
use jiff::Timestamp;
use serde_json::Value;

use crate::error::SourceError;
use crate::messages::{Fallbacks, Mapper};
use crate::source::{Context, Events, Reader};

/// When the event was published, according to its publisher.
pub fn created(fields: &Fields) -> Option<Timestamp> {
    fields.get("CreatedDate")?.as_str()?.parse().ok()
}

/// Makes the envelope from the event's fields, or from why it has none. `entity` is the name in the
/// event's schema; without one, the topic's name is used.
pub async fn envelope(
    context: &Context,
    mapper: &Mapper,
    raw: &RawEvent,
    entity: Option<String>,
    fields: Result<Fields, Failure>,
) -> Result<Envelope, SourceError> {
    let name = context.name.as_str();
    let replay_id = BASE64_STANDARD.encode(&raw.replay_id);
    let key = match raw.id.as_str() {
        "" => keys::digest([name, &replay_id, &BASE64_STANDARD.encode(&raw.payload)]),
        id => keys::digest([name, id]),
    };
    let published = fields.as_ref().ok().and_then(created);
    let fallbacks = Fallbacks {
        correlation_id: Some(&raw.id),
        time: published.unwrap_or_else(Timestamp::now),
    };
    let mut envelope = match mapper.map(fields.map(Value::Object), &[]).await? {
        Ok(mapped) => mapper.envelope(key, mapped, fallbacks),
        Err(problem) => mapper.unreadable(key, problem, &raw.payload, fallbacks),
    };
    let in_topic = context.settings.topic().and_then(Topic::event);
    envelope.entity = entity.unwrap_or_else(|| in_topic.unwrap_or_default().to_owned());
    envelope.replay_id = Some(replay_id);
    Ok(envelope)
}

/// Stands in for the reconciler. Where that would make up for lost events, this can only say that
/// they are lost.
pub struct LossReporter {
    context: Arc<Context>,
}

impl LossReporter {
    pub fn new(context: &Arc<Context>) -> Self {
        Self {
            context: context.clone(),
        }
    }
}

#[async_trait]
impl Reader for LossReporter {
    fn part(&self) -> Option<&'static str> {
        Some("losses")
    }

    async fn ready(&mut self, position: &Position, _credit: u32) -> Result<(), SourceError> {
        if position.reconciles.pending.is_empty() {
            // Only another reader's turn can add a run, and this is then asked again.
            std::future::pending::<()>().await;
        }
        Ok(())
    }

    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, SourceError> {
        let runs = std::mem::take(&mut position.reconciles.pending);
        let earliest = runs.iter().filter_map(|run| run.deleted_since).min();
        let since = earliest.unwrap_or(position.since).max(position.since);
        let range = format!(
            "some or all events that were published between {} and {}",
            time::format(since),
            time::format(Timestamp::now())
        );
        let cause = "the source lost its place, and platform events cannot be reconciled";
        self.context
            .report_loss(&self.context.loss(range, cause))
            .await?;
        Ok(None)
    }
}
