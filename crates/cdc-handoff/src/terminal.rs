//! Data to stdout; questions and progress to stderr.

use std::fmt::Display;
use std::io::{IsTerminal, Write};

use handoff_core::text::printable;
pub use handoff_core::text::{count, span};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use serde::Serialize;

use crate::cli::Consent;
use crate::{Exit, Result};

const WIDEST_CELL: usize = 100;

/// A reader that has seen enough, such as `head`, is no error.
pub fn print(text: impl Display) {
    drop(writeln!(std::io::stdout().lock(), "{text}"));
}

pub fn json(value: &impl Serialize) -> Result<String> {
    let json =
        serde_json::to_string_pretty(value).map_err(|error| Exit::Failed(error.to_string()))?;
    // JSON escapes the ASCII controls, but terminals act on the C1 range too.
    let escape = |c: char| {
        if ('\u{7f}'..='\u{9f}').contains(&c) {
            format!("\\u{:04x}", u32::from(c))
        } else {
            c.to_string()
        }
    };
    Ok(json.chars().map(escape).collect())
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    json(value).map(print)
}

/// Aligned columns. Cells may come from outside, so they are made printable here.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    grid(header, rows).trim_fmt()
}

/// The same, with cells wrapped so that it fits.
pub fn table_within<const N: usize>(
    width: u16,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    grid(header, rows)
        .set_content_arrangement(comfy_table::ContentArrangement::Dynamic)
        .set_width(width)
        .trim_fmt()
}

/// Wrapped text that hangs from a label of ours.
pub fn paragraph(width: u16, label: &str, text: &str) -> String {
    let indent = label.chars().count() + 2;
    let wrapped = table_within(
        width.saturating_sub(indent as u16).max(20),
        [""],
        [[text.to_owned()]],
    );
    format!(
        "{label}  {}",
        wrapped.replace('\n', &format!("\n{:indent$}", ""))
    )
}

/// The terminal's, or so much that nothing is wrapped for a pipe.
pub fn width() -> u16 {
    columns().unwrap_or(4000)
}

fn grid<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> comfy_table::Table {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    if header.iter().any(|title| !title.is_empty()) {
        table.set_header(header);
    }
    table.add_rows(
        rows.into_iter()
            .map(|row| row.map(|cell| printable(&cell, if N > 2 { WIDEST_CELL } else { 2000 }))),
    );
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 2)));
    if let Some(columns) = columns().filter(|_| N == 2) {
        table
            .set_content_arrangement(comfy_table::ContentArrangement::Dynamic)
            .set_width(columns);
    }
    table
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
    match dialoguer::Confirm::new()
        .with_prompt(question)
        .default(false)
        .interact()
    {
        Ok(true) => Ok(true),
        Ok(false) | Err(_) => Err(Exit::Failed("nothing was changed".to_owned())),
    }
}

/// Drawn only on a terminal.
pub fn progress_bar(length: u64, unit: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:40} {human_pos}/{human_len} {msg} ({elapsed})");
    let bar =
        ProgressBar::new(length).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.with_message(unit)
        .with_finish(indicatif::ProgressFinish::AndClear)
}
