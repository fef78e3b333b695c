//! `handoff hospital`.

mod act;
mod repair;
mod view;

use clap::{Args, Subcommand};
use handoff_core::hospital::{State, Verb};
use handoff_ops::hospital::{self, Filter};
use jiff::Timestamp;

use crate::cli::{Common, Format, past_time};
use crate::terminal::{json, print};
use crate::{Result, load};
use act::Selection;

/// A task that is still pending holds its key too, but needs nobody.
const HOLDING: [State; 3] = [
    State::RetryableError,
    State::PermanentError,
    State::ManualReview,
];

#[derive(Subcommand)]
pub enum Command {
    /// List open cases, grouped by cause when there are many
    List {
        #[command(flatten)]
        filters: Filters,
        /// One line for each case, however many there are
        #[arg(long)]
        each: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Show a case, its history, its event and what waits behind it
    Show {
        case: u64,
        #[command(flatten)]
        format: Format,
    },
    /// Send again with today's configuration, then release what is parked
    Retry(Selection),
    /// Send the record's current state in place of the event
    Refetch(Selection),
    /// Send an edited event. Without --set, --unset or --file it opens $EDITOR
    Repair {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        changes: repair::Changes,
    },
    /// Replace the event and all that is parked behind it by current state
    Collapse(Selection),
    /// Let the key go, and keep the event as a SKIPPED case
    Skip(Selection),
    /// Close for good, without delivering. Needs --reason
    #[command(mut_arg("reason", |reason| reason.required(true)))]
    Discard(Selection),
}

#[derive(Args)]
pub struct Filters {
    /// Only this route's cases
    #[arg(long)]
    route: Option<String>,
    /// Only cases in these states, such as permanent_error,skipped
    #[arg(long, value_delimiter = ',', value_parser = state)]
    state: Vec<State>,
    /// Only this record's cases
    #[arg(long, value_name = "ID")]
    record: Option<String>,
    /// Only cases whose error or response contains this
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
    /// Only cases that have failed since, such as 2h or 2026-03-01T09:30:00Z
    #[arg(long, value_name = "TIME", value_parser = past_time)]
    since: Option<Timestamp>,
}

impl Filters {
    fn or_states(self, usual: &[State]) -> Filter {
        let states = if self.state.is_empty() {
            usual.to_vec()
        } else {
            self.state
        };
        Filter {
            route: self.route,
            states,
            record: self.record,
            error: self.error,
            since: self.since,
        }
    }
}

fn state(text: &str) -> Result<State, String> {
    let state = State::ALL
        .into_iter()
        .find(|state| state.as_str().eq_ignore_ascii_case(&text.replace('-', "_")));
    state.ok_or_else(|| {
        format!(
            "the states are {}",
            State::ALL.map(State::as_str).join(", ")
        )
    })
}

pub async fn run(common: &Common, command: Command) -> Result<()> {
    let (config, journal) = load::journal(common).await?;
    let (selection, verb) = match command {
        Command::List {
            filters,
            each,
            format,
        } => {
            let cases = hospital::list(
                &journal,
                &filters.or_states(&[&HOLDING[..], &[State::Skipped]].concat()),
            )
            .await?;
            print(if format.json {
                json(&cases)?
            } else {
                view::list(&cases, each)
            });
            return Ok(());
        }
        Command::Show { case, format } => {
            let detail = hospital::detail(&journal, case).await?;
            print(if format.json {
                json(&detail)?
            } else {
                view::detail(&detail)
            });
            return Ok(());
        }
        Command::Repair { selection, changes } => {
            return act::run(&config, &journal, selection, "repair", async |cases| {
                changes.verbs(&journal, cases).await
            })
            .await;
        }
        Command::Retry(selection) => (selection, Verb::Retry),
        Command::Refetch(selection) => (selection, Verb::Refetch),
        Command::Collapse(selection) => (selection, Verb::Collapse),
        Command::Skip(selection) => (selection, Verb::Skip),
        Command::Discard(selection) => (selection, Verb::Discard),
    };
    act::run(&config, &journal, selection, verb.name(), async |cases| {
        Ok(vec![verb.clone(); cases.len()])
    })
    .await
}
