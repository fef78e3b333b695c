//! The hospital's work: opening cases, carrying out operators' requests, retrying, and releasing in order.

use std::collections::HashMap;
use std::time::Duration;

use handoff_core::breaker::Sender;
use handoff_core::failure::{Class, Stage};
use handoff_core::hospital::{Case, Chore, Parked, Progress, Resolution, Setback, State, Turn};
use handoff_core::{Envelope, keys};
use handoff_journal::{Error, Result};
use jiff::Timestamp;
use tokio::time::Instant;

use super::flow::worth_a_case;
use super::{Patience, Shift};
use crate::gate::Pass;
use crate::pipeline::{Attempt, Outcome};

/// How often a lane with cases looks for operators' requests.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A task that simply succeeded leaves nothing to audit.
const KEEP_UNEVENTFUL: Duration = Duration::from_secs(60);

/// By event key, answers that may not be stored and that wait out an outage.
type Withheld = HashMap<String, Progress>;

impl Shift<'_> {
    pub(super) async fn rounds(&self, mut revision: u64) -> Result<()> {
        let (mut looked, mut withheld) = (Instant::now(), Withheld::new());
        while !self.end.is_cancelled() {
            if self.ward().has_cases() && looked.elapsed() >= LOOK_EVERY {
                revision = self.persist(|| self.read_cases(revision)).await?;
                looked = Instant::now();
            }
            let chore = self.ward().chore();
            if let Some((key, id, chore)) = chore {
                self.do_chore(&key, id, chore).await?;
                continue;
            }
            let turn = self.ward().turn().filter(|_| !self.lane.record.paused);
            let mut rest = LOOK_EVERY;
            if let Some((due, turn)) = turn {
                match Duration::try_from(due.duration_since(Timestamp::now())) {
                    Ok(until_due) => rest = rest.min(until_due),
                    Err(_) => {
                        if let Ok(pass) = self.lane.route.gate.try_pass(Sender::Case) {
                            self.ward().set_leaving(Some(turn.id));
                            self.take_turn(&turn, pass, &mut withheld).await?;
                            self.ward().set_leaving(None);
                            continue;
                        }
                    }
                }
            }
            self.end
                .run_until_cancelled(tokio::time::timeout(rest, self.ward_changed.notified()))
                .await;
        }
        Ok(())
    }

    async fn do_chore(&self, key: &str, id: u64, chore: Chore) -> Result<()> {
        let Some((parked, case)) = self.read(key, id).await? else {
            return Ok(());
        };
        match (chore, parked.setback) {
            (Chore::OpenCase, Some(setback)) if case.history.is_empty() => {
                self.set_back(&case, &parked.envelope, setback, true).await
            }
            (Chore::AcceptRequest, _) => {
                if let Some(request) = &case.request {
                    let (route, correlation_id, who, why) = (
                        &case.route,
                        &case.correlation_id,
                        &request.who,
                        &request.why,
                    );
                    tracing::info!(
                        route,
                        correlationId = correlation_id,
                        who,
                        why,
                        "case {id}: {}",
                        request.verb.name()
                    );
                }
                self.change(&case, |case| case.accept(Timestamp::now()))
                    .await
                    .map(drop)
            }
            (Chore::Remove, _) => self.remove(key, id).await,
            (Chore::OpenCase, _) => self.change(&case, |_| {}).await.map(drop),
        }
    }

    async fn take_turn(&self, turn: &Turn, pass: Pass<'_>, withheld: &mut Withheld) -> Result<()> {
        let Some((parked, mut case)) = self.read(&turn.key, turn.id).await? else {
            return Ok(());
        };
        if case.state.is_closed()
            || case
                .request
                .as_ref()
                .is_some_and(|request| !request.accepted)
        {
            self.ward().observe(&case);
            return Ok(());
        }
        if turn.collapse {
            case = self.collapse(&turn.key, &case).await?;
        }
        let mut envelope = parked.envelope;
        match &case.replacement {
            Some(replacement) if replacement.refetch => {
                envelope.become_refetch(replacement.event_key.clone())
            }
            Some(replacement) => envelope.event_key.clone_from(&replacement.event_key),
            None => {}
        }
        let edit = case
            .replacement
            .as_ref()
            .and_then(|replacement| replacement.edit.as_ref());
        let attempt = Attempt {
            envelope: envelope.clone().into(),
            sequence: parked.journal_sequence,
            edit,
            progress: withheld
                .remove(&envelope.event_key)
                .or_else(|| case.progress.clone()),
            is_retry: case.attempts > 0 && case.state != State::Pending,
            traceparent: parked.traceparent,
        };
        let outcome = self.lane.attempt(attempt).await;
        let clock_runs = !pass.is_probe;
        pass.report(&envelope, &outcome, &self.lane.health);
        let how = match outcome {
            Outcome::Delivered => Resolution::Delivered,
            Outcome::Dropped => Resolution::Filtered,
            Outcome::Setback(mut setback) => {
                let is_outage = matches!(&setback, Setback::Failed { failure, .. } if failure.class == Class::Outage);
                if let Setback::Failed { progress, .. } = &mut setback
                    && progress.as_ref().is_some_and(Progress::holds_answer)
                    && !self.lane.route.keeps_answers(&case.source)
                {
                    match &case.progress {
                        // A task can be asked for its answer again.
                        task @ Some(Progress::Task(_)) => progress.clone_from(task),
                        _ if is_outage => withheld
                            .extend(progress.take().map(|it| (envelope.event_key.clone(), it))),
                        _ => {}
                    }
                }
                let setback = if is_outage && !turn.has_case {
                    worth_a_case(setback)
                } else {
                    Some(setback)
                };
                let Some(setback) = setback else {
                    return Ok(());
                };
                return self.set_back(&case, &envelope, setback, clock_runs).await;
            }
        };
        if turn.has_case {
            self.resolve(&case, how).await?;
        }
        self.remove(&turn.key, turn.id).await
    }

    /// Marks the head for a fresh read, and removes the events that fresh reads will cover.
    async fn collapse(&self, key: &str, head: &Case) -> Result<Case> {
        let plan = self.ward().plan_collapse(key);
        let head = self
            .change(head, |case| case.collapse(Timestamp::now()))
            .await?;
        for id in plan.stand_in_for {
            let Some((mut parked, _)) = self.read(key, id).await? else {
                continue;
            };
            parked.envelope.become_refetch(keys::digest([
                parked.envelope.event_key.as_str(),
                &id.to_string(),
            ]));
            match self
                .park(&mut Parked {
                    stand_in: true,
                    setback: None,
                    ..parked
                })
                .await
            {
                // The events stay, and follow the head one by one, which makes room.
                Err(Error::Full(_)) => {
                    tokio::time::sleep(LOOK_EVERY).await;
                    return Ok(head);
                }
                parked => parked?,
            }
        }
        for id in plan.covered {
            let has_case = self.ward().has_case(id);
            if has_case && let Some((_, case)) = self.read(key, id).await? {
                self.resolve(&case, Resolution::CollapsedWith(head.id))
                    .await?;
            }
            self.remove(key, id).await?;
        }
        Ok(head)
    }

    /// A parked event and its case, which is a fresh one if it has none. An event that is gone leaves the ward.
    async fn read(&self, key: &str, id: u64) -> Result<Option<(Parked, Case)>> {
        let lane = self.lane;
        let both = || async {
            tokio::try_join!(lane.journal.hospital().parked(id), self.hospital.case(id))
        };
        let (Some(parked), case) = self.persist(both).await? else {
            self.ward().remove(key, id);
            return Ok(None);
        };
        let target = lane.route.settings.to.kind();
        let case = case.unwrap_or_else(|| {
            Case::new(
                id,
                &lane.route.name,
                lane.shard,
                target,
                &parked,
                Timestamp::now(),
            )
        });
        Ok(Some((parked, case)))
    }

    async fn set_back(
        &self,
        before: &Case,
        envelope: &Envelope,
        setback: Setback,
        clock_runs: bool,
    ) -> Result<()> {
        let (setback, rules) = (
            self.lane.discreet(&before.source, setback),
            self.lane.route.settings.rules(),
        );
        // Before the case, which a crash would otherwise leave looking as though this had been done.
        if let Setback::Failed { stage, failure, .. } = &setback
            && failure.class != Class::Outage
            && *stage != Stage::Parent
        {
            self.lane.write_back(before, envelope, failure).await;
        }
        let case = self
            .change(before, |case| {
                case.set_back(setback.clone(), rules, clock_runs, Timestamp::now())
            })
            .await?;
        self.lane.announce(before, &case);
        Ok(())
    }

    async fn resolve(&self, case: &Case, how: Resolution) -> Result<()> {
        if !case.history.is_empty() {
            tracing::info!(
                route = case.route,
                correlationId = case.correlation_id,
                "case {} is resolved: {how}",
                case.id
            );
        }
        self.change(case, |case| case.resolve(how, Timestamp::now()))
            .await
            .map(drop)
    }

    async fn change(&self, case: &Case, change: impl Fn(&mut Case)) -> Result<Case> {
        let is_uneventful = case.history.is_empty() && case.request.is_none();
        let keep = if is_uneventful {
            KEEP_UNEVENTFUL
        } else {
            self.lane.route.config.hospital.keep_closed.0
        };
        let case = self
            .persist(|| self.hospital.change_case(case, keep, &change))
            .await?;
        self.ward().observe(&case);
        Ok(case)
    }

    async fn remove(&self, key: &str, id: u64) -> Result<()> {
        self.persist(|| self.hospital.remove(id)).await?;
        self.ward().remove(key, id);
        Ok(())
    }

    /// Repeats a step that is safe to repeat, so that a hiccup in NATS does not make us forget a delivery.
    async fn persist<T, F: Future<Output = Result<T>>>(&self, step: impl Fn() -> F) -> Result<T> {
        let mut patience = Patience::new(self.lane, ", cases");
        loop {
            match step().await {
                Err(error)
                    if !matches!(error, Error::Fenced)
                        && patience.wait_out(&error, &self.end).await => {}
                done => return done,
            }
        }
    }
}
