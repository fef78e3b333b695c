//! Cases as text.

use handoff_core::hospital::{Case, State};
use handoff_core::time;
use handoff_ops::hospital::{self, Detail, Listed};

use crate::Result;
use crate::terminal::{age, count, json, table};

const MANY: usize = 20;

pub fn list(cases: &[Listed], each: bool) -> String {
    if cases.is_empty() {
        return "No cases.".to_owned();
    }
    if each || cases.len() <= MANY {
        let rows = cases.iter().map(|Listed { case, parked_behind }| {
            let (state, record) = (case.state.as_str().to_owned(), subject(case));
            let (id, tries, behind) = (case.id.to_string(), case.attempts.to_string(), parked_behind.to_string());
            [id, case.route.clone(), state, record, age(case.first_failure), tries, behind, case.error.clone()]
        });
        return table(["CASE", "ROUTE", "STATE", "RECORD", "AGE", "TRIES", "BEHIND", "ERROR"], rows);
    }
    let groups = hospital::group(cases);
    let rows = groups.iter().take(MANY).map(|group| {
        let (case, cases, behind) = (group.example, group.cases.to_string(), group.parked_behind.to_string());
        [
            cases,
            case.route.clone(),
            case.state.as_str().to_owned(),
            age(group.oldest),
            behind,
            case.id.to_string(),
            case.error.clone(),
        ]
    });
    format!(
        "{}\n\n{} with {}{}. Narrow them with --route, --state, --error or --record, or list them all with --each.",
        table(["CASES", "ROUTE", "STATE", "OLDEST", "BEHIND", "EXAMPLE", "ERROR"], rows),
        count(cases.len(), "case"),
        count(groups.len(), "cause"),
        if groups.len() > MANY { ", of which these are the largest" } else { "" },
    )
}

fn subject(case: &Case) -> String {
    format!("{} {}", case.entity, case.record_id.as_deref().unwrap_or_default())
}

pub fn detail(Detail { listed: Listed { case, parked_behind }, event, waiting }: &Detail) -> Result<String> {
    let stage = format!("{:?}", case.stage).to_lowercase();
    let facts = [
        ("Case", Some(format!("{}, {}", case.id, case.state.as_str()))),
        ("Route", Some(format!("{} ({}), shard {}", case.route, case.target, case.shard))),
        ("Change", Some(format!("{} of {}, from {}", case.change_type.as_str(), subject(case).trim(), case.topic))),
        ("Error", case.class.map(|class| format!("{} ({class:?}, at stage {stage})", case.error))),
        ("Response", case.response.clone()),
        (
            "Attempts",
            Some(format!(
                "{}, the first {} ago, the last {} ago",
                case.attempts,
                age(case.first_failure),
                age(case.last_failure)
            )),
        ),
        ("Next attempt", case.next_attempt.map(time::format)),
        (
            "Asked",
            case.request.as_ref().map(|request| format!("{}, by {}, not done yet", request.verb.name(), request.who)),
        ),
        ("Event key", Some(case.event_key.clone())),
        (
            "Sent instead",
            case.replacement
                .as_ref()
                .map(|new| format!("{}{}", new.event_key, if new.refetch { ", from current state" } else { "" })),
        ),
        ("Sequence key", Some(case.sequence_key.clone())),
        ("Correlation id", Some(case.correlation_id.clone())),
        ("Replay id", case.replay_id.clone()),
    ];
    let mut sections =
        vec![table(["", ""], facts.into_iter().filter_map(|(name, fact)| Some([name.to_owned(), fact?])))];
    let history = case.history.iter().map(|entry| {
        [time::format(entry.at), entry.who.clone(), entry.what.clone(), entry.why.clone().unwrap_or_default()]
    });
    sections.push(table(["WHEN", "WHO", "WHAT", "WHY"], history));
    if let Some(event) = event {
        sections.push(format!("Event:\n{}", json(event)?));
    }
    if *parked_behind > 0 {
        let rows = waiting.iter().map(|event| {
            let (committed, record) =
                (time::format(event.commit_timestamp), event.record_id.clone().unwrap_or_default());
            [committed, event.change_type.as_str().to_owned(), record, event.changed.join(", ")]
        });
        let rows = table(["COMMITTED", "CHANGE", "RECORD", "FIELDS"], rows);
        sections.push(format!("Parked behind it: {}\n{rows}", count(*parked_behind, "event")));
    }
    sections.extend(advice(case));
    Ok(sections.join("\n\n"))
}

fn advice(case: &Case) -> Option<String> {
    let command = |verb| format!("`handoff hospital {verb} {}`", case.id);
    Some(match case.state {
        State::Resolved | State::Discarded | State::Pending => return None,
        State::RetryableError => format!("It will be retried by itself; {} does so now.", command("retry")),
        State::Skipped => format!("It holds nothing up. {} sends it after all.", command("retry")),
        _ if case.needs_review => {
            format!("The target may have acted on it. If it has, {}; if not, {}.", command("discard"), command("retry"))
        }
        _ if case.is_refetchable() => {
            format!(
                "If the target is mended, {}. If the record is mended in Salesforce, {}.",
                command("retry"),
                command("collapse")
            )
        }
        _ => format!("If the target is mended, {}. To change the event, {}.", command("retry"), command("repair")),
    })
}
