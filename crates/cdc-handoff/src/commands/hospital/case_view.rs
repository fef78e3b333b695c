//! One case as text.

use handoff_core::Envelope;
use handoff_core::hospital::Case;
use handoff_core::text::printable;
use handoff_core::time;
use handoff_ops::hospital::{self, Change, Detail};

use serde_json::Value;

use crate::terminal::{age, count, table};

const WAITING_SHOWN: usize = 5;
/// What the other columns leave of 80.
const CHANGED_CHARS: usize = 24;

pub fn detail(detail: &Detail) -> String {
    let case = &detail.listed.case;
    let mut sections = vec![facts(case), history(case)];
    sections.extend(detail.event.as_ref().map(fields));
    if !detail.repaired.is_empty() {
        sections.push(repair(&detail.repaired));
    }
    if detail.listed.parked_behind > 0 {
        sections.push(waiting(detail.listed.parked_behind, &detail.waiting));
    }
    sections.extend(remedies(case));
    sections.join("\n\n")
}

/// What a case's event is about: its entity and its record.
pub fn subject(entity: &str, record_id: Option<&str>) -> String {
    match record_id {
        Some(id) => format!("{entity} {id}"),
        None => entity.to_owned(),
    }
}

fn facts(case: &Case) -> String {
    let Case {
        route,
        target,
        shard,
        topic,
        journal_sequence,
        attempts,
        error,
        ..
    } = case;
    let mut rows = Vec::new();
    let mut add = |label: &str, fact: &str| rows.push([label.to_owned(), fact.to_owned()]);
    add("Case", &format!("{}, {}", case.id, case.state.as_str()));
    add("Route", &format!("{route} ({target}), shard {shard}"));
    let change = case.change_type.as_str();
    let subject = subject(&case.entity, case.record_id.as_deref());
    add("Change", &format!("{change} of {}", subject.trim()));
    add(
        "From",
        &format!("{topic}, at journal sequence {journal_sequence}"),
    );
    if let Some(class) = case.class {
        let stage = format!("{:?}", case.stage).to_lowercase();
        add("Error", &format!("{error} ({class:?}, at stage {stage})"));
    }
    if let Some(request) = &case.failed_request {
        add("Request", &format!("{} {}", request.method, request.url));
        if let Some(body) = &request.body {
            add("Body", body);
        }
    }
    if let Some(response) = &case.response {
        add("Response", response);
    }
    let first = age(case.first_failure);
    let last = age(case.last_failure);
    add(
        "Attempts",
        &format!("{attempts}, the first {first} ago, the last {last} ago"),
    );
    if let Some(next) = case.next_attempt {
        add("Next attempt", &time::format(next));
    }
    if let Some(request) = &case.request {
        let verb = request.verb.name();
        add(
            "Asked",
            &format!("{verb}, by {}, not done yet", request.who),
        );
    }
    add("Event key", &case.event_key);
    if let Some(new) = &case.replacement {
        let origin = if new.refetch {
            ", from current state"
        } else {
            ""
        };
        add("Sent instead", &format!("{}{origin}", new.event_key));
    }
    if case.record_id.as_ref() != Some(&case.sequence_key) {
        add("Sequence key", &case.sequence_key);
    }
    add("Correlation id", &case.correlation_id);
    if let Some(replay_id) = &case.replay_id {
        add("Replay id", replay_id);
    }
    table(["", ""], rows)
}

fn history(case: &Case) -> String {
    let rows = case.history.iter().map(|entry| {
        let what = match &entry.changed[..] {
            [] => entry.what.as_str().to_owned(),
            names => format!("{} of {}", entry.what.as_str(), names.join(", ")),
        };
        [
            time::format(entry.at),
            entry.who.clone(),
            what,
            entry.why.clone().unwrap_or_default(),
        ]
    });
    table(["WHEN", "WHO", "WHAT", "WHY"], rows)
}

fn fields(event: &Envelope) -> String {
    if event.fields.is_empty() {
        return "No field values are stored.".to_owned();
    }
    let rows = event
        .fields
        .iter()
        .map(|(name, value)| [name.clone(), value.to_string()]);
    table(["FIELD", "VALUE"], rows)
}

pub fn repair(changes: &[Change]) -> String {
    let shown = |value: &Option<Value>| value.as_ref().map_or("-".to_owned(), Value::to_string);
    let rows = changes.iter().map(|change| {
        [
            change.name.clone(),
            shown(&change.before),
            shown(&change.after),
        ]
    });
    table(["REPAIRED", "BEFORE", "AFTER"], rows)
}

/// The first few of the events that are parked behind the case.
fn waiting(total: u64, events: &[Envelope]) -> String {
    let mut title = format!("Parked behind it: {}", count(total, "event"));
    if total > WAITING_SHOWN as u64 {
        title += ", starting with";
    }
    let rows = events.iter().take(WAITING_SHOWN).map(waiting_row);
    let table = table(["COMMITTED", "CHANGE", "RECORD", "FIELDS"], rows);
    format!("{title}\n{table}")
}

fn waiting_row(event: &Envelope) -> [String; 4] {
    let mut changed = event.changed.clone();
    // These change every time, and would crowd out the rest.
    changed.retain(|name| !name.starts_with("LastModified"));
    [
        time::format(event.commit_timestamp),
        event.change_type.as_str().to_owned(),
        event.record_id.clone().unwrap_or_default(),
        printable(&changed.join(", "), CHANGED_CHARS),
    ]
}

/// Command lines that are ready to copy.
fn remedies(case: &Case) -> Option<String> {
    let remedies = hospital::remedies(case);
    if remedies.is_empty() {
        return None;
    }
    let rows = remedies.iter().map(|remedy| {
        let command = format!("handoff hospital {} {}", remedy.action.as_str(), case.id);
        [command, format!("# {}", remedy.when)]
    });
    Some(table(["", ""], rows))
}
