use std::collections::HashMap;

use clap::Subcommand;
use handoff_core::text::printable;
use handoff_core::{Envelope, Verdict};
use handoff_ops::events::{self, Event, History, Kept, Query};
use handoff_worker::Preview;

use crate::cli::{Common, Format};
use crate::terminal::{paragraph, print, print_json, width};
use crate::{Exit, Result, load};

#[derive(Subcommand)]
pub enum Command {
    /// Show a record's events, or one event, with its status on each route
    Show {
        /// A record id, of 15 or 18 characters if it is Salesforce's, or an event key
        #[arg(value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        text: String,
        /// Show at most this many, the newest
        #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        limit: u32,
        /// Search the whole journal, for events from before a source was removed or its key changed
        #[arg(long)]
        all_shards: bool,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run(
    common: &Common,
    Command::Show {
        text,
        limit,
        all_shards,
        format,
    }: Command,
) -> Result<()> {
    let (config, journal) = load::journal(common).await?;
    // A route that does not compile here may still be looked into.
    let previews: HashMap<_, _> = config
        .routes
        .iter()
        .map(|(name, route)| (&**name, Preview::new(route)))
        .collect();
    let judge = async |route: &str, envelope: &Envelope| match previews.get(route) {
        Some(Ok(preview)) => preview.verdict(envelope).await,
        _ => Verdict::Unknown("the route's jq does not compile; see `handoff check`"),
    };
    let query = Query {
        text: text.trim().to_owned(),
        all_shards,
        limit: limit as usize,
    };
    let history = events::show(&config, &journal, &query, judge).await?;
    if format.json {
        print_json(&history)?;
    } else if !history.events.is_empty() {
        print(
            history
                .events
                .iter()
                .map(event)
                .collect::<Vec<_>>()
                .join("\n\n"),
        );
    }
    caveats(&history).for_each(|caveat| eprintln!("{}", printable(&caveat, 600)));
    match (history.events.is_empty(), all_shards) {
        (false, _) => Ok(()),
        (true, true) => Err(Exit::Failed(format!(
            "no event has the record id or event key {text:?}"
        ))),
        (true, false) => Err(Exit::Failed(format!(
            "no event has the record id or event key {text:?}; if its source's key has changed, try --all-shards"
        ))),
    }
}

fn event(event: &Event) -> String {
    let (width, record) = (width(), event.record_id.as_deref().unwrap_or_default());
    let time = event
        .commit_timestamp
        .as_deref()
        .unwrap_or("(time unknown)");
    let title = format!(
        "seq {}  {time}  {} {} {record}",
        event.sequence,
        event.change_type.as_str(),
        event.entity
    );
    let mut origin = format!("{}, from {}", event.event_key, event.source);
    origin.extend(event.reason.as_ref().map(|reason| format!(" ({reason})")));
    origin.push_str(match event.kept_in {
        Kept::Journal => "",
        Kept::Hospital => ", now only in the hospital",
        Kept::Archive => ", now only in the archive",
        Kept::Case => ", now only in a case",
    });
    let mut rows = vec![
        ("event".to_owned(), origin),
        ("correlation".to_owned(), event.correlation_id.clone()),
    ];
    rows.extend(
        (!event.changed.is_empty()).then(|| ("changed".to_owned(), event.changed.join(", "))),
    );
    for fate in &event.routes {
        let case = fate
            .case
            .map(|id| format!(" (case {id})"))
            .unwrap_or_default();
        let note = fate
            .note
            .as_ref()
            .map(|note| format!(": {note}"))
            .unwrap_or_default();
        rows.push((
            format!("route {}", fate.route),
            format!("{}{case}{note}", fate.status),
        ));
    }
    let widest = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    let rows = rows
        .iter()
        .map(|(label, text)| paragraph(width, &format!("  {label:widest$}"), text));
    [printable(&title, 400)]
        .into_iter()
        .chain(rows)
        .collect::<Vec<_>>()
        .join("\n")
}

fn caveats(history: &History) -> impl Iterator<Item = String> {
    let more = history
        .has_more
        .then(|| "There are older events; raise --limit to see them.".to_owned());
    let purged = history
        .kept_since
        .as_ref()
        .map(|since| format!("The journal reaches back to {since}."));
    let archive = history
        .archive_error
        .as_ref()
        .map(|error| format!("The archive cannot be read from here: {error}"));
    more.into_iter().chain(purged).chain(archive)
}
