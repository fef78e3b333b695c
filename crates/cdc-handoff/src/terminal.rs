//! Data to stdout; questions and progress to stderr.

use std::fmt::Display;
use std::io::{IsTerminal, Write};

use comfy_table::{ContentArrangement, Table, presets};
use handoff_core::text::printable;
pub use handoff_core::text::{count, span};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use serde::Serialize;

use crate::cli::Consent;
use crate::{Exit, Result};

pub const WIDEST_CELL: usize = 100;
/// The limit in a table of one or two columns, which holds running text.
const LONGEST_TEXT: usize = 2000;

/// Prints a line. It is no error if the reader has seen enough and gone, as `head` does.
pub fn print(text: impl Display) {
    drop(writeln!(std::io::stdout().lock(), "{text}"));
}

/// Indented JSON that is safe to show on a terminal.
pub fn json(value: &impl Serialize) -> Result<String> {
    let json =
        serde_json::to_string_pretty(value).map_err(|error| Exit::Failed(error.to_string()))?;
    // JSON escapes the ASCII controls, but terminals act on the C1 range too.
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if ('\u{7f}'..='\u{9f}').contains(&c) {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    Ok(safe)
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    json(value).map(print)
}

/// Aligned columns. A table of two columns, a label and a text, is wrapped to fit the terminal.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let width = if N == 2 { columns() } else { None };
    render(width, header, rows)
}

/// Aligned columns, with cells wrapped so that the table fits `width`.
pub fn table_within<const N: usize>(
    width: u16,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    render(Some(width), header, rows)
}

/// A label, and beside it wrapped text. Only the text is made printable.
pub fn paragraph(width: u16, label: &str, text: &str) -> String {
    wrap_after(width, &format!("{label}  "), text)
}

/// Wraps `text` into the room that `prefix` leaves, and indents its later lines as far.
fn wrap_after(width: u16, prefix: &str, text: &str) -> String {
    let indent = prefix.chars().count();
    let room = width.saturating_sub(indent as u16).max(20);
    let wrapped = table_within(room, [""], [[text.to_owned()]]);
    let indented = wrapped.replace('\n', &format!("\n{:indent$}", ""));
    format!("{prefix}{indented}")
}

/// Breaks the lines that are too long for the terminal between words, and keeps their indents.
pub fn wrapped(text: &str) -> String {
    let width = width();
    let wrap = |line: &str| {
        if line.chars().count() <= width.into() {
            return line.to_owned();
        }
        let indent = &line[..line.len() - line.trim_start().len()];
        wrap_after(width, indent, line)
    };
    Vec::from_iter(text.lines().map(wrap)).join("\n")
}

/// The terminal's width or, for a pipe, one so large that nothing is wrapped.
pub fn width() -> u16 {
    columns().unwrap_or(4000)
}

/// Cells may come from outside, so they are made printable here.
fn render<const N: usize>(
    width: Option<u16>,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if header.iter().any(|title| !title.is_empty()) {
        table.set_header(header);
    }
    let limit = if N > 2 { WIDEST_CELL } else { LONGEST_TEXT };
    for row in rows {
        table.add_row(row.map(|cell| printable(&cell, limit)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    if let Some(width) = width {
        table.set_content_arrangement(ContentArrangement::Dynamic);
        table.set_width(width);
    }
    table.trim_fmt()
}

/// The width of the terminal, if stdout is one.
pub fn columns() -> Option<u16> {
    dialoguer::console::Term::stdout()
        .size_checked()
        .map(|(_, columns)| columns)
}

/// Such as `3m`.
pub fn age(since: Timestamp) -> String {
    span(Timestamp::now().duration_since(since).as_secs())
}

/// Whether to go on, after the command has shown what it would do.
pub fn agreed(consent: Consent, question: &str) -> Result<bool> {
    if consent.dry_run || consent.yes {
        return Ok(!consent.dry_run);
    }
    if !std::io::stdin().is_terminal() {
        return Err(Exit::Usage(
            "there is no terminal to ask on; pass --yes to go ahead, or --dry-run".to_owned(),
        ));
    }
    let prompt = dialoguer::Confirm::new().with_prompt(question);
    match prompt.default(false).interact() {
        Ok(true) => Ok(true),
        Ok(false) | Err(_) => Err(Exit::Failed("nothing was changed".to_owned())),
    }
}

/// Drawn only on a terminal.
pub fn progress_bar(length: u64, unit: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:40} {human_pos}/{human_len} {msg} ({elapsed})");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length)
        .with_style(style)
        .with_message(unit)
        .with_finish(indicatif::ProgressFinish::AndClear)
}
