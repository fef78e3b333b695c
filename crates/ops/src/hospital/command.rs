//! Writing an operator's request into cases, and waiting until workers have carried it out.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use handoff_core::config::Config;
use handoff_core::hospital::{Action, Case, Request, Verb};
use handoff_core::text::printable;
use handoff_journal::{CaseKey, Journal};
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::fingerprint::{Fingerprint, Fingerprints};
use super::obstacle::POLL_EVERY;
use super::outcome::{Asked, Ending, Outcome, Report, actions};
use super::release;
use super::watch::Watch;
use crate::{Error, Result};

const CONCURRENCY: usize = 32;
/// After this many requests, the command looks at how the earlier ones have fared.
const REQUESTS_AT_A_TIME: usize = 1000;
const LONGEST_NAME: usize = 200;
const LONGEST_REASON: usize = 1000;

/// What an operator asks of some cases.
pub struct Command {
    pub steps: Vec<Step>,
    /// The operator's name, for the audit trail.
    pub who: String,
    /// The operator's reason, for the audit trail. A discard needs one.
    pub why: Option<String>,
    /// How long to wait without any progress before giving up.
    pub patience: Duration,
}

/// What is to be done with one case.
#[derive(Clone, Debug)]
pub struct Step {
    pub case: CaseKey,
    pub verb: Verb,
    /// The version of the case that the operator was shown. If it has another by now, it is left
    /// alone. A request changes the version, so a step that is sent twice acts once.
    pub seen: Option<Fingerprint>,
}

/// How far a command has got, in cases.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Progress {
    pub total: usize,
    /// These have been given the request, or have refused it.
    pub asked: usize,
    /// These have an outcome.
    pub done: usize,
}

/// What came of writing a request into a case.
enum Submitted {
    Waiting(CaseKey, Asked),
    /// No worker is needed, or the case did not take the request.
    Ended(Outcome),
}

impl Step {
    pub fn new(case: &Case, verb: Verb, seen: Option<Fingerprint>) -> Self {
        Self {
            case: CaseKey::of(case),
            verb,
            seen,
        }
    }
}

/// Writes the request into each case and waits for the outcomes. Then it waits until the events
/// that were parked behind those cases are released.
///
/// After an error, the requests that were written stay. The same steps then do the rest.
pub async fn carry_out(
    config: &Config,
    journal: &Journal,
    command: Command,
    progress: impl Fn(Progress),
) -> Result<Report> {
    let Command {
        steps, patience, ..
    } = command;
    let why = command.why.map(|why| printable(&why, LONGEST_REASON));
    let why = why.filter(|why| !why.is_empty());
    if why.is_none() && steps.iter().any(|step| step.verb == Verb::Discard) {
        return Err(Error::bad_request("a discard needs a reason"));
    }
    for route in crate::route::list(journal).await? {
        if steps.iter().any(|step| *step.case.route == route.name) {
            crate::route::refuse_renaming(&route)?;
        }
    }
    let who = printable(&command.who, LONGEST_NAME);
    let at = Timestamp::now();
    let mut watch = Watch::begin(journal, &who, at).await?;
    let total = steps.len();
    let show_progress = move |watch: &Watch| {
        progress(Progress {
            total,
            asked: watch.done() + watch.waiting(),
            done: watch.done(),
        });
    };

    show_progress(&watch);
    let mut steps = steps.into_iter();
    while steps.len() > 0 {
        let writes = Vec::from_iter(steps.by_ref().take(REQUESTS_AT_A_TIME));
        let writes = stream::iter(writes).map(|Step { case, verb, seen }| {
            let request = Request {
                verb,
                who: who.clone(),
                why: why.clone(),
                at,
                accepted: false,
            };
            submit(config, journal, case, seen, request)
        });
        let written: Vec<Submitted> = writes.buffer_unordered(CONCURRENCY).try_collect().await?;
        for submitted in written {
            match submitted {
                Submitted::Waiting(key, asked) => watch.wait_for(key, asked),
                Submitted::Ended(outcome) => watch.add(outcome),
            }
        }
        watch.look().await?;
        show_progress(&watch);
    }
    drop(steps);

    let mut gave_up = None;
    let mut moved_at = Instant::now();
    while watch.waiting() > 0 && gave_up.is_none() {
        sleep(POLL_EVERY).await;
        if watch.look().await? {
            moved_at = Instant::now();
        }
        show_progress(&watch);
        gave_up = watch.obstacle(moved_at.elapsed() > patience).await?;
    }
    let (outcomes, freed) = watch.end();
    let mut report = Report {
        outcomes,
        gave_up,
        ..Report::default()
    };
    if report.gave_up.is_none() {
        release::wait(journal, freed, patience, &mut report).await?;
        report.new_cases.sort_unstable();
    }
    Ok(report)
}

async fn submit(
    config: &Config,
    journal: &Journal,
    key: CaseKey,
    seen: Option<Fingerprint>,
    request: Request,
) -> Result<Submitted> {
    let hospital = journal.hospital();
    // A worker closes a case before it removes the event. So if nothing is left of an open case's
    // event, no worker will look at the case again.
    let has_event = hospital.has_event(&key).await?;
    let mut declined = None;
    let add_request = |stored: &Case| {
        let mut changed = stored.clone();
        let added = if has_event {
            changed.ask(request.clone())
        } else {
            changed.give_up(request.clone())
        };
        let has_changed = seen.is_some_and(|seen| seen != Fingerprints::of(stored).version);
        declined = match added {
            Err(refusal) => Some(Ending::Refused(refusal)),
            Ok(()) => has_changed.then_some(Ending::Changed),
        };
        declined.is_none().then_some(changed)
    };
    let keep_closed = config.hospital.keep_closed.0;
    let Some((stored, revision)) = hospital.mark_case(&key, keep_closed, add_request).await? else {
        let outcome = Outcome::new(key.id, None, Ending::AlreadyGone);
        return Ok(Submitted::Ended(outcome));
    };
    if declined.is_some() || !has_event {
        let ending = declined.unwrap_or(Ending::Discarded);
        let outcome = Outcome::new(key.id, Some(stored.state), ending);
        return Ok(Submitted::Ended(outcome));
    }
    let asked = Asked {
        revision,
        state: stored.state,
        action: Action::from(&request.verb),
        earlier_actions: actions(&stored).count(),
        is_accepted: false,
    };
    Ok(Submitted::Waiting(key, asked))
}
