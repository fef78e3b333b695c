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

use crate::source::{Context, Events, Setback, Source};

pub fn created(fields: &Fields) -> Option<Timestamp> {
    fields.get("CreatedDate")?.as_str()?.parse().ok()
}

/// From the event's fields, or what is wrong with it. Without a schema to name it, the topic does.
pub async fn envelope(
    context: &Context,
    raw: &RawEvent,
    entity: Option<String>,
    fields: Result<Fields, String>,
) -> Result<Envelope, Setback> {
    let (name, mapper, replay_id) = (
        context.name.as_str(),
        &context.kit.mapper,
        BASE64_STANDARD.encode(&raw.replay_id),
    );
    let key = match raw.id.as_str() {
        "" => keys::digest([name, &replay_id, &BASE64_STANDARD.encode(&raw.payload)]),
        id => keys::digest([name, id]),
    };
    let (id, time) = (
        Some(raw.id.as_str()),
        fields
            .as_ref()
            .ok()
            .and_then(created)
            .unwrap_or_else(Timestamp::now),
    );
    let envelope = match mapper
        .map(fields.map(Into::into).map_err(Failure::permanent), &[])
        .await?
    {
        Ok(mapped) => mapper.envelope(key, mapped, id, time),
        Err(problem) => mapper.unreadable(key, problem, &raw.payload, id, time),
    };
    let of_topic = || {
        context
            .source
            .topic()
            .and_then(Topic::event)
            .unwrap_or_default()
            .to_owned()
    };
    Ok(Envelope {
        entity: entity.unwrap_or_else(of_topic),
        replay_id: Some(replay_id),
        ..envelope
    })
}

/// Stands in for the reconciler: where that would make up for lost events, this can only say so.
pub struct Losses(pub Arc<Context>);

#[async_trait]
impl Source for Losses {
    fn label(&self) -> &'static str {
        ", losses"
    }

    async fn ready(&mut self, position: &Position, _: u32) -> Result<(), Setback> {
        if position.reconciles.pending.is_empty() {
            // Another turn changes the position, and this is then asked again.
            std::future::pending::<()>().await;
        }
        Ok(())
    }

    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, Setback> {
        let since = position
            .reconciles
            .pending
            .drain(..)
            .filter_map(|run| run.deleted_since)
            .min();
        self.0.lost_position(&format!(
            "events published after {} may be missing, and platform events cannot be reconciled; publish them again",
            time::format(since.unwrap_or(position.since).max(position.since))
        ));
        Ok(None)
    }
}
