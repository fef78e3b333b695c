//! The retry loop. It opens cases, carries out operators' requests, retries failed events and
//! releases the events behind them, in journal order.

use std::collections::HashMap;
use std::time::Duration;

use handoff_core::breaker::Sender;
use handoff_core::failure::{Class, Stage};
use handoff_core::hospital::{Case, Chore, DueEvent, Parked, Progress, Resolution, Setback, State};
use handoff_core::timing::scaled;
use handoff_core::{Envelope, keys};
use handoff_journal::{Error, Result};
use jiff::Timestamp;
use tokio::time::Instant;

use super::report;
use super::retry_reporter::RetryReporter;
use super::session::{Session, needing_a_case};
use crate::attempt::{Attempt, Outcome};
use crate::breaker::Permit;

/// How often a lane that has cases looks for operators' requests.
const READ_CASES_EVERY: Duration = Duration::from_millis(500);
/// How long the closed case of a task that simply succeeded stays. It has nothing to audit.
const KEEP_UNEVENTFUL: Duration = Duration::from_secs(60);

pub(super) struct Retries<'a> {
    session: &'a Session<'a>,
    /// The index knows every case up to this revision.
    revision: u64,
    /// By event key, answers that may not be stored in NATS, kept here while an outage lasts.
    unstored_answers: HashMap<String, Progress>,
}

impl<'a> Retries<'a> {
    pub fn new(session: &'a Session<'a>, revision: u64) -> Self {
        Self {
            session,
            revision,
            unstored_answers: HashMap::new(),
        }
    }

    pub async fn run(mut self) -> Result<()> {
        let session = self.session;
        let interval = scaled(READ_CASES_EVERY);
        let mut last_read = Instant::now();
        while !session.end.is_cancelled() {
            if session.index().has_cases() && last_read.elapsed() >= interval {
                self.revision = self
                    .keep_trying(|| session.read_cases(self.revision))
                    .await?;
                last_read = Instant::now();
            }
            let chore = session.index().next_chore();
            if let Some((id, chore)) = chore {
                self.do_chore(id, chore).await?;
                continue;
            }
            let mut idle = interval;
            let next = session
                .index()
                .next_due()
                .filter(|_| !session.lane.record.paused);
            if let Some(event) = next {
                if let Ok(until_due) =
                    Duration::try_from(event.due.duration_since(Timestamp::now()))
                {
                    idle = idle.min(until_due);
                } else if let Ok(permit) = session.lane.route.breaker.try_admit(Sender::Case) {
                    session.index().set_sending(Some(event.id));
                    self.send(&event, permit).await?;
                    session.index().set_sending(None);
                    continue;
                }
            }
            let woken = tokio::time::timeout(idle, session.index_changed.notified());
            session.end.run_until_cancelled(woken).await;
        }
        Ok(())
    }

    async fn do_chore(&self, id: u64, chore: Chore) -> Result<()> {
        let Some((parked, case)) = self.read(id).await? else {
            return Ok(());
        };
        match (chore, parked.setback) {
            (Chore::OpenCase, Some(setback)) if case.history.is_empty() => {
                self.record_setback(&case, &parked.envelope, setback, true)
                    .await?;
            }
            // The case is open already, and only the index has yet to see it.
            (Chore::OpenCase, _) => {
                self.change(&case, |_| {}).await?;
            }
            (Chore::AcceptRequest, _) => {
                if let Some(request) = &case.request {
                    tracing::info!(
                        route = case.route,
                        correlationId = case.correlation_id,
                        who = request.who,
                        why = request.why,
                        "case {id}: {}",
                        request.verb.name()
                    );
                }
                self.change(&case, |case| case.accept(Timestamp::now()))
                    .await?;
            }
            (Chore::Remove, _) => self.remove(id).await?,
        }
        Ok(())
    }

    /// Makes one attempt at a parked event, and stores the outcome.
    async fn send(&mut self, due: &DueEvent, permit: Permit<'_>) -> Result<()> {
        let lane = self.session.lane;
        let Some((parked, mut case)) = self.read(due.id).await? else {
            return Ok(());
        };
        let has_new_request = case
            .request
            .as_ref()
            .is_some_and(|request| !request.accepted);
        if case.state.is_closed() || has_new_request {
            self.session.index().observe(&case);
            return Ok(());
        }
        if due.collapse {
            case = self.collapse(&due.key, &case).await?;
        }
        let mut envelope = parked.envelope;
        match &case.replacement {
            Some(replacement) if replacement.refetch => {
                envelope.become_refetch(replacement.event_key.clone())
            }
            Some(replacement) => envelope.event_key.clone_from(&replacement.event_key),
            None => {}
        }
        let unstored = self.unstored_answers.remove(&envelope.event_key);
        let attempt = Attempt {
            envelope: envelope.clone().into(),
            sequence: parked.journal_sequence,
            edit: case
                .replacement
                .as_ref()
                .and_then(|replacement| replacement.edit.as_ref()),
            progress: unstored.or_else(|| case.progress.clone()),
            is_retry: case.attempts > 0 && case.state != State::Pending,
            traceparent: parked.traceparent,
        };
        let outcome = lane.route.pipeline.attempt(&lane.shard, attempt).await;
        let spends_retry_time = !permit.is_probe;
        permit.report(&envelope, &outcome, &lane.health);
        let resolution = match outcome {
            Outcome::Delivered => Resolution::Delivered,
            Outcome::Filtered => Resolution::Filtered,
            Outcome::Setback(setback) => {
                return match self.storable(setback, &case, &envelope, due.has_case) {
                    Some(setback) => {
                        self.record_setback(&case, &envelope, setback, spends_retry_time)
                            .await
                    }
                    None => Ok(()),
                };
            }
        };
        if due.has_case {
            self.resolve(&case, resolution).await?;
        }
        self.remove(due.id).await
    }

    /// What to store of a setback. `None` for an outage that an event without a case can wait out.
    fn storable(
        &mut self,
        mut setback: Setback,
        case: &Case,
        envelope: &Envelope,
        has_case: bool,
    ) -> Option<Setback> {
        let Setback::Failed {
            failure, progress, ..
        } = &mut setback
        else {
            return Some(setback);
        };
        let is_outage = failure.class == Class::Outage;
        let holds_answer = progress.as_ref().is_some_and(Progress::holds_answer);
        if holds_answer && !self.session.lane.route.pipeline.keeps_answers(&case.source) {
            if matches!(case.progress, Some(Progress::Task(_))) {
                // A task can be asked for its answer again.
                progress.clone_from(&case.progress);
            } else if is_outage && let Some(answer) = progress.take() {
                self.unstored_answers
                    .insert(envelope.event_key.clone(), answer);
            }
        }
        if is_outage && !has_case {
            needing_a_case(setback)
        } else {
            Some(setback)
        }
    }

    /// Replaces a key's parked events by one fresh read of each of their records.
    async fn collapse(&self, key: &str, first: &Case) -> Result<Case> {
        let plan = self.session.index().plan_collapse(key);
        let first = self
            .change(first, |case| case.collapse(Timestamp::now()))
            .await?;
        for id in plan.stand_in_for {
            let Some((mut parked, _)) = self.read(id).await? else {
                continue;
            };
            let event_key = keys::digest([parked.envelope.event_key.as_str(), &id.to_string()]);
            parked.envelope.become_refetch(event_key);
            let mut stand_in = Parked {
                stand_in: true,
                setback: None,
                ..parked
            };
            match self.session.park(&mut stand_in).await {
                // The events then stay and follow the first one by one, which makes room.
                Err(Error::Full(_)) => {
                    tokio::time::sleep(scaled(READ_CASES_EVERY)).await;
                    return Ok(first);
                }
                parked => parked?,
            }
        }
        for id in plan.covered {
            let has_case = self.session.index().has_case(id);
            if has_case && let Some((_, case)) = self.read(id).await? {
                self.resolve(&case, Resolution::CollapsedWith(first.id))
                    .await?;
            }
            self.remove(id).await?;
        }
        Ok(first)
    }

    /// A parked event and its case, which is a blank one if none is stored. An event that is gone
    /// is taken out of the index.
    async fn read(&self, id: u64) -> Result<Option<(Parked, Case)>> {
        let Session { lane, hospital, .. } = self.session;
        let read_both = || async {
            tokio::try_join!(lane.shard.journal.hospital().parked(id), hospital.case(id))
        };
        let (Some(parked), case) = self.keep_trying(read_both).await? else {
            self.session.index().remove(id);
            return Ok(None);
        };
        let case = case.unwrap_or_else(|| {
            let target = lane.route.settings.to.kind();
            Case::new(
                id,
                &lane.route.name,
                lane.shard.number,
                target,
                &parked,
                Timestamp::now(),
            )
        });
        Ok(Some((parked, case)))
    }

    async fn record_setback(
        &self,
        before: &Case,
        envelope: &Envelope,
        setback: Setback,
        spends_retry_time: bool,
    ) -> Result<()> {
        let lane = self.session.lane;
        let setback = self.session.redact(&before.source, setback);
        // The writeback comes first. After a crash, a stored case is taken to mean that it is done.
        if let Setback::Failed { stage, failure, .. } = &setback
            && failure.class != Class::Outage
            && *stage != Stage::Parent
        {
            report::write_back(lane, before, envelope, failure).await;
        }
        let rules = lane.route.settings.rules();
        let record = |case: &mut Case| {
            case.set_back(setback.clone(), rules, spends_retry_time, Timestamp::now())
        };
        let case = self.change(before, record).await?;
        report::announce(&lane.health, before, &case);
        Ok(())
    }

    async fn resolve(&self, case: &Case, resolution: Resolution) -> Result<()> {
        if !case.history.is_empty() {
            tracing::info!(
                route = case.route,
                correlationId = case.correlation_id,
                "case {} is resolved: {resolution}",
                case.id
            );
        }
        self.change(case, |case| case.resolve(resolution, Timestamp::now()))
            .await?;
        Ok(())
    }

    /// Changes the stored case, and the index with it.
    async fn change(&self, case: &Case, change: impl Fn(&mut Case)) -> Result<Case> {
        let Session { lane, hospital, .. } = self.session;
        let is_uneventful = case.history.is_empty() && case.request.is_none();
        let keep = if is_uneventful {
            KEEP_UNEVENTFUL
        } else {
            lane.route.config.hospital.keep_closed.0
        };
        let case = self
            .keep_trying(|| hospital.change_case(case, keep, &change))
            .await?;
        self.session.index().observe(&case);
        Ok(case)
    }

    async fn remove(&self, id: u64) -> Result<()> {
        self.keep_trying(|| self.session.hospital.remove(id))
            .await?;
        self.session.index().remove(id);
        Ok(())
    }

    /// Repeats a step that is safe to repeat. Otherwise a short NATS outage would end the session,
    /// and the next one would not know that the event has just been delivered.
    async fn keep_trying<T, F: Future<Output = Result<T>>>(
        &self,
        step: impl Fn() -> F,
    ) -> Result<T> {
        let mut reporter = RetryReporter::for_part(self.session.lane, "cases");
        loop {
            match step().await {
                Ok(done) => return Ok(done),
                Err(Error::Fenced) => return Err(Error::Fenced),
                Err(error) => {
                    if !reporter.back_off(&error, &self.session.end).await {
                        return Err(error);
                    }
                }
            }
        }
    }
}
