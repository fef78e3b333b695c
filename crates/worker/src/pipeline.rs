//! One attempt at one event: each stage in turn, until one fails.
//!
//! echoes → refetch → seeds → `when` → completion → parent → lookups → `transform` → target → `remember` → writeback

mod answers;
mod sending;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use std::time::Duration;

use futures_util::FutureExt;
use handoff_core::config::{self, Config, ConfigError, Record};
use handoff_core::erasure::Erasures;
use handoff_core::failure::{Failure, Stage};
use handoff_core::hospital::{Edit, Setback};
use handoff_core::latency::Latency;
use handoff_core::{ChangeType, Envelope, Incomplete};
use handoff_journal::RunningCall;
use handoff_salesforce::FieldSet;
use tracing::Instrument;

use crate::attempt::{Attempt, Outcome};
use crate::batch::panic_failure;
use crate::metrics::RouteMetrics;
use crate::scope::Scope;
use crate::shard::OwnedShard;
use crate::stages::completion::Completion;
use crate::stages::echoes::{Echoes, is_overwritten};
use crate::stages::filter_fields::FilterFields;
use crate::stages::lookup::Lookups;
use crate::stages::mapping::Mapping;
use crate::stages::memory::RecordMemory;
use crate::stages::named::Named;
use crate::stages::record_reads::Need;
use crate::stages::records::Records;
use crate::stages::refetch::Refetcher;
use crate::stages::remember::Remember;
use crate::stages::searches::SearchRules;
use crate::stages::seeds::Seeds;
use crate::stages::store_failure;
use crate::stages::writeback::Writeback;
use crate::targets::{self, Context, Driver, Rejection};
use answers::{accepted, keeping};

/// A deleted record can be restored for 15 days, or for 30 in some orgs.
const RECYCLE_BIN_KEEPS: Duration = Duration::from_hours(30 * 24);

/// A route's stages and its target. All of the route's lanes share one.
pub(crate) struct Pipeline {
    route: String,
    config: Arc<Config>,
    settings: config::Route,
    metrics: RouteMetrics,
    records: Records,
    seeds: Seeds,
    echoes: Echoes,
    filter_fields: FilterFields,
    completion: Completion,
    mapping: Mapping,
    lookups: Arc<Lookups>,
    search_rules: SearchRules,
    target: Box<dyn Driver>,
    remember: Option<Remember>,
    writeback: Option<Writeback>,
}

impl Pipeline {
    pub fn new(
        context: &Context<'_>,
        lookups: &Arc<Lookups>,
        refetcher: &Arc<Refetcher>,
    ) -> Result<Self, ConfigError> {
        let Context {
            config,
            name,
            route,
            org,
        } = *context;
        let mapping = Mapping::compile(route)?;
        let named = Named::by(route)?;
        let seeds = Seeds::of(name, route);
        let parent = route
            .remember
            .iter()
            .filter_map(|remember| remember.parent.as_ref());
        let needed = named
            .fields
            .iter()
            .map(String::as_str)
            .chain(seeds.fields());
        let needed = FieldSet::new(needed.chain(parent.map(|parent| &*parent.field)));
        let remember = |settings| Remember::compile(settings, config);
        let writeback = |settings| Writeback::new(config, settings, &seeds, org);
        Ok(Self {
            route: name.to_owned(),
            config: config.clone(),
            settings: route.value.clone(),
            metrics: RouteMetrics::new(name),
            mapping,
            lookups: lookups.clone(),
            target: targets::build(context)?,
            remember: route.remember.as_ref().map(remember).transpose()?,
            writeback: route.writeback.as_ref().map(writeback).transpose()?,
            search_rules: Lookups::search_rules(config, route, &named.choosing_lookups)?,
            records: Records::new(config, org, refetcher, needed),
            filter_fields: FilterFields::new(route, &named.fields_in_when),
            completion: Completion::new(route, &named.fields),
            echoes: Echoes::new(config, route, org, &named.fields),
            seeds,
        })
    }

    /// Hears of each event that comes from the journal, whether or not the route wants it.
    pub fn notice(&self, envelope: &Envelope) {
        self.lookups.invalidate(envelope);
    }

    /// Whether the event is of a kind that this route takes. One that is not is never parked.
    pub fn concerns(&self, envelope: &Envelope) -> bool {
        let is_echo = self
            .writeback
            .as_ref()
            .is_some_and(|writeback| writeback.is_echo(envelope));
        !is_echo && self.settings.concerns(envelope)
    }

    /// Whether a case may hold what the target said, which can repeat any field's value.
    pub fn keeps_answers(&self, source: &str) -> bool {
        self.config.cases_hold_values(source)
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

    /// No erased event is to be sent again as a part of its batch.
    pub fn abandon_erased(&self, erasures: &Erasures) {
        self.target.abandon_erased(erasures);
    }

    pub fn unknown_fields(&self) -> Vec<String> {
        self.completion.unknown_fields(&self.config, &self.settings)
    }

    pub fn latency(&self) -> Option<Latency> {
        self.metrics.recent_calls.latency()
    }

    pub fn slow_call(&self) -> Option<RunningCall> {
        self.target.slow_call()
    }

    /// Whether `when` holds for an event as it stands, without reading what it lacks.
    pub async fn would_want(&self, shard: &OwnedShard, envelope: &Envelope) -> bool {
        if self.settings.when.is_none() {
            return false;
        }
        let memory = self.recall(shard, envelope).await;
        let scope = Scope {
            remembered: memory.map(|memory| memory.values()).unwrap_or_default(),
            ..Scope::default()
        };
        self.mapping.wants(envelope, &scope).await.unwrap_or(false)
    }

    pub async fn attempt(&self, shard: &OwnedShard, attempt: &mut Attempt<'_>) -> Outcome {
        let trace = self.metrics.begin(attempt);
        let log_span = tracing::debug_span!(
            "deliver",
            route = self.route,
            correlationId = attempt.envelope.correlation_id
        );
        // Here and in the stages, what only some events need is boxed. Otherwise every attempt would
        // carry its state, and a debug build would run out of stack.
        let stages = async {
            match attempt.progress.take() {
                None => self.begin(shard, attempt).await,
                Some(progress) => Box::pin(self.resume(shard, attempt, progress)).await,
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

    async fn begin(
        &self,
        shard: &OwnedShard,
        attempt: &mut Attempt<'_>,
    ) -> Result<Outcome, Setback> {
        if self.echoes.watches(&attempt.envelope) {
            let dropped = Box::pin(self.drop_echo(shard, attempt)).await;
            if dropped.map_err(at(Stage::Filter))? {
                return Ok(Outcome::Filtered);
            }
        }
        let was_delete = attempt.envelope.change_type == ChangeType::Delete;
        self.complete(shard, &mut attempt.envelope, attempt.need, attempt.edit)
            .await?;
        let memory = self.recall(shard, &attempt.envelope).await;
        let mut memory = memory.map_err(at(Stage::Refetch))?;
        if attempt.envelope.change_type == ChangeType::Delete
            && memory.current.is_erased_after_deletion()
        {
            return Ok(Outcome::Filtered);
        }
        let filled = self.filter_fields.apply(
            &self.records,
            &mut attempt.envelope,
            attempt.need,
            &mut memory,
        );
        filled.await.map_err(at(Stage::Refetch))?;
        let mut is_wanted = self.seed_and_filter(attempt, &mut memory).await?;
        if is_wanted {
            let completed = self.completion.apply(
                &self.records,
                &mut attempt.envelope,
                attempt.need,
                attempt.edit,
                &mut memory,
            );
            if !completed.await.map_err(at(Stage::Refetch))? {
                let envelope = Arc::make_mut(&mut attempt.envelope);
                envelope.change_type = ChangeType::Delete;
                envelope.fields.clear();
                envelope.changed.clear();
                is_wanted = self.wants(attempt, &memory).await?;
            }
        }
        let is_delete = attempt.envelope.change_type == ChangeType::Delete;
        attempt.found_gone = is_delete && !was_delete && self.settings.when.is_some();
        // A deletion that waits in the hospital still needs the values, so they expire only later.
        if !is_wanted || !is_delete {
            memory.follow_deletion(&attempt.envelope, self.keep_deleted());
        }
        memory.save().await.map_err(at(Stage::Refetch))?;
        if !is_wanted {
            return Ok(Outcome::Filtered);
        }
        let Some(reply) = self.deliver(attempt, &mut memory).await? else {
            attempt.found_gone = true;
            return Ok(Outcome::Filtered);
        };
        if matches!(reply, Err(Rejection::NotSent)) {
            return Ok(Outcome::NotSent);
        }
        let answer = accepted(reply)?;
        if !self.settings.reads_answers() {
            return Ok(Outcome::Delivered);
        }
        let finished = Box::pin(self.use_answer(&attempt.envelope, &answer, memory)).await;
        finished.map_err(keeping(&answer))
    }

    /// Says whether the event only repeats a `salesforce` target's write, and if so finishes with it.
    async fn drop_echo(&self, shard: &OwnedShard, attempt: &Attempt<'_>) -> Result<bool, Failure> {
        if !self
            .echoes
            .says_only_what_was_written(&shard.journal, attempt)
            .await?
        {
            return Ok(false);
        }
        let mut memory = self.recall(shard, &attempt.envelope).await?;
        if is_overwritten(&attempt.envelope, &memory.current) {
            return Ok(false);
        }
        // The target has changed the record, so it no longer holds what it was last sent.
        memory.current.last_echo = None;
        memory.follow_deletion(&attempt.envelope, self.keep_deleted());
        memory.save().await?;
        Ok(true)
    }

    /// Whether the route wants the event. Seeds can cost API calls, so they come after `when` unless
    /// that reads them, or the event corrects one.
    async fn seed_and_filter(
        &self,
        attempt: &Attempt<'_>,
        memory: &mut RecordMemory<'_>,
    ) -> Result<bool, Setback> {
        let event = &attempt.envelope;
        if self.seeds.is_empty() || !self.settings.takes(&event.entity) {
            return self.wants(attempt, memory).await;
        }
        let is_corrected = self.seeds.are_corrected_by(event);
        let seeds_first = is_corrected || self.mapping.when_reads_memory;
        if !seeds_first && !self.wants(attempt, memory).await? {
            return Ok(false);
        }
        let seeded = Box::pin(
            self.seeds
                .apply(&self.records, event, attempt.was_stuck, memory),
        );
        let conflict = seeded.await.map_err(at(Stage::Refetch))?;
        let is_wanted = !seeds_first || self.wants(attempt, memory).await?;
        match conflict {
            Some(failure) if is_wanted || is_corrected => Err(at(Stage::Remember)(failure)),
            _ => Ok(is_wanted),
        }
    }

    async fn wants(
        &self,
        attempt: &Attempt<'_>,
        memory: &RecordMemory<'_>,
    ) -> Result<bool, Setback> {
        let event = &attempt.envelope;
        if !self.settings.takes(&event.entity) {
            return Ok(false);
        }
        // A record that has been deleted since is news, which the route may not want.
        if attempt.is_wanted && event.change_type != ChangeType::Delete {
            return Ok(true);
        }
        let scope = Scope {
            remembered: memory.values(),
            ..Scope::default()
        };
        self.mapping
            .wants(event, &scope)
            .await
            .map_err(at(Stage::Filter))
    }

    /// Until then the record can be restored, or its events can be replayed.
    fn keep_deleted(&self) -> Duration {
        let configured = self
            .settings
            .remember
            .as_ref()
            .and_then(|remember| remember.keep_deleted);
        configured.map_or(
            RECYCLE_BIN_KEEPS + self.config.journal.retention.0,
            |period| period.0,
        )
    }

    /// Makes the envelope what a target may see: whole, repaired, and without excluded fields.
    async fn complete(
        &self,
        shard: &OwnedShard,
        envelope: &mut Arc<Envelope>,
        need: Need,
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
        let restored = Box::pin(shard.journal.events().restore_blob(envelope)).await;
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
            Box::pin(self.records.refetcher.complete(envelope, why, need, shard))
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

    /// What the route remembers of the event's record.
    async fn recall<'a>(
        &'a self,
        shard: &'a OwnedShard,
        envelope: &Envelope,
    ) -> Result<RecordMemory<'a>, Failure> {
        let record = envelope
            .record_id
            .as_deref()
            .filter(|_| self.settings.reads_answers() || self.echoes.watches(envelope));
        RecordMemory::load(shard, &self.route, record).await
    }
}

fn at(stage: Stage) -> impl Fn(Failure) -> Setback {
    move |failure| Setback::Failed {
        stage,
        failure,
        progress: None,
    }
}
