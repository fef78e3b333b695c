//! A list of cases as text.

use futures_util::TryStreamExt;
use handoff_core::hospital::Case;
use handoff_core::text::printable;
use handoff_journal::Journal;
use handoff_ops::hospital::{Group, Matches, Row, Summary, read_cases};

use super::case_view::subject;
use crate::Result;
use crate::terminal::{WIDEST_CELL, age, count, json, print, wrapped};

/// More cases than this are grouped by cause.
const MANY: usize = 10;
const CAUSES_SHOWN: usize = 10;
const RESPONSES_SHOWN: usize = 3;
const LONGEST_CAUSE: usize = 1500;
const COLUMNS: [&str; 6] = ["CASE", "ROUTE", "STATE", "RECORD", "AGE", "BEHIND"];

/// A case's error is on a second line, which suits a narrow terminal.
pub async fn list(journal: &Journal, cases: &Matches) -> Result<String> {
    if cases.rows.is_empty() {
        return Ok("No cases.".to_owned());
    }
    if cases.rows.len() > MANY {
        return Ok(grouped(cases));
    }
    let widths = widths(cases);
    let mut text = aligned(COLUMNS, widths).trim_end().to_owned();
    each_line(journal, cases, widths, |line, cause| {
        text += &format!("\n{}\n{}", line.trim_end(), indented(cause))
    })
    .await?;
    Ok(text)
}

/// Every case gets one line, which suits grep.
pub async fn print_each(journal: &Journal, cases: &Matches) -> Result<()> {
    let widths = widths(cases);
    print(wrapped(&(aligned(COLUMNS, widths) + "ERROR")));
    each_line(journal, cases, widths, |line, cause| {
        print(wrapped(&(line + &printable(cause, LONGEST_CAUSE))))
    })
    .await
}

/// An array of whole cases. It is printed as they are read, since they may not fit in memory.
pub async fn print_json(journal: &Journal, cases: &Matches) -> Result<()> {
    let mut whole = read_cases(journal, &cases.rows);
    let mut next = whole.try_next().await?;
    print(if next.is_some() { "[" } else { "[]" });
    while let Some(listed) = next {
        next = whole.try_next().await?;
        let end = if next.is_some() { "," } else { "\n]" };
        print(format!("  {}{end}", json(&listed)?.replace('\n', "\n  ")));
    }
    Ok(())
}

/// Gives `show` each case's columns and its whole cause.
async fn each_line(
    journal: &Journal,
    cases: &Matches,
    widths: [usize; 6],
    mut show: impl FnMut(String, &str),
) -> Result<()> {
    let mut rows = cases.rows.iter();
    let mut whole = read_cases(journal, &cases.rows);
    while let Some(listed) = whole.try_next().await? {
        if let Some(row) = rows.find(|row| row.case.id == listed.case.id) {
            show(aligned(cells(row), widths), &cause(&listed.case));
        }
    }
    Ok(())
}

fn widths(cases: &Matches) -> [usize; 6] {
    let mut widths = COLUMNS.map(str::len);
    for row in &cases.rows {
        for (width, cell) in widths.iter_mut().zip(cells(row)) {
            *width = cell.chars().count().max(*width);
        }
    }
    widths
}

fn aligned(cells: [impl AsRef<str>; 6], widths: [usize; 6]) -> String {
    let padded = cells.iter().zip(widths);
    padded
        .map(|(cell, width)| format!("{:width$}  ", cell.as_ref()))
        .collect()
}

fn cells(row: &Row) -> [String; 6] {
    let case = &row.case;
    [
        case.id.to_string(),
        case.route.to_string(),
        case.state.as_str().to_owned(),
        printable(
            &subject(&case.entity, case.record_id.as_deref()),
            WIDEST_CELL,
        ),
        age(case.first_failure),
        row.parked_behind.to_string(),
    ]
}

fn cause(case: &Case) -> String {
    match &case.response {
        Some(response) => format!("{}: {response}", case.error),
        None => case.error.clone(),
    }
}

fn grouped(cases: &Matches) -> String {
    let groups = cases.groups();
    let mut sections = Vec::from_iter(groups.iter().take(CAUSES_SHOWN).map(group));
    let mut total = format!(
        "{} with {}",
        count(cases.rows.len(), "case"),
        count(groups.len(), "cause")
    );
    if groups.len() > CAUSES_SHOWN {
        total += ", of which these are the largest";
    }
    let hint = "Narrow them with --cause, --error, --route or --record, or see all with --each.";
    sections.push(format!("{total}.\n{hint}"));
    sections.join("\n\n")
}

fn group(group: &Group) -> String {
    let Summary { route, error, .. } = &*group.example;
    let size = count(group.cases, "case");
    let state = group.example.state.as_str();
    let age = age(group.oldest);
    let behind = group.parked_behind;
    let mut lines = vec![
        format!("{size}, {state} on {route}, for {age}, with {behind} behind"),
        indented(&format!("cause {}: {error}", group.id)),
    ];
    for kind in group.responses.iter().take(RESPONSES_SHOWN) {
        let id = kind.example.id;
        let response = kind.example.response.as_deref().unwrap_or("no response");
        let line = format!(
            "cause {}, {} like case {id}: {response}",
            kind.id, kind.cases
        );
        lines.push(indented(&line));
    }
    let hidden = group.responses.iter().skip(RESPONSES_SHOWN);
    let others: usize = hidden.map(|kind| kind.cases).sum();
    if others > 0 {
        lines.push(indented(&format!("{others} with other responses")));
    }
    lines.join("\n")
}

fn indented(cause: &str) -> String {
    format!("    {}", printable(cause, LONGEST_CAUSE))
}
