use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use handoff_core::hospital::{Action, Case, Request, State, Verb};
use handoff_journal::{Journal, Role};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::Result;

const CONCURRENCY: usize = 32;
/// How much of a line is watched for movement: more than its head, which may be a skipped event that stays.
const FRONT: usize = 4;
const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(Debug, Serialize)]
pub struct Outcome {
    pub id: u64,
    /// Whether the command did what it is for.
    pub ok: bool,
    pub state: State,
    pub detail: String,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub outcomes: Vec<Outcome>,
    /// Cases that released events ran into.
    pub new_cases: Vec<u64>,
    /// Why the command stopped waiting. Its requests stay, and are carried out when they can be.
    pub gave_up: Option<String>,
}

/// Writes the request into each case, and waits for the outcomes and then for the releases. It gives up after
/// `patience` without progress. `progress` is told how many cases have an outcome.
pub async fn carry_out(
    journal: &Journal,
    cases: Vec<Case>,
    request: impl Fn(&Case) -> Request,
    keep_closed: Duration,
    patience: Duration,
    progress: impl Fn(usize),
) -> Result<Report> {
    let mut report = Report::default();
    let asked = stream::iter(&cases)
        .map(|case| ask(journal, case, request(case), keep_closed))
        .buffered(CONCURRENCY);
    let mut waiting = Vec::new();
    for asked in asked.try_collect::<Vec<_>>().await? {
        match asked {
            Ok(case) => waiting.push(case),
            Err(refused) => report.outcomes.push(refused),
        }
    }
    let (mut freed, mut moved) = (Vec::new(), Instant::now());
    while !waiting.is_empty() && report.gave_up.is_none() {
        sleep(LOOK_EVERY).await;
        let reads = stream::iter(&waiting)
            .map(|case| journal.hospital().reread_case(case))
            .buffered(CONCURRENCY);
        let now: Vec<Option<Case>> = reads.try_collect().await?;
        for (asked, now) in std::mem::take(&mut waiting).into_iter().zip(now) {
            let Some(outcome) = outcome(&asked, now.as_ref()) else {
                waiting.push(asked);
                continue;
            };
            moved = Instant::now();
            freed.extend(now.filter(|case| !case.state.holds_key()));
            report.outcomes.push(outcome);
        }
        progress(report.outcomes.len());
        report.gave_up = obstacle(journal, &waiting, moved.elapsed() > patience).await?;
    }
    let unfinished = |case: Case| Outcome {
        id: case.id,
        ok: false,
        state: case.state,
        detail: "asked, and not done yet".to_owned(),
    };
    report.outcomes.extend(waiting.into_iter().map(unfinished));
    report.outcomes.sort_by_key(|outcome| outcome.id);
    if report.gave_up.is_none() {
        await_releases(journal, freed, patience, &mut report).await?;
        report.new_cases.sort_unstable();
    }
    Ok(report)
}

/// Gives the case as it waits for its owner or, if there is nothing to wait for, the outcome.
async fn ask(
    journal: &Journal,
    case: &Case,
    request: Request,
    keep: Duration,
) -> Result<Result<Case, Outcome>> {
    // An owner closes a case before it removes the event. One that is open without its event has no owner.
    let has_event = journal.hospital().parked(case.id).await?.is_some();
    let mut refusal = None;
    let stored = journal.hospital().mark_case(case, keep, |stored| {
        let mut asked = stored.clone();
        refusal = if has_event {
            asked.ask(request.clone())
        } else {
            asked.give_up(request.clone())
        }
        .err();
        refusal.is_none().then_some(asked)
    });
    let refused = |state, detail| {
        Err(Outcome {
            id: case.id,
            ok: false,
            state,
            detail,
        })
    };
    Ok(match (stored.await?, refusal) {
        (Some(stored), None) if has_event => Ok(stored),
        (Some(stored), None) => Err(Outcome {
            id: case.id,
            ok: true,
            state: stored.state,
            detail: "discarded".to_owned(),
        }),
        (Some(stored), Some(refusal)) => refused(stored.state, format!("refused: {refusal}")),
        (None, _) => refused(case.state, "refused: the case is gone".to_owned()),
    })
}

/// `None` while the request that was written is still in the case.
fn outcome(asked: &Case, now: Option<&Case>) -> Option<Outcome> {
    let request = asked.request.as_ref()?;
    let Some(now) = now else {
        return Some(Outcome {
            id: asked.id,
            ok: false,
            state: asked.state,
            detail: "the case is gone".to_owned(),
        });
    };
    if now
        .request
        .as_ref()
        .is_some_and(|current| current.at == request.at && current.who == request.who)
    {
        return None;
    }
    let was_overtaken = now
        .history
        .iter()
        .skip(asked.history.len())
        .any(|entry| entry.what == Action::Overtaken);
    let (ok, detail) = match (&request.verb, now.state) {
        (Verb::Skip, State::Skipped) => (true, "skipped".to_owned()),
        (Verb::Discard, State::Discarded) => (true, "discarded".to_owned()),
        (verb, State::Resolved) if verb.sends() && !was_overtaken => (true, "resolved".to_owned()),
        (verb, State::Pending) if verb.sends() => (
            true,
            "accepted by the target, whose task is still running".to_owned(),
        ),
        (_, State::Resolved) => (
            false,
            "delivered before the command was taken up".to_owned(),
        ),
        (_, State::Discarded) => (false, "discarded by somebody else".to_owned()),
        _ => (false, format!("failed again: {}", now.error)),
    };
    Some(Outcome {
        id: now.id,
        ok,
        state: now.state,
        detail,
    })
}

/// Why there is no point in waiting for these cases any longer, if there is none.
async fn obstacle(journal: &Journal, cases: &[Case], is_overdue: bool) -> Result<Option<String>> {
    if cases.is_empty() {
        return Ok(None);
    }
    let workers = journal.members().list(Role::Worker).await?;
    let records = journal.routes().list().await?;
    let routes: BTreeSet<&str> = cases.iter().map(|case| case.route.as_str()).collect();
    let needs_sending = cases.iter().all(|case| {
        case.request
            .as_ref()
            .is_none_or(|request| request.verb.sends())
    });
    let mut obstacles = Vec::new();
    for &route in &routes {
        let mut views = workers
            .iter()
            .filter_map(|worker| worker.routes.get(route))
            .peekable();
        if workers.is_empty() {
            return Ok(Some(
                "no worker is running; start `handoff run` or `handoff-worker`".to_owned(),
            ));
        } else if views.peek().is_none() {
            obstacles.push(format!(
                "no worker runs route {route}; enable it in the configuration"
            ));
        } else if needs_sending
            && records
                .iter()
                .any(|record| record.name == route && record.paused)
        {
            obstacles.push(format!(
                "route {route} is paused; run `handoff route resume {route}`"
            ));
        } else if let Some(cause) = views
            .find_map(|view| view.breaker.as_ref())
            .filter(|_| is_overdue)
        {
            obstacles.push(format!("route {route}'s breaker is open: {cause}"));
        }
    }
    Ok(match obstacles.len() {
        0 if is_overdue => Some("nothing has moved for a while; see `handoff status`".to_owned()),
        stuck if stuck == routes.len() || is_overdue => Some(obstacles.join("; ")),
        _ => None,
    })
}

/// Waits until each freed key has nothing left to release, or has run into another case.
async fn await_releases(
    journal: &Journal,
    mut freed: Vec<Case>,
    patience: Duration,
    report: &mut Report,
) -> Result<()> {
    let (mut least, mut front, mut moved) = (u64::MAX, Vec::new(), Instant::now());
    loop {
        let mut counts = journal.hospital().parked_counts().await?;
        freed.retain(|case| counts.contains_key(&journal.hospital().parked_subject(case)));
        if freed.is_empty() {
            return Ok(());
        }
        let subjects: BTreeSet<String> = freed
            .iter()
            .map(|case| journal.hospital().parked_subject(case))
            .collect();
        for case in journal.hospital().cases(None).await? {
            let subject = journal.hospital().parked_subject(&case);
            if case.state == State::Skipped {
                counts
                    .entry(subject)
                    .and_modify(|count| *count = count.saturating_sub(1));
            } else if case.state.holds_key() && subjects.contains(&subject) {
                counts.remove(&subject);
                report
                    .new_cases
                    .extend((case.state != State::Pending).then_some(case.id));
            }
        }
        let count = |case: &Case| {
            counts
                .get(&journal.hospital().parked_subject(case))
                .copied()
                .unwrap_or(0)
        };
        freed.retain(|case| count(case) > 0);
        let left = freed.iter().map(count).sum();
        // A busy key's line can move without getting shorter.
        let Some(watched) = freed.first() else {
            return Ok(());
        };
        let now_front: Vec<u64> = journal
            .hospital()
            .parked_with(watched, FRONT)
            .await?
            .into_iter()
            .map(|(id, _)| id)
            .collect();
        if left < least || !now_front.starts_with(&front) {
            (least, moved) = (left, Instant::now());
        }
        front = now_front;
        if let Some(obstacle) = obstacle(journal, &freed, moved.elapsed() > patience).await? {
            report.gave_up = Some(format!(
                "{left} parked events are still to be released: {obstacle}"
            ));
            return Ok(());
        }
        sleep(LOOK_EVERY).await;
    }
}
