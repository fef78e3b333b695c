//! A list of cases as text.

use handoff_core::hospital::Case;
use handoff_core::text::printable;
use handoff_ops::hospital::{self, Group, Listed};

use super::case_view::subject;
use crate::terminal::{age, columns, count, table};

/// More cases than this are grouped by cause.
const MANY: usize = 10;
const CAUSES_SHOWN: usize = 10;
const RESPONSES_SHOWN: usize = 3;
const COLUMNS: [&str; 6] = ["CASE", "ROUTE", "STATE", "RECORD", "AGE", "BEHIND"];

/// With `each`, every case gets one line, which suits grep. Otherwise a case's error is on a second
/// line, which suits a narrow terminal.
pub fn list(cases: &[Listed], each: bool) -> String {
    if cases.is_empty() {
        return "No cases.".to_owned();
    }
    if !each && cases.len() > MANY {
        return grouped(cases);
    }
    let table = table(COLUMNS, cases.iter().map(row));
    let width = table.lines().map(str::len).max().unwrap_or(0);
    let mut rows = table.lines();
    let mut text = rows.next().unwrap_or_default().to_owned();
    if each {
        text = format!("{text:width$}  ERROR");
    }
    for (row, listed) in rows.zip(cases) {
        let cause = cause(&listed.case);
        if each {
            text += &format!("\n{row:width$}  {cause}");
        } else {
            text += &format!("\n{row}\n{}", indented(&cause));
        }
    }
    text
}

fn row(listed: &Listed) -> [String; 6] {
    let case = &listed.case;
    [
        case.id.to_string(),
        case.route.clone(),
        case.state.as_str().to_owned(),
        subject(case),
        age(case.first_failure),
        listed.parked_behind.to_string(),
    ]
}

fn cause(case: &Case) -> String {
    match &case.response {
        Some(response) => format!("{}: {response}", case.error),
        None => case.error.clone(),
    }
}

fn grouped(cases: &[Listed]) -> String {
    let groups = hospital::group(cases);
    let mut sections = Vec::from_iter(groups.iter().take(CAUSES_SHOWN).map(group));
    let mut total = format!(
        "{} with {}",
        count(cases.len(), "case"),
        count(groups.len(), "cause")
    );
    if groups.len() > CAUSES_SHOWN {
        total += ", of which these are the largest";
    }
    let hint = "Narrow them with --error, --route, --state or --record, or see all with --each.";
    sections.push(format!("{total}.\n{hint}"));
    sections.join("\n\n")
}

fn group(group: &Group) -> String {
    let Case { route, error, .. } = group.example;
    let size = count(group.cases, "case");
    let state = group.example.state.as_str();
    let age = age(group.oldest);
    let behind = group.parked_behind;
    let mut lines = vec![
        format!("{size}, {state} on {route}, for {age}, with {behind} behind"),
        indented(error),
    ];
    for kind in group.responses.iter().take(RESPONSES_SHOWN) {
        let id = kind.example.id;
        let response = kind.example.response.as_deref().unwrap_or("no response");
        let line = format!("{} like case {id}: {response}", kind.cases);
        lines.push(indented(&line));
    }
    let hidden = group.responses.iter().skip(RESPONSES_SHOWN);
    let others: usize = hidden.map(|kind| kind.cases).sum();
    if others > 0 {
        lines.push(indented(&format!("{others} with other responses")));
    }
    lines.join("\n")
}

/// One line, cut to the terminal's width if there is one.
fn indented(text: &str) -> String {
    const INDENT: &str = "    ";
    let columns = columns().map_or(usize::MAX, usize::from);
    let room = columns.saturating_sub(INDENT.len() + 1);
    format!("{INDENT}{}", printable(text, room))
}
