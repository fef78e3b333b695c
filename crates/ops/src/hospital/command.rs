//! Writing an operator's request into cases, and waiting until workers have carried it out.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use handoff_core::config::Config;
use handoff_core::hospital::{Case, Request, Verb};
use handoff_core::text::printable;
use handoff_journal::Journal;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::obstacle::{POLL_EVERY, reason_to_give_up};
use super::outcome::{Ending, Outcome, Report};
use super::release;
use crate::Result;

const CONCURRENCY: usize = 32;
const LONGEST_NAME: usize = 200;
const LONGEST_REASON: usize = 1000;

/// What an operator asks of some cases.
pub struct Command {
    /// Each case, with what is to be done with it. Only a repair differs from case to case.
    pub cases: Vec<(Case, Verb)>,
    /// The operator's name, for the audit trail.
    pub who: String,
    /// The operator's reason, for the audit trail.
    pub why: Option<String>,
    /// How long to wait without any progress before giving up.
    pub patience: Duration,
}

/// What came of writing a request into a case.
enum Submitted {
    /// The case as it was stored, with the request in it.
    Waiting(Box<Case>),
    /// No worker is needed, or the case refused the request.
    Ended(Outcome),
}

/// Writes the request into each case and waits for the outcomes. Then it waits until the events
/// that were parked behind those cases are released. `progress` is told how many cases have an
/// outcome.
pub async fn carry_out(
    config: &Config,
    journal: &Journal,
    command: Command,
    progress: impl Fn(usize),
) -> Result<Report> {
    let patience = command.patience;
    let mut report = Report::default();
    let mut waiting = Vec::new();
    for submitted in submit_all(config, journal, command).await? {
        match submitted {
            Submitted::Waiting(case) => waiting.push(*case),
            Submitted::Ended(outcome) => report.outcomes.push(outcome),
        }
    }

    // The cases that no longer hold their keys.
    let mut freed = Vec::new();
    let mut moved_at = Instant::now();
    while !waiting.is_empty() && report.gave_up.is_none() {
        sleep(POLL_EVERY).await;
        let mut reads = stream::iter(std::mem::take(&mut waiting))
            .map(|asked| reread(journal, asked))
            .buffered(CONCURRENCY);
        while let Some((asked, now)) = reads.try_next().await? {
            let Some(outcome) = Outcome::of_request(&asked, now.as_ref()) else {
                waiting.push(asked);
                continue;
            };
            moved_at = Instant::now();
            freed.extend(now.filter(|case| !case.state.holds_key()));
            report.outcomes.push(outcome);
        }
        progress(report.outcomes.len());
        let is_overdue = moved_at.elapsed() > patience;
        report.gave_up = reason_to_give_up(journal, &waiting, is_overdue).await?;
    }
    for case in &waiting {
        report.outcomes.push(Outcome::new(case, Ending::Unfinished));
    }
    report.outcomes.sort_by_key(|outcome| outcome.id);

    if report.gave_up.is_none() {
        release::wait(journal, freed, patience, &mut report).await?;
        report.new_cases.sort_unstable();
    }
    Ok(report)
}

async fn submit_all(
    config: &Config,
    journal: &Journal,
    command: Command,
) -> Result<Vec<Submitted>> {
    let who = printable(&command.who, LONGEST_NAME);
    let why = command.why.map(|why| printable(&why, LONGEST_REASON));
    let at = Timestamp::now();
    let keep_closed = config.hospital.keep_closed.0;
    let writes = stream::iter(command.cases).map(|(case, verb)| {
        let request = Request {
            verb,
            who: who.clone(),
            why: why.clone(),
            at,
            accepted: false,
        };
        submit(journal, case, request, keep_closed)
    });
    writes.buffered(CONCURRENCY).try_collect().await
}

async fn submit(
    journal: &Journal,
    case: Case,
    request: Request,
    keep_closed: Duration,
) -> Result<Submitted> {
    let hospital = journal.hospital();
    // A worker closes a case before it removes the event. So if nothing is left of an open case's
    // event, no worker will look at the case again.
    let has_event = hospital.has_event(&case).await?;
    let mut refusal = None;
    let add_request = |stored: &Case| {
        let mut changed = stored.clone();
        let added = if has_event {
            changed.ask(request.clone())
        } else {
            changed.give_up(request.clone())
        };
        refusal = added.err();
        refusal.is_none().then_some(changed)
    };
    let stored = hospital.mark_case(&case, keep_closed, add_request).await?;
    let outcome = match (stored, refusal) {
        (None, _) => Outcome::new(&case, Ending::AlreadyGone),
        (Some(stored), Some(refusal)) => Outcome::new(&stored, Ending::Refused(refusal)),
        (Some(stored), None) if has_event => return Ok(Submitted::Waiting(Box::new(stored))),
        (Some(stored), None) => Outcome::new(&stored, Ending::Discarded),
    };
    Ok(Submitted::Ended(outcome))
}

/// The case as it was, and as it is now.
async fn reread(journal: &Journal, case: Case) -> Result<(Case, Option<Case>)> {
    let now = journal.hospital().reread_case(&case).await?;
    Ok((case, now))
}
