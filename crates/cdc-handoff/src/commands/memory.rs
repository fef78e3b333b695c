//! `handoff memory`.

use clap::Subcommand;
use handoff_core::time;
use handoff_ops::memory::{Remembered, RouteMemory};
use serde_json::json;

use crate::cli::{Common, Format};
use crate::terminal::{print, print_json, table};
use crate::{Result, load};

#[derive(Subcommand)]
pub enum Command {
    /// Show what is remembered of one record, or list the route's records
    Show {
        route: String,
        record: Option<String>,
        /// The most records to list
        #[arg(long, value_name = "N", default_value = "100")]
        limit: usize,
        #[command(flatten)]
        format: Format,
    },
    /// Link a record to one that the target has
    Set {
        route: String,
        record: String,
        /// name=text, or name:=JSON for another type
        #[arg(required = true, value_name = "NAME=VALUE")]
        values: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Forget a record, so that its next event creates it in the target
    Forget {
        route: String,
        record: String,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run(common: &Common, command: Command) -> Result<()> {
    let (config, journal) = load::journal_despite_mistakes(common).await?;
    let (Command::Show { route, format, .. }
    | Command::Set { route, format, .. }
    | Command::Forget { route, format, .. }) = &command;
    let memory = RouteMemory::open(&config, &journal, route).await?;
    let (remembered, note) = match &command {
        Command::Show {
            record: None,
            limit,
            ..
        } => return list(&memory, *limit, *format).await,
        Command::Show {
            record: Some(record),
            ..
        } => (memory.show(record).await?, None),
        Command::Set { record, values, .. } => (
            memory.set(record, values).await?,
            Some("Its next event, or a retry, uses these values."),
        ),
        Command::Forget { record, .. } => (
            memory.forget(record).await?,
            Some("These values are forgotten."),
        ),
    };
    if format.json {
        return print_json(&remembered);
    }
    print(details(&remembered));
    if let Some(note) = note {
        eprintln!("{note}");
    }
    Ok(())
}

async fn list(memory: &RouteMemory<'_>, limit: usize, format: Format) -> Result<()> {
    let listing = memory.list(limit).await?;
    if format.json {
        print_json(&listing.records)?;
    } else if listing.records.is_empty() && !listing.has_more {
        print("Nothing is remembered.");
    } else {
        let rows = listing.records.iter().map(|it| {
            [
                it.record.clone(),
                json!(it.values).to_string(),
                it.expires.map(time::format).unwrap_or_default(),
            ]
        });
        print(table(["RECORD", "VALUES", "EXPIRES"], rows));
    }
    if listing.has_more {
        eprintln!("There are more: name a record, or raise --limit.");
    }
    Ok(())
}

fn details(remembered: &Remembered) -> String {
    let mut rows = vec![["Record".to_owned(), remembered.record.clone()]];
    rows.extend(
        remembered
            .parent
            .clone()
            .map(|parent| ["Parent".to_owned(), parent]),
    );
    let expiry = |at| {
        [
            "Expires".to_owned(),
            format!("{}, because the record is deleted", time::format(at)),
        ]
    };
    rows.extend(remembered.expires.map(expiry));
    for (name, value) in &remembered.values {
        rows.push([format!("$remembered.{name}"), value.to_string()]);
    }
    table(["", ""], rows)
}
