//! Cases as text.

use handoff_core::hospital::{Case, State};
use handoff_core::text::printable;
use handoff_core::time;
use handoff_ops::hospital::{self, Detail, Listed};

use crate::terminal::{age, columns, count, table};

const MANY: usize = 10;
const CAUSES_SHOWN: usize = 10;
const RESPONSES_SHOWN: usize = 3;
const WAITING_SHOWN: usize = 5;
/// What is left of 80 columns.
const CHANGED_CHARS: usize = 24;

pub fn list(cases: &[Listed], each: bool) -> String {
    let facts = |Listed {
                     case,
                     parked_behind,
                 }: &Listed| {
        let (id, state) = (case.id.to_string(), case.state.as_str().to_owned());
        [
            id,
            case.route.clone(),
            state,
            subject(case),
            age(case.first_failure),
            parked_behind.to_string(),
        ]
    };
    if cases.is_empty() {
        return "No cases.".to_owned();
    }
    if !each && cases.len() > MANY {
        return grouped(cases);
    }
    let table = table(
        ["CASE", "ROUTE", "STATE", "RECORD", "AGE", "BEHIND"],
        cases.iter().map(facts),
    );
    let causes = cases
        .iter()
        .map(|Listed { case, .. }| match &case.response {
            Some(response) => format!("{}: {response}", case.error),
            None => case.error.clone(),
        });
    let (mut rows, width) = (
        table.lines(),
        table.lines().map(str::len).max().unwrap_or(0),
    );
    let header = rows.next().unwrap_or_default();
    // One line for each case suits grep. Two fit a narrow terminal.
    let lines = rows.zip(causes).map(|(row, cause)| match each {
        true => format!("{row:width$}  {cause}"),
        false => format!("{row}\n{}", indented(&cause)),
    });
    lines.fold(
        if each {
            format!("{header:width$}  ERROR")
        } else {
            header.to_owned()
        },
        |all, line| all + "\n" + &line,
    )
}

fn grouped(cases: &[Listed]) -> String {
    let groups = hospital::group(cases);
    let mut text = String::new();
    for group in groups.iter().take(CAUSES_SHOWN) {
        let Case {
            route,
            state,
            error,
            ..
        } = group.example;
        let (size, state, oldest) = (
            count(group.cases, "case"),
            state.as_str(),
            age(group.oldest),
        );
        text += &format!(
            "{size}, {state} on {route}, for {oldest}, with {} behind\n",
            group.parked_behind
        );
        text += &format!("{}\n", indented(error));
        for (example, alike) in group.responses.iter().take(RESPONSES_SHOWN) {
            let said = example.response.as_deref().unwrap_or("no response");
            text += &format!(
                "{}\n",
                indented(&format!("{alike} like case {}: {said}", example.id))
            );
        }
        let others: usize = group
            .responses
            .iter()
            .skip(RESPONSES_SHOWN)
            .map(|(_, alike)| alike)
            .sum();
        if others > 0 {
            text += &format!("{}\n", indented(&format!("{others} with other responses")));
        }
        text += "\n";
    }
    format!(
        "{text}{} with {}{}.\nNarrow them with --error, --route, --state or --record, or see all with --each.",
        count(cases.len(), "case"),
        count(groups.len(), "cause"),
        if groups.len() > CAUSES_SHOWN {
            ", of which these are the largest"
        } else {
            ""
        },
    )
}

/// One line, cut to the terminal's width if there is one.
fn indented(text: &str) -> String {
    const INDENT: &str = "    ";
    let columns = columns().map_or(usize::MAX, usize::from);
    format!(
        "{INDENT}{}",
        printable(text, columns.saturating_sub(INDENT.len() + 1))
    )
}

fn subject(case: &Case) -> String {
    format!(
        "{} {}",
        case.entity,
        case.record_id.as_deref().unwrap_or_default()
    )
}

pub fn detail(
    Detail {
        listed: Listed {
            case,
            parked_behind,
        },
        event,
        waiting,
    }: &Detail,
) -> String {
    let stage = format!("{:?}", case.stage).to_lowercase();
    let facts = [
        (
            "Case",
            Some(format!("{}, {}", case.id, case.state.as_str())),
        ),
        (
            "Route",
            Some(format!(
                "{} ({}), shard {}",
                case.route, case.target, case.shard
            )),
        ),
        (
            "Change",
            Some(format!(
                "{} of {}",
                case.change_type.as_str(),
                subject(case).trim()
            )),
        ),
        (
            "From",
            Some(format!(
                "{}, at journal sequence {}",
                case.topic, case.journal_sequence
            )),
        ),
        (
            "Error",
            case.class
                .map(|class| format!("{} ({class:?}, at stage {stage})", case.error)),
        ),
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
            case.request.as_ref().map(|request| {
                format!("{}, by {}, not done yet", request.verb.name(), request.who)
            }),
        ),
        ("Event key", Some(case.event_key.clone())),
        (
            "Sent instead",
            case.replacement.as_ref().map(|new| {
                format!(
                    "{}{}",
                    new.event_key,
                    if new.refetch {
                        ", from current state"
                    } else {
                        ""
                    }
                )
            }),
        ),
        (
            "Sequence key",
            Some(case.sequence_key.clone()).filter(|key| Some(key) != case.record_id.as_ref()),
        ),
        ("Correlation id", Some(case.correlation_id.clone())),
        ("Replay id", case.replay_id.clone()),
    ];
    let mut sections = vec![table(
        ["", ""],
        facts
            .into_iter()
            .filter_map(|(name, fact)| Some([name.to_owned(), fact?])),
    )];
    let history = case.history.iter().map(|entry| {
        [
            time::format(entry.at),
            entry.who.clone(),
            entry.what.as_str().to_owned(),
            entry.why.clone().unwrap_or_default(),
        ]
    });
    sections.push(table(["WHEN", "WHO", "WHAT", "WHY"], history));
    match event {
        Some(event) if event.fields.is_empty() => {
            sections.push("No field values are stored.".to_owned())
        }
        Some(event) => {
            let fields = event
                .fields
                .iter()
                .map(|(name, value)| [name.clone(), value.to_string()]);
            sections.push(table(["FIELD", "VALUE"], fields));
        }
        None => {}
    }
    if *parked_behind > 0 {
        let rows = waiting.iter().take(WAITING_SHOWN).map(|event| {
            let (committed, record) = (
                time::format(event.commit_timestamp),
                event.record_id.clone().unwrap_or_default(),
            );
            let changed = event
                .changed
                .iter()
                .map(String::as_str)
                .filter(|name| !name.starts_with("LastModified"));
            let changed = printable(&changed.collect::<Vec<_>>().join(", "), CHANGED_CHARS);
            [
                committed,
                event.change_type.as_str().to_owned(),
                record,
                changed,
            ]
        });
        let rows = table(["COMMITTED", "CHANGE", "RECORD", "FIELDS"], rows);
        let part = if *parked_behind > WAITING_SHOWN as u64 {
            ", starting with"
        } else {
            ""
        };
        sections.push(format!(
            "Parked behind it: {}{part}\n{rows}",
            count(*parked_behind, "event")
        ));
    }
    sections.extend(advice(case));
    sections.join("\n\n")
}

fn advice(case: &Case) -> Option<String> {
    let (mended, edit) = (
        ("retry", "if the target is mended"),
        ("repair", "to edit the event"),
    );
    let options: &[(&str, &str)] = match case.state {
        State::Resolved | State::Discarded | State::Pending => return None,
        State::RetryableError => &[("retry", "to try now; it is also retried by itself")],
        State::Skipped => &[("retry", "to send it after all; it holds nothing up")],
        _ if case.needs_review => &[
            ("discard", "if the target has acted on it, as it may have"),
            ("retry", "if not"),
        ],
        _ if case.is_refetchable() => &[
            mended,
            ("collapse", "if the record is mended in Salesforce"),
            edit,
        ],
        _ => &[mended, edit],
    };
    let rows = options.iter().map(|(verb, when)| {
        [
            format!("handoff hospital {verb} {}", case.id),
            format!("# {when}"),
        ]
    });
    Some(table(["", ""], rows))
}
