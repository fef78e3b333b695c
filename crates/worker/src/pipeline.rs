//! One attempt at one event: every stage, in order, until one fails.

use std::sync::Arc;

use handoff_core::config::Record;
use handoff_core::failure::{Failure, Stage};
use handoff_core::hospital::{Edit, Progress, Setback};
use handoff_core::{ChangeType, Envelope, Fields, Incomplete};
use handoff_journal::Error;
use handoff_salesforce::FieldSet;
use serde_json::{Value, json};
use tracing::Instrument;

use crate::batch::while_held;
use crate::lane::Lane;
use crate::stages::Scope;
use crate::stages::remember::Recall;
use crate::targets::Delivery;

pub(crate) struct Attempt<'a> {
    pub envelope: Arc<Envelope>,
    pub sequence: u64,
    pub edit: Option<&'a Edit>,
    /// Where an earlier attempt got to.
    pub progress: Option<Progress>,
    pub is_retry: bool,
    pub traceparent: Option<String>,
}

pub(crate) enum Outcome {
    Delivered,
    /// The route's filter does not want it.
    Dropped,
    Setback(Setback),
}

fn at(stage: Stage) -> impl Fn(Failure) -> Setback {
    move |failure| Setback::Failed {
        stage,
        failure,
        progress: None,
    }
}

/// Whatever fails once the target has answered, the next attempt must not ask it again.
fn after(answer: &Value) -> impl Fn(Setback) -> Setback {
    |setback| match setback {
        Setback::Failed {
            stage,
            failure,
            progress: None,
        } => Setback::Failed {
            stage,
            failure,
            progress: Some(Progress::Answered(answer.clone())),
        },
        further => further,
    }
}

impl Lane {
    pub async fn attempt(&self, mut attempt: Attempt<'_>) -> Outcome {
        let trace = self.route.metrics.begin(&mut attempt);
        let (route, correlation_id) = (
            self.route.name.as_str(),
            attempt.envelope.correlation_id.as_str(),
        );
        let span = tracing::debug_span!("deliver", route, correlationId = correlation_id);
        let stages = async {
            match attempt.progress {
                None => self.begin(attempt).await,
                Some(progress) => self.resume(attempt.envelope, attempt.edit, progress).await,
            }
        };
        let outcome = stages
            .instrument(span)
            .await
            .unwrap_or_else(Outcome::Setback);
        self.route.metrics.end(trace, &outcome);
        outcome
    }

    async fn begin(&self, attempt: Attempt<'_>) -> Result<Outcome, Setback> {
        let Attempt {
            mut envelope,
            sequence,
            edit,
            traceparent,
            ..
        } = attempt;
        let route = &self.route;
        self.complete(&mut envelope, edit).await?;
        let mut recall = self.recall(&envelope).await.map_err(at(Stage::Lookup))?;
        let mut scope = Scope {
            remembered: recall.values(),
            ..Scope::default()
        };
        if !route.settings.takes(&envelope.entity)
            || !route
                .mapping
                .wants(&envelope, &scope)
                .await
                .map_err(at(Stage::Filter))?
        {
            return Ok(Outcome::Dropped);
        }
        if let Some(remember) = &route.remember {
            scope.parent = remember
                .parent(self, &envelope, &mut recall)
                .await
                .map_err(at(Stage::Parent))?;
        }
        let keys = route
            .mapping
            .lookup_keys(&envelope, &scope)
            .await
            .map_err(at(Stage::Lookup))?;
        scope.lookups = route
            .lookups
            .answer(keys)
            .await
            .map_err(at(Stage::Lookup))?;
        let body = route
            .mapping
            .body(&envelope, &scope)
            .await
            .map_err(at(Stage::Transform))?;
        let (journal, lease) = (self.journal.clone(), self.lease.clone());
        let delivery = Arc::new(Delivery {
            envelope,
            body,
            scope,
            sequence,
            shard: self.shard,
            journal,
            lease,
            traceparent,
        });
        while_held(&self.lease).await;
        let answer = route
            .metrics
            .time(route.target.deliver(&delivery))
            .await
            .map_err(at(Stage::Target))?;
        self.await_task(&answer).await?;
        self.settle(&delivery.envelope, &answer, recall)
            .await
            .map_err(after(&answer))
    }

    async fn resume(
        &self,
        mut envelope: Arc<Envelope>,
        edit: Option<&Edit>,
        progress: Progress,
    ) -> Result<Outcome, Setback> {
        let answer = match (progress, self.route.target.tasks()) {
            (Progress::Answered(answer), _) => answer,
            (Progress::Unread(answer), _) => self.await_task(&answer).await.map(|()| answer)?,
            (Progress::Unwritten(fields), _) => {
                return self.write_back_success(&envelope, fields, None).await;
            }
            (Progress::Task(task), Some(tasks)) => tasks.poll(task, &envelope, &self.lease).await?,
            (progress @ Progress::Task(_), None) => {
                let failure = Failure::permanent(
                    "the target has a task for this event, but the route no longer has task settings",
                );
                return Err(Setback::Failed {
                    stage: Stage::Task,
                    failure,
                    progress: Some(progress),
                });
            }
        };
        if !self.route.settings.reads_answers() {
            return Ok(Outcome::Delivered);
        }
        let settled = async {
            self.complete(&mut envelope, edit).await?;
            let mut recall = self.recall(&envelope).await.map_err(at(Stage::Remember))?;
            if let Some(remember) = &self.route.remember {
                remember.note_parent(&envelope, &mut recall);
            }
            self.settle(&envelope, &answer, recall).await
        };
        settled.await.map_err(after(&answer))
    }

    /// Makes the envelope what a target may see.
    async fn complete(
        &self,
        envelope: &mut Arc<Envelope>,
        edit: Option<&Edit>,
    ) -> Result<(), Setback> {
        let source = self.route.config.sources.get(envelope.source.as_str());
        let excluding = source.filter(|source| !source.exclude.is_empty());
        let is_whole = envelope.blob.is_none() && envelope.incomplete.is_none();
        if is_whole
            && self.route.settings.record != Record::Current
            && edit.is_none()
            && excluding.is_none()
        {
            return Ok(());
        }
        let envelope = Arc::make_mut(envelope);
        self.journal
            .events()
            .restore_blob(envelope)
            .await
            .map_err(stored)
            .map_err(at(Stage::Refetch))?;
        if self.route.settings.record == Record::Current {
            envelope.shed_fields(Incomplete::Ids);
        }
        if let Some(why) = envelope
            .incomplete
            .filter(|why| *why != Incomplete::Undecodable)
        {
            self.route
                .refetcher
                .complete(envelope, why, &self.lease)
                .await
                .map_err(at(Stage::Refetch))?;
        }
        if let Some(edit) = edit {
            edit.apply(envelope);
        }
        if envelope.incomplete.is_some() {
            let problem = envelope
                .problem
                .as_deref()
                .unwrap_or("it cannot be decoded");
            return Err(at(Stage::Decode)(Failure::permanent(format!(
                "unreadable event: {problem}"
            ))));
        }
        // The journal may be older than the exclusion.
        if let Some(source) = excluding {
            let excluded = FieldSet::excluded_by(source);
            envelope.fields.retain(|name, _| !excluded.contains(name));
            envelope.changed.retain(|name| !excluded.contains(name));
        }
        Ok(())
    }

    async fn recall(&self, envelope: &Envelope) -> Result<Recall, Failure> {
        let mut recall = Recall::load(
            self,
            envelope
                .record_id
                .as_deref()
                .filter(|_| self.route.settings.reads_answers()),
        )
        .await?;
        if let Some(remember) = &self.route.remember {
            remember.seed(self, envelope, &mut recall).await?;
        }
        Ok(recall)
    }

    /// Passes if the answer is final. If it names a task, the event must wait for that.
    async fn await_task(&self, answer: &Value) -> Result<(), Setback> {
        let Some(tasks) = self.route.target.tasks() else {
            return Ok(());
        };
        match tasks.named_in(answer).await {
            Ok(None) => Ok(()),
            Ok(Some(task)) => Err(Setback::Pending(task)),
            Err(failure) => Err(Setback::Failed {
                stage: Stage::Task,
                failure,
                progress: Some(Progress::Unread(answer.clone())),
            }),
        }
    }

    /// Remembers first: once that is stored, a crash can no longer make the target create the record twice.
    async fn settle(
        &self,
        envelope: &Envelope,
        answer: &Value,
        mut recall: Recall,
    ) -> Result<Outcome, Setback> {
        if !self.route.settings.reads_answers() {
            return Ok(Outcome::Delivered);
        }
        let event = json!(envelope);
        if let Some(remember) = self
            .route
            .remember
            .as_ref()
            .filter(|_| envelope.record_id.is_some())
        {
            let is_delete = envelope.change_type == ChangeType::Delete;
            remember
                .learn(answer, &event, is_delete, &mut recall)
                .await
                .map_err(at(Stage::Remember))?;
            recall.save(self).await.map_err(at(Stage::Remember))?;
        }
        let Some(writeback) = &self.route.writeback else {
            return Ok(Outcome::Delivered);
        };
        let fields = writeback
            .of_success(envelope, answer, &event, &mut recall)
            .await
            .map_err(at(Stage::Writeback))?;
        self.write_back_success(envelope, fields, Some(recall))
            .await
    }

    /// Without a recall it goes on from an earlier attempt. Where the answer may be kept, that is better, since a
    /// retry then works out the values with today's configuration.
    async fn write_back_success(
        &self,
        envelope: &Envelope,
        fields: Fields,
        recall: Option<Recall>,
    ) -> Result<Outcome, Setback> {
        let Some(writeback) = &self.route.writeback else {
            return Ok(Outcome::Delivered);
        };
        let keeps_answer = recall.is_some() && self.route.keeps_answers(&envelope.source);
        let progress = (!keeps_answer).then(|| Progress::Unwritten(fields.clone()));
        let written = async {
            let mut recall = match recall {
                Some(recall) => recall,
                None => Recall::load(self, envelope.record_id.as_deref()).await?,
            };
            writeback.write(self, envelope, fields, &mut recall).await
        };
        written.await.map_err(|failure| Setback::Failed {
            stage: Stage::Writeback,
            failure,
            progress,
        })?;
        Ok(Outcome::Delivered)
    }

    /// Writes a failure to the event's record, if the route asks for that.
    pub async fn write_back_failure(
        &self,
        envelope: &Envelope,
        failure: &Value,
    ) -> Result<(), Failure> {
        let Some(writeback) = &self.route.writeback else {
            return Ok(());
        };
        let mut recall = Recall::load(self, envelope.record_id.as_deref()).await?;
        writeback
            .failed(self, envelope, failure, &json!(envelope), &mut recall)
            .await
    }
}

/// What trouble with our own stores means for the event.
pub(crate) fn stored(error: Error) -> Failure {
    match error {
        Error::Missing(_) | Error::Unreadable { .. } | Error::Unsuitable(_) => {
            Failure::permanent(error.to_string())
        }
        error => Failure::outage(error.to_string()),
    }
}
