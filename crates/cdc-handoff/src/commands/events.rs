//! `handoff events`.

use clap::Subcommand;
use handoff_core::text::printable;
use handoff_ops::events::{self, DeliveryStatus, Event, History, KeptIn, Progress, Query};

use crate::cli::{Common, Format};
use crate::terminal::{paragraph, print, print_json, progress_bar, width};
use crate::{Exit, Result, load};

#[derive(Subcommand)]
pub enum Command {
    /// Show the events of a record or a correlation id, or one event, with the status on each route
    Show {
        /// A record id, of 15 or 18 characters if it is Salesforce's; an event key; or a correlation id
        #[arg(value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        text: String,
        /// Show at most this many, the newest
        #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        limit: u32,
        /// Search the whole journal, as for the events of a source that has left the file
        #[arg(long)]
        all_shards: bool,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run(common: &Common, command: Command) -> Result<()> {
    let Command::Show {
        text,
        limit,
        all_shards,
        format,
    } = command;
    let (config, journal) = load::journal_despite_mistakes(common).await?;
    let query = Query {
        text,
        all_shards,
        limit: limit as usize,
    };
    let bar = progress_bar(100, "");
    let show = |progress: Progress| {
        bar.set_position((progress.fraction * 100.0) as u64);
        bar.set_message(match progress.searching {
            KeptIn::Journal => "of the journal",
            KeptIn::Hospital => "of the hospital",
            KeptIn::Archive => "of the archive",
            KeptIn::Case => "of the cases",
        });
    };
    let history = events::show(&config, &journal, &query, show).await?;
    drop(bar);
    if format.json {
        print_json(&history)?;
    } else if !history.events.is_empty() {
        print(Vec::from_iter(history.events.iter().map(event)).join("\n\n"));
    }
    print_caveats(&history);
    if !history.events.is_empty() {
        return Ok(());
    }
    let mut message = format!(
        "no event has the record id, event key or correlation id {:?}",
        query.text
    );
    if !all_shards {
        message += "; if its source has left the file, or it only looks like a record id, try --all-shards";
    }
    Err(Exit::Failed(message))
}

fn event(event: &Event) -> String {
    let mut rows = vec![
        ("event".to_owned(), origin(event)),
        ("correlation".to_owned(), event.correlation_id.clone()),
    ];
    if !event.changed.is_empty() {
        rows.push(("changed".to_owned(), event.changed.join(", ")));
    }
    for delivery in &event.routes {
        rows.push((format!("route {}", delivery.route), status(delivery)));
    }
    let widest = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    let width = width();
    let mut lines = vec![printable(&title(event), 400)];
    for (label, text) in rows {
        lines.push(paragraph(width, &format!("  {label:widest$}"), &text));
    }
    lines.join("\n")
}

fn title(event: &Event) -> String {
    let Event {
        sequence, entity, ..
    } = event;
    let time = event
        .commit_timestamp
        .as_deref()
        .unwrap_or("(time unknown)");
    let change = event.change_type.as_str();
    let record = event.record_id.as_deref().unwrap_or_default();
    format!("seq {sequence}  {time}  {change} {entity} {record}")
}

fn origin(event: &Event) -> String {
    let mut text = format!("{}, from {}", event.event_key, event.source);
    if let Some(reason) = &event.reason {
        text += &format!(" ({reason})");
    }
    text += match event.kept_in {
        KeptIn::Journal => "",
        KeptIn::Hospital => ", now only in the hospital",
        KeptIn::Archive => ", now only in the archive",
        KeptIn::Case => ", now only in a case",
    };
    text
}

fn status(delivery: &DeliveryStatus) -> String {
    let mut text = delivery.status.to_string();
    if let Some(id) = delivery.case {
        text += &format!(" (case {id})");
    }
    if let Some(note) = &delivery.note {
        text += &format!(": {note}");
    }
    text
}

/// Says what the search could not see.
fn print_caveats(history: &History) {
    if history.has_more {
        eprintln!("There are older events; raise --limit to see them.");
    }
    if let Some(since) = &history.kept_since {
        eprintln!("The journal reaches back to {since}.");
    }
    if let Some(error) = &history.archive_error {
        eprintln!(
            "The archive cannot be read from here: {}",
            printable(error, 600)
        );
    }
}
