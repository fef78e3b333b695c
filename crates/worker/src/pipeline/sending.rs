//! The stages from a wanted, complete event to the target's reply.

use std::sync::Arc;

use handoff_core::failure::{Class, Effect, Failure, Stage};
use handoff_core::hospital::Setback;
use handoff_core::{ChangeType, Envelope, Incomplete};

use super::{Pipeline, at};
use crate::attempt::Attempt;
use crate::scope::Scope;
use crate::stages::echoes::Admission;
use crate::stages::lost::{self, LostRecords};
use crate::stages::memory::RecordMemory;
use crate::stages::parent;
use crate::stages::record_reads::Need;
use crate::targets::{Answer, Delivery, Rejection};

type Reply = Result<Answer, Rejection>;

impl Pipeline {
    /// Sends the event, and creates its record again if the target has lost that. `None` if the
    /// record turns out to be gone from both sides, or the event to be an echo.
    pub(super) async fn deliver(
        &self,
        attempt: &mut Attempt<'_>,
        memory: &mut RecordMemory<'_>,
    ) -> Result<Option<Reply>, Setback> {
        match &self.remember {
            Some(remember) => Box::pin(self.deliver_linked(&remember.lost, attempt, memory)).await,
            None => self.map_and_send(attempt, memory).await,
        }
    }

    async fn deliver_linked(
        &self,
        lost: &LostRecords,
        attempt: &mut Attempt<'_>,
        memory: &mut RecordMemory<'_>,
    ) -> Result<Option<Reply>, Setback> {
        let has_failed_before = attempt.is_retry || attempt.calls.refusals > 0;
        let may_create = lost.may_create(attempt.withdrawn.is_none()) && has_failed_before;
        let is_delete = attempt.envelope.change_type == ChangeType::Delete;
        let reply = match self.map_and_send(attempt, memory).await? {
            Some(Err(Rejection::Failed(failure)))
                if !is_delete && lost.is_loss(&failure, &memory.current) =>
            {
                if may_create {
                    Box::pin(self.create_again(lost, attempt, memory)).await?
                } else {
                    Some(Err(lost::unconfirmed(failure).into()))
                }
            }
            reply => reply,
        };
        if matches!(reply, Some(Ok(_))) {
            lost.target_works();
        }
        Ok(reply)
    }

    /// Sends the whole record as if nothing were remembered, and forgets only if the target takes it.
    async fn create_again(
        &self,
        lost: &LostRecords,
        attempt: &mut Attempt<'_>,
        memory: &mut RecordMemory<'_>,
    ) -> Result<Option<Reply>, Setback> {
        if self.records.can_read(&attempt.envelope) {
            let envelope = Arc::make_mut(&mut attempt.envelope);
            let completed = self.records.refetcher.complete(
                envelope,
                Incomplete::Ids,
                attempt.need,
                memory.shard,
            );
            completed.await.map_err(at(Stage::Refetch))?;
            if envelope.change_type == ChangeType::Delete {
                return Ok(None);
            }
            envelope.change_type = ChangeType::Create;
            envelope.changed.clear();
            if let Some(edit) = attempt.edit {
                edit.apply(envelope);
            }
        }
        memory.current.forget();
        let Some(reply) = self.map_and_send(attempt, memory).await? else {
            return Ok(None);
        };
        let reply = match reply {
            Err(Rejection::Failed(failure))
                if failure.class == Class::Permanent && failure.is_ambiguous =>
            {
                lost.create_was_refused();
                return Ok(Some(Err(lost::unconfirmed(failure).into())));
            }
            refused @ Err(Rejection::Failed(_) | Rejection::NotSent) => return Ok(Some(refused)),
            taken => taken,
        };
        let event = &attempt.envelope;
        tracing::info!(
            route = self.route,
            record = event.record_id,
            correlationId = event.correlation_id,
            "the target had lost this record, so it is created again"
        );
        // If this fails, the next attempt makes the same create under the same key.
        memory.save().await.map_err(at(Stage::Remember))?;
        Ok(Some(reply))
    }

    async fn map_and_send(
        &self,
        attempt: &Attempt<'_>,
        memory: &mut RecordMemory<'_>,
    ) -> Result<Option<Reply>, Setback> {
        let envelope = &attempt.envelope;
        let mut scope = Scope {
            remembered: memory.values(),
            ..Scope::default()
        };
        scope.parent = self
            .parent(envelope, attempt.sequence, memory)
            .await
            .map_err(at(Stage::Parent))?;
        let keys = self
            .mapping
            .lookup_keys(envelope, &scope)
            .await
            .map_err(at(Stage::Lookup))?;
        let answered = self.lookups.answer(keys, &self.search_rules).await;
        let (answers, searches) = answered.map_err(at(Stage::Lookup))?;
        scope.lookups = answers;
        let body = self
            .mapping
            .body(envelope, &scope)
            .await
            .map_err(at(Stage::Transform))?;
        let mut echo = None;
        if self.echoes.watches(envelope) {
            let admission = Box::pin(self.echoes.admit(attempt, body.as_ref(), memory)).await;
            match admission.map_err(at(Stage::Filter))? {
                Admission::Send(sent) => echo = sent,
                Admission::Drop => return Ok(None),
            }
        }
        let delivery = Arc::new(Delivery {
            envelope: envelope.clone(),
            body,
            scope,
            sequence: attempt.sequence,
            shard: memory.shard.clone(),
            traceparent: attempt.traceparent.clone(),
            calls: attempt.calls,
            holder: attempt.holder.clone(),
            is_retry: attempt.is_retry,
            link: memory.current.link,
            is_update: Default::default(),
            is_singled_out: attempt.is_singled_out,
            withdrawn: attempt.withdrawn.clone(),
        });
        let mut reply = self.metrics.time(self.send(&delivery, attempt.need)).await;
        match &mut reply {
            Ok(_) if delivery.is_update.get() == Some(&true) => searches.keep_found(),
            Err(Rejection::Failed(failure))
                if failure.call.began.is_some() || failure.call.effect != Effect::None =>
            {
                failure.request = self.target.show_request(&delivery).await.map(Box::new);
            }
            _ => {}
        }
        if echo.is_some() && reply.is_ok() {
            memory.current.last_echo = echo;
            // Without it, the next echo is delivered, which is better than to send this one again.
            let _ = memory.save().await;
        }
        Ok(Some(reply))
    }

    async fn parent(
        &self,
        event: &Envelope,
        sequence: u64,
        memory: &mut RecordMemory<'_>,
    ) -> Result<serde_json::Value, Failure> {
        match self.remember.as_ref().map(|remember| &remember.parent) {
            Some(Some(parent)) => {
                Box::pin(parent.values(&self.records, event, sequence, memory)).await
            }
            Some(None) => Box::pin(parent::by_sequence_key(memory.shard, &self.route, event)).await,
            None => Ok(serde_json::Value::Null),
        }
    }

    /// Sends the event. If the target needs the whole record instead, reads that and sends it.
    async fn send(&self, delivery: &Arc<Delivery>, need: Need) -> Reply {
        let answer = self.target.deliver(delivery).await?;
        if !matches!(answer, Answer::NeedsRecord) {
            return Ok(answer);
        }
        Box::pin(self.send_whole(delivery, need)).await
    }

    async fn send_whole(&self, delivery: &Delivery, need: Need) -> Reply {
        let mut whole = delivery.clone();
        let envelope = Arc::make_mut(&mut whole.envelope);
        self.records
            .refetcher
            .complete(envelope, Incomplete::Gap, need, &delivery.shard)
            .await?;
        self.target.deliver(&Arc::new(whole)).await
    }
}
