//! The stages that follow the target's answer. A retry goes on here, and does not send the event again.

use handoff_core::failure::{Failure, Stage};
use handoff_core::hospital::{Progress, Setback};
use handoff_core::{ChangeType, Envelope, Fields};
use serde_json::{Value, json};

use super::{Pipeline, at};
use crate::attempt::{Attempt, Outcome};
use crate::shard::OwnedShard;
use crate::stages::memory::RecordMemory;
use crate::stages::writeback::Writeback;
use crate::targets::{Answer, Rejection, Unfinished};

impl Pipeline {
    /// Goes on with an event that the target has already been sent.
    pub(super) async fn resume(
        &self,
        shard: &OwnedShard,
        attempt: &Attempt<'_>,
        progress: Progress,
    ) -> Result<Outcome, Setback> {
        let mut envelope = attempt.envelope.clone();
        let ask_target =
            async |unfinished| accepted(self.target.resume(unfinished, &envelope).await);
        let answer = match progress {
            Progress::Answered(answer) => answer,
            Progress::Unread(answer) => ask_target(Unfinished::Unread(answer)).await?,
            Progress::Task(task) => ask_target(Unfinished::Task(task)).await?,
            Progress::Unwritten(fields) => {
                return self.resume_writeback(shard, &envelope, fields).await;
            }
        };
        if !self.settings.reads_answers() {
            return Ok(Outcome::Delivered);
        }
        let finish = async {
            self.complete(shard, &mut envelope, attempt.need, attempt.edit)
                .await?;
            let mut memory = self
                .recall(shard, &envelope)
                .await
                .map_err(at(Stage::Remember))?;
            let completed = self.completion.apply(
                &self.records,
                &mut envelope,
                attempt.need,
                attempt.edit,
                &mut memory,
            );
            completed.await.map_err(at(Stage::Remember))?;
            if let Some(parent) = self
                .remember
                .as_ref()
                .and_then(|remember| remember.parent.as_ref())
            {
                parent.note(&envelope, &mut memory);
            }
            self.use_answer(&envelope, &answer, memory).await
        };
        finish.await.map_err(keeping(&answer))
    }

    /// Runs `remember`, and then writeback. Once the remembered values are stored, a crash can no
    /// longer make the target create the record twice.
    pub(super) async fn use_answer(
        &self,
        envelope: &Envelope,
        answer: &Value,
        mut memory: RecordMemory<'_>,
    ) -> Result<Outcome, Setback> {
        let event = json!(envelope);
        if let Some(remember) = self
            .remember
            .as_ref()
            .filter(|_| envelope.record_id.is_some())
        {
            let is_delete = envelope.change_type == ChangeType::Delete;
            remember
                .learn(answer, &event, is_delete, &mut memory)
                .await
                .map_err(at(Stage::Remember))?;
        }
        memory.follow_deletion(envelope, self.keep_deleted());
        memory.save().await.map_err(at(Stage::Remember))?;
        if let Some(writeback) = &self.writeback {
            let fields = writeback
                .success_fields(envelope, answer, &event, &mut memory)
                .await;
            let fields = fields.map_err(at(Stage::Writeback))?;
            // Keeping the answer is better than keeping these values: a retry can then work them
            // out again, with a corrected configuration.
            let progress = (!self.keeps_answers(&envelope.source))
                .then(|| Progress::Unwritten(fields.clone()));
            let written = writeback.write(envelope, fields, &mut memory).await;
            written.map_err(|failure| Setback::Failed {
                stage: Stage::Writeback,
                failure,
                progress,
            })?;
        }
        Ok(Outcome::Delivered)
    }

    async fn resume_writeback(
        &self,
        shard: &OwnedShard,
        envelope: &Envelope,
        fields: Fields,
    ) -> Result<Outcome, Setback> {
        let Some(writeback) = &self.writeback else {
            return Ok(Outcome::Delivered);
        };
        let write = async {
            let mut memory =
                RecordMemory::load(shard, &self.route, envelope.record_id.as_deref()).await?;
            writeback.write(envelope, fields.clone(), &mut memory).await
        };
        match write.await {
            Ok(()) => Ok(Outcome::Delivered),
            Err(failure) => Err(Setback::Failed {
                stage: Stage::Writeback,
                failure,
                progress: Some(Progress::Unwritten(fields)),
            }),
        }
    }

    pub fn writes_back_failures(&self) -> bool {
        self.writeback
            .as_ref()
            .is_some_and(Writeback::reports_failures)
    }

    /// Runs `writeback.on_failure` over `failure`, for the event's record.
    pub async fn write_back_failure(
        &self,
        shard: &OwnedShard,
        envelope: &Envelope,
        failure: &Value,
    ) -> Result<(), Failure> {
        let Some(writeback) = &self.writeback else {
            return Ok(());
        };
        let mut memory =
            RecordMemory::load(shard, &self.route, envelope.record_id.as_deref()).await?;
        let fields = writeback
            .failure_fields(failure, &json!(envelope), &memory)
            .await?;
        writeback.write(envelope, fields, &mut memory).await
    }
}

/// The answer of a target that has accepted the event. Anything else stops the attempt.
pub(super) fn accepted(result: Result<Answer, Rejection>) -> Result<Value, Setback> {
    match result {
        Ok(Answer::Accepted(answer)) => Ok(answer),
        Ok(Answer::Pending(task)) => Err(Setback::Pending(task)),
        Ok(Answer::NeedsRecord) => Err(at(Stage::Target)(Failure::permanent(
            "the target asks for the whole record, which it was sent",
        ))),
        Err(Rejection::NotSent) => Err(at(Stage::Target)(Failure::outage("the breaker is open"))),
        Err(Rejection::Failed(failure)) => Err(at(Stage::Target)(failure)),
        Err(Rejection::Task {
            failure,
            unfinished,
        }) => {
            let progress = unfinished.map(|unfinished| match unfinished {
                Unfinished::Task(task) => Progress::Task(task),
                Unfinished::Unread(answer) => Progress::Unread(answer),
            });
            Err(Setback::Failed {
                stage: Stage::Task,
                failure,
                progress,
            })
        }
    }
}

/// Keeps the target's answer with any later failure, so that a retry does not send the event again.
pub(super) fn keeping(answer: &Value) -> impl Fn(Setback) -> Setback {
    |mut setback| {
        if let Setback::Failed { progress, .. } = &mut setback {
            progress.get_or_insert_with(|| Progress::Answered(answer.clone()));
        }
        setback
    }
}
