//! The retry loop. It opens cases, carries out operators' requests, retries failed events and
//! releases the events behind them, in journal order.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use handoff_core::Envelope;
use handoff_core::breaker::{Evidence, Ruling, Sender};
use handoff_core::failure::{Class, Stage};
use handoff_core::hospital::{
    Case, Chore, Decision, DueEvent, Parked, Progress, Setback, State, Verb,
};
use handoff_core::timing::scaled;
use handoff_journal::Result;
use jiff::Timestamp;

use super::collapse::collapse;
use super::dispatch::{Dispatched, Outgoing};
use super::parked_events::{ParkedEvents, Stored};
use super::report;
use super::session::{Session, needing_a_case};
use crate::breaker::Permit;

/// How often a lane that has cases looks for operators' requests.
const READ_CASES_EVERY: Duration = Duration::from_millis(500);
const COUNT_EVERY: Duration = Duration::from_secs(30);
const TIDY_EVERY: Duration = Duration::from_secs(600);

pub(super) struct Retries<'a> {
    session: &'a Session<'a>,
    events: ParkedEvents<'a>,
    /// The index knows every case up to this revision.
    revision: u64,
    /// By event key, answers that may not be stored in NATS, kept here while an outage lasts.
    unstored_answers: HashMap<String, Progress>,
    /// By id, what is known of the failures that no case has recorded yet.
    evidence: HashMap<u64, Evidence>,
    /// Operators' requests get every other turn, so that neither they nor the rest wait for long.
    requests_first: bool,
}

impl<'a> Retries<'a> {
    pub fn new(session: &'a Session<'a>, revision: u64) -> Self {
        Self {
            session,
            events: ParkedEvents(session),
            revision,
            unstored_answers: HashMap::new(),
            evidence: HashMap::new(),
            requests_first: true,
        }
    }

    pub async fn run(mut self) -> Result<()> {
        let session = self.session;
        let interval = scaled(READ_CASES_EVERY);
        let mut next_read = Instant::now() + interval;
        let mut next_tidying = Instant::now();
        let mut next_count = Instant::now() + scaled(COUNT_EVERY);
        self.finish_closing().await?;
        while !session.end.is_cancelled() {
            if Instant::now() >= next_count {
                self.events.check_count().await?;
                next_count = Instant::now() + scaled(COUNT_EVERY);
            }
            if Instant::now() >= next_tidying {
                self.tidy().await;
                next_tidying = Instant::now() + scaled(TIDY_EVERY);
            }
            if Instant::now() >= next_read {
                self.refresh().await?;
                next_read = Instant::now() + interval;
            }
            let Some(until_due) = self.step().await? else {
                session.pacing.note_step();
                continue;
            };
            let longest = if session.index().is_empty() {
                scaled(TIDY_EVERY)
            } else {
                interval
            };
            let woken =
                tokio::time::timeout(until_due.min(longest), session.index_changed.notified());
            session.end.run_until_cancelled(woken).await;
        }
        Ok(())
    }

    /// If the server crashed while a case was being closed, it can have kept the open version too,
    /// which would outlast the closed one. Another write removes that.
    async fn finish_closing(&self) -> Result<()> {
        let closed = self.session.index().closed();
        for id in closed {
            if let Some(Stored { case, .. }) = self.events.read(id).await? {
                self.events.change(&case, |_| {}).await?;
            }
        }
        Ok(())
    }

    /// Brings the index up to date with the time, operators' requests and the target.
    async fn refresh(&mut self) -> Result<()> {
        let session = self.session;
        session.index().expire_holds(Timestamp::now());
        if session.index().has_cases() {
            let read = || session.read_cases(self.revision);
            self.revision = self.events.keep_trying(read).await?;
            let target = session.lane.route.breaker.history();
            session.index().follow_target(target);
        }
        Ok(())
    }

    /// Does the next piece of work. If there is none, it says how long there will be none.
    async fn step(&mut self) -> Result<Option<Duration>> {
        let session = self.session;
        let chore = session.index().next_chore();
        if let Some((id, chore)) = chore {
            self.do_chore(id, chore).await?;
            return Ok(None);
        }
        let next = session
            .index()
            .next_due(Timestamp::now(), self.requests_first)
            .filter(|_| !session.lane.record.paused);
        let Some(event) = next else {
            return Ok(Some(Duration::MAX));
        };
        if let Ok(until_due) = Duration::try_from(event.due.duration_since(Timestamp::now())) {
            return Ok(Some(until_due));
        }
        // The event's old batch may just have been sent again, and have held its key anew.
        if event.collapse && session.lane.route.pipeline.abandon(&event.key) {
            return Ok(None);
        }
        let Ok(permit) = session.lane.route.breaker.try_admit(Sender::Hospital) else {
            return Ok(Some(Duration::MAX));
        };
        self.requests_first = !self.requests_first;
        session.index().set_sending(Some(event.id));
        self.send(&event, permit).await?;
        session.index().set_sending(None);
        Ok(None)
    }

    async fn tidy(&self) {
        let session = self.session;
        if !session.notes.is_empty()
            && let Err(error) = session.notes.prune(|| session.index().event_hashes()).await
        {
            tracing::debug!("old notes stay for now: {error}");
        }
    }

    async fn do_chore(&mut self, id: u64, chore: Chore) -> Result<()> {
        let events = self.events;
        let Some(Stored { parked, case, note }) = events.read(id).await? else {
            return Ok(());
        };
        match (chore, parked.setback) {
            (Chore::OpenCase, Some(setback)) if case.history.is_empty() => {
                let setback = self.session.with_request(id, setback);
                self.record_setback(&case, &parked.envelope, setback)
                    .await?;
            }
            // The case is open already, and only the index has yet to see it.
            (Chore::OpenCase, _) => {
                events.change(&case, |_| {}).await?;
            }
            (Chore::AcceptRequest, _) => self.accept_request(&case).await?,
            (Chore::Reopen, _) => {
                events
                    .change(&case, |case| case.reopen(Timestamp::now()))
                    .await?;
            }
            (Chore::Remove, _) => {
                if case.state == State::Discarded {
                    events
                        .decide(
                            parked.journal_sequence,
                            &parked.envelope.event_key,
                            note,
                            Decision::Withhold,
                        )
                        .await?;
                }
                events.remove(id).await?;
            }
        }
        Ok(())
    }

    async fn accept_request(&mut self, case: &Case) -> Result<()> {
        if let Some(request) = &case.request {
            tracing::info!(
                route = case.route,
                correlationId = case.correlation_id,
                who = request.who,
                why = request.why,
                "case {}: {}",
                case.id,
                request.verb.name()
            );
            if request.verb != Verb::Retry {
                self.session.lane.route.pipeline.abandon(&case.sequence_key);
            }
        }
        self.evidence.remove(&case.id);
        self.events
            .change(case, |case| case.accept(Timestamp::now()))
            .await?;
        Ok(())
    }

    /// Makes one attempt at a parked event, and stores the outcome.
    async fn send(&mut self, due: &DueEvent, permit: Permit<'_>) -> Result<()> {
        let events = self.events;
        let evidence = self.evidence.remove(&due.id);
        let Some(Stored {
            parked,
            mut case,
            note,
        }) = events.read(due.id).await?
        else {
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
        if !due.has_case && self.session.notes.decision(&note).await? == Some(Decision::Withhold) {
            return events.remove(due.id).await;
        }
        if due.collapse {
            case = collapse(events, &due.key, &case).await?;
        }
        let evidence =
            evidence.unwrap_or_else(|| stored_evidence(&parked, due.has_case.then_some(&case)));
        let mut outgoing = Outgoing::new(
            parked.envelope.into(),
            parked.journal_sequence,
            parked.traceparent,
            note,
        );
        outgoing.evidence = evidence;
        outgoing.is_wanted = parked.is_wanted;
        outgoing.stands_in = parked.stand_in;
        outgoing.was_stuck = case.state.is_stuck();
        outgoing.is_retry =
            parked.failed_at.is_some() || case.attempts > 0 && case.state != State::Pending;
        if let Some(replacement) = &case.replacement {
            outgoing.replace(replacement);
        }
        let unstored = self.unstored_answers.remove(&outgoing.envelope.event_key);
        outgoing.progress = unstored.or_else(|| case.progress.clone());

        let (setback, ruling) = match outgoing.dispatch(self.session, permit).await? {
            Dispatched::NotSent => {
                self.evidence.insert(due.id, outgoing.evidence);
                return Ok(());
            }
            Dispatched::Setback(setback, ruling) => (setback, ruling),
            Dispatched::Finished(resolution) => {
                if let Some(replacement) = case.replacement.clone() {
                    let decision = Decision::Replace(replacement);
                    events
                        .decide(
                            outgoing.sequence,
                            &outgoing.original.event_key,
                            outgoing.note,
                            decision,
                        )
                        .await?;
                }
                if due.has_case {
                    events.resolve(&case, resolution).await?;
                }
                events.remove(due.id).await?;
                self.session.pacing.note_release();
                return Ok(());
            }
        };
        if ruling != Ruling::Case {
            self.evidence.insert(due.id, outgoing.evidence);
        }
        if ruling == Ruling::Suspend {
            self.session.index().suspend(due.id, Timestamp::now());
            return Ok(());
        }
        match self.storable(setback, &case, &outgoing.envelope, due.has_case) {
            Some(setback) => {
                self.record_setback(&case, &outgoing.envelope, setback)
                    .await
            }
            // The next probe is to be another event, in case this one is the cause.
            None => {
                self.session.index().suspend(due.id, Timestamp::now());
                Ok(())
            }
        }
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

    async fn record_setback(
        &self,
        before: &Case,
        envelope: &Envelope,
        setback: Setback,
    ) -> Result<()> {
        let lane = self.session.lane;
        let setback = self.session.redact(&before.source, setback);
        let is_outage = lane.route.breaker.cause().is_some();
        // The writeback comes first. After a crash, a stored case is taken to mean that it is done.
        if let Setback::Failed { stage, failure, .. } = &setback
            && failure.class != Class::Outage
            && *stage != Stage::Parent
            && (!is_outage || !failure.is_ambiguous || failure.needs_review)
        {
            report::write_back(lane, before, envelope, failure).await;
        }
        let rules = lane.route.settings.rules();
        let record =
            |case: &mut Case| case.set_back(setback.clone(), rules, !is_outage, Timestamp::now());
        let case = self.events.change(before, record).await?;
        if case.state == State::Skipped {
            lane.route.pipeline.abandon(&case.sequence_key);
        }
        report::announce(&lane.health, before, &case);
        Ok(())
    }
}

/// What NATS holds of an event's earlier failures.
fn stored_evidence(parked: &Parked, case: Option<&Case>) -> Evidence {
    let now = Instant::now();
    let steady = |time: Timestamp| {
        let age = Timestamp::now()
            .duration_since(time)
            .try_into()
            .unwrap_or_default();
        now.checked_sub(age).unwrap_or(now)
    };
    match (case, parked.failed_at) {
        (Some(case), _) => {
            let is_proven = case.attempts > 0 && !case.may_be_outage;
            Evidence::of_case(steady(case.last_failure), &case.error, is_proven)
        }
        (None, Some(failed_at)) => Evidence::of_suspect(steady(failed_at)),
        (None, None) => Evidence::default(),
    }
}
