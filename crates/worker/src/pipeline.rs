//! One attempt at one event: each stage in turn, until one fails.
//!
//! refetch → `when` → parent → lookups → `transform` → target → `remember` → writeback

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use handoff_core::config::{self, Config, ConfigError, HospitalPayload, Payload, Record};
use handoff_core::failure::{Failure, Stage};
use handoff_core::hospital::{Edit, Progress, Setback};
use handoff_core::{ChangeType, Envelope, Fields, Incomplete};
use handoff_journal::RunningCall;
use handoff_salesforce::FieldSet;
use serde_json::{Value, json};
use tracing::Instrument;

use crate::attempt::{Attempt, Outcome};
use crate::batch::panic_failure;
use crate::metrics::RouteMetrics;
use crate::scope::Scope;
use crate::shard::OwnedShard;
use crate::stages::lookup::Lookups;
use crate::stages::mapping::Mapping;
use crate::stages::memory::RecordMemory;
use crate::stages::refetch::Refetcher;
use crate::stages::remember::Remember;
use crate::stages::store_failure;
use crate::stages::writeback::Writeback;
use crate::targets::{self, Answer, Context, Delivery, Driver, Rejection, Unfinished};

/// A route's stages and its target. All of the route's lanes share one.
pub(crate) struct Pipeline {
    route: String,
    config: Arc<Config>,
    settings: config::Route,
    metrics: RouteMetrics,
    refetcher: Arc<Refetcher>,
    mapping: Mapping,
    lookups: Arc<Lookups>,
    target: Box<dyn Driver>,
    remember: Option<Remember>,
    writeback: Option<Writeback>,
}

impl Pipeline {
    pub fn new(context: &Context<'_>, lookups: &Arc<Lookups>) -> Result<Self, ConfigError> {
        let Context {
            config,
            name,
            route,
            org,
        } = *context;
        let refetcher = Arc::new(Refetcher::new(config, org));
        let remember = |settings| Remember::compile(settings, name, config, &refetcher);
        let writeback = |settings| Writeback::new(config, settings, org);
        Ok(Self {
            route: name.to_owned(),
            config: config.clone(),
            settings: route.value.clone(),
            metrics: RouteMetrics::new(name),
            mapping: Mapping::compile(route)?,
            lookups: lookups.clone(),
            target: targets::build(context)?,
            remember: route.remember.as_ref().map(remember).transpose()?,
            writeback: route.writeback.as_ref().map(writeback).transpose()?,
            refetcher,
        })
    }

    /// Hears of each event that comes from the journal, whether or not the route wants it.
    pub fn notice(&self, envelope: &Envelope) {
        self.lookups.invalidate(envelope);
    }

    /// Whether the event is for this route at all. One that is not is never parked.
    pub fn concerns(&self, envelope: &Envelope) -> bool {
        let is_for_another = envelope
            .only
            .as_ref()
            .is_some_and(|only| *only != self.route);
        let is_echo = self
            .writeback
            .as_ref()
            .is_some_and(|writeback| writeback.is_echo(envelope));
        !is_for_another && !is_echo && self.settings.concerns(envelope)
    }

    /// Whether a case may hold what the target said, which can repeat any field's value.
    pub fn keeps_answers(&self, source: &str) -> bool {
        let source = self.config.sources.get(source);
        self.config.hospital.payload == HospitalPayload::Keep
            && source.is_some_and(|source| source.payload == Payload::Full)
    }

    pub async fn check_target(&self) -> Option<Result<String, Failure>> {
        self.target.check().await
    }

    /// How long after its start a call can still take effect, if the target is one where it can.
    pub fn settle(&self) -> Option<Duration> {
        self.target.settle()
    }

    /// The key's event that was last tried is not to be sent again as it was. Says whether it
    /// would have been.
    pub fn abandon(&self, sequence_key: &str) -> bool {
        self.target.abandon(sequence_key)
    }

    pub fn slow_call(&self) -> Option<RunningCall> {
        self.target.slow_call()
    }

    /// Whether `when` holds for an event as it stands, without reading what it lacks.
    pub async fn would_want(&self, shard: &OwnedShard, envelope: &Envelope) -> bool {
        if self.settings.when.is_none() {
            return false;
        }
        let record = envelope
            .record_id
            .as_deref()
            .filter(|_| self.settings.reads_answers());
        let memory = RecordMemory::load(shard, &self.route, record).await;
        let scope = Scope {
            remembered: memory.map(|memory| memory.values()).unwrap_or_default(),
            ..Scope::default()
        };
        self.mapping.wants(envelope, &scope).await.unwrap_or(false)
    }

    pub async fn attempt(&self, shard: &OwnedShard, mut attempt: Attempt<'_>) -> Outcome {
        let trace = self.metrics.begin(&mut attempt);
        let log_span = tracing::debug_span!(
            "deliver",
            route = self.route,
            correlationId = attempt.envelope.correlation_id
        );
        let stages = async {
            match attempt.progress.take() {
                None => self.begin(shard, attempt).await,
                Some(progress) => self.resume(shard, attempt, progress).await,
            }
        };
        // A bug that one event sets off must not stop its shard. The panic's message is in the log.
        let ended = AssertUnwindSafe(stages.instrument(log_span))
            .catch_unwind()
            .await;
        let ended = ended.unwrap_or_else(|_| Err(at(Stage::Target)(panic_failure())));
        let outcome = ended.unwrap_or_else(Outcome::Setback);
        self.metrics.end(trace, &outcome);
        outcome
    }

    async fn begin(&self, shard: &OwnedShard, attempt: Attempt<'_>) -> Result<Outcome, Setback> {
        let mut envelope = attempt.envelope;
        self.complete(shard, &mut envelope, attempt.edit).await?;
        let mut memory = self
            .recall(shard, &envelope)
            .await
            .map_err(at(Stage::Refetch))?;
        let mut scope = Scope {
            remembered: memory.values(),
            ..Scope::default()
        };
        // A record that has been deleted since is news, which the route may not want.
        let is_known_wanted = attempt.is_wanted && envelope.change_type != ChangeType::Delete;
        let is_wanted = self.settings.takes(&envelope.entity)
            && (is_known_wanted
                || self
                    .mapping
                    .wants(&envelope, &scope)
                    .await
                    .map_err(at(Stage::Filter))?);
        if !is_wanted {
            return Ok(Outcome::Filtered);
        }
        if let Some(remember) = &self.remember {
            scope.parent = remember
                .parent(&envelope, &mut memory)
                .await
                .map_err(at(Stage::Parent))?;
        }
        let keys = self
            .mapping
            .lookup_keys(&envelope, &scope)
            .await
            .map_err(at(Stage::Lookup))?;
        scope.lookups = self.lookups.answer(keys).await.map_err(at(Stage::Lookup))?;
        let body = self
            .mapping
            .body(&envelope, &scope)
            .await
            .map_err(at(Stage::Transform))?;
        let delivery = Arc::new(Delivery {
            envelope,
            body,
            scope,
            sequence: attempt.sequence,
            shard: shard.clone(),
            traceparent: attempt.traceparent,
            calls: attempt.calls,
            holder: attempt.holder,
            is_retry: attempt.is_retry,
            is_singled_out: attempt.is_singled_out,
            withdrawn: attempt.withdrawn,
        });
        let reply = self.metrics.time(self.send(&delivery)).await;
        if matches!(reply, Err(Rejection::NotSent)) {
            return Ok(Outcome::NotSent);
        }
        let answer = accepted(reply)?;
        let finished = self.use_answer(&delivery.envelope, &answer, memory).await;
        finished.map_err(keeping(&answer))
    }

    /// Sends the event. If the target needs the whole record instead, reads that and sends it.
    async fn send(&self, delivery: &Arc<Delivery>) -> Result<Answer, Rejection> {
        let answer = self.target.deliver(delivery).await?;
        if !matches!(answer, Answer::NeedsRecord) {
            return Ok(answer);
        }
        let mut whole = Delivery::clone(delivery);
        let envelope = Arc::make_mut(&mut whole.envelope);
        self.refetcher
            .complete(envelope, Incomplete::Gap, &delivery.shard.lease)
            .await?;
        self.target.deliver(&Arc::new(whole)).await
    }

    /// Goes on with an event that the target has already been sent.
    async fn resume(
        &self,
        shard: &OwnedShard,
        attempt: Attempt<'_>,
        progress: Progress,
    ) -> Result<Outcome, Setback> {
        let mut envelope = attempt.envelope;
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
            self.complete(shard, &mut envelope, attempt.edit).await?;
            let mut memory = self
                .recall(shard, &envelope)
                .await
                .map_err(at(Stage::Remember))?;
            if let Some(remember) = &self.remember {
                remember.note_parent(&envelope, &mut memory);
            }
            self.use_answer(&envelope, &answer, memory).await
        };
        finish.await.map_err(keeping(&answer))
    }

    /// Makes the envelope what a target may see: whole, repaired, and without excluded fields.
    async fn complete(
        &self,
        shard: &OwnedShard,
        envelope: &mut Arc<Envelope>,
        edit: Option<&Edit>,
    ) -> Result<(), Setback> {
        let source = self.config.sources.get(envelope.source.as_str());
        let excluding = source.filter(|source| !source.exclude.is_empty());
        let wants_current = self.settings.record == Record::Current;
        let is_whole = envelope.blob.is_none() && envelope.incomplete.is_none();
        if is_whole && !wants_current && edit.is_none() && excluding.is_none() {
            return Ok(());
        }
        let envelope = Arc::make_mut(envelope);
        let restored = shard.journal.events().restore_blob(envelope).await;
        restored
            .map_err(store_failure)
            .map_err(at(Stage::Refetch))?;
        if wants_current {
            envelope.shed_fields(Incomplete::Ids);
        }
        if let Some(why) = envelope
            .incomplete
            .filter(|why| *why != Incomplete::Undecodable)
        {
            self.refetcher
                .complete(envelope, why, &shard.lease)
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
        // The event may have been journaled before the field was excluded.
        if let Some(source) = excluding {
            let excluded = FieldSet::excluded_by(source);
            envelope.fields.retain(|name, _| !excluded.contains(name));
            envelope.changed.retain(|name| !excluded.contains(name));
        }
        Ok(())
    }

    /// What the route remembers of the event's record, with any seeds filled in.
    async fn recall<'a>(
        &'a self,
        shard: &'a OwnedShard,
        envelope: &Envelope,
    ) -> Result<RecordMemory<'a>, Failure> {
        let record = envelope
            .record_id
            .as_deref()
            .filter(|_| self.settings.reads_answers());
        let mut memory = RecordMemory::load(shard, &self.route, record).await?;
        if let Some(remember) = &self.remember {
            remember.seed(envelope, &mut memory).await?;
        }
        Ok(memory)
    }

    /// Runs `remember`, and then writeback. Once the remembered values are stored, a crash can no
    /// longer make the target create the record twice.
    async fn use_answer(
        &self,
        envelope: &Envelope,
        answer: &Value,
        mut memory: RecordMemory<'_>,
    ) -> Result<Outcome, Setback> {
        if !self.settings.reads_answers() {
            return Ok(Outcome::Delivered);
        }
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
            memory.save().await.map_err(at(Stage::Remember))?;
        }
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

fn at(stage: Stage) -> impl Fn(Failure) -> Setback {
    move |failure| Setback::Failed {
        stage,
        failure,
        progress: None,
    }
}

/// The answer of a target that has accepted the event. Anything else stops the attempt.
fn accepted(result: Result<Answer, Rejection>) -> Result<Value, Setback> {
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
fn keeping(answer: &Value) -> impl Fn(Setback) -> Setback {
    |mut setback| {
        if let Setback::Failed { progress, .. } = &mut setback {
            progress.get_or_insert_with(|| Progress::Answered(answer.clone()));
        }
        setback
    }
}
