//! `handoff hospital`.

mod act;
mod case_view;
mod list_view;
mod repair;

use clap::{Args, Subcommand};
use handoff_core::hospital::{State, Verb};
use handoff_ops::hospital::{self, Filter, Fingerprint};
use jiff::Timestamp;

use crate::cli::{Common, Format, past_time};
use crate::terminal::{print, print_json, wrapped};
use crate::{Result, load};
use act::{Intent, Options};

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
    Retry(Options),
    /// Send the record's current state in place of the event
    Refetch(Options),
    /// Send an edited event. Without --set, --unset or --file it opens $EDITOR
    Repair {
        #[command(flatten)]
        options: Options,
        #[command(flatten)]
        changes: repair::Changes,
    },
    /// Replace the event and all that is parked behind it by current state
    Collapse(Options),
    /// Let the key go, and keep the event as a SKIPPED case
    Skip(Options),
    /// Close for good, without delivering. Needs --reason
    #[command(mut_arg("reason", |reason| reason.required(true)))]
    Discard(Options),
}

#[derive(Args)]
pub struct Filters {
    /// Only this route's cases
    #[arg(long)]
    route: Option<String>,
    /// Only cases in these states, such as permanent_error,skipped
    #[arg(long, value_delimiter = ',')]
    state: Vec<State>,
    /// Only this record's cases
    #[arg(long, value_name = "ID")]
    record: Option<String>,
    /// Only cases whose error or response contains this
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    error: Option<String>,
    /// Only cases that have failed since, such as 2h or 2026-03-01T09:30:00Z
    #[arg(long, value_name = "TIME", value_parser = past_time)]
    since: Option<Timestamp>,
    /// Only cases with this cause, as a grouped list names it
    #[arg(long, value_name = "ID")]
    cause: Option<Fingerprint>,
}

impl From<Filters> for Filter {
    fn from(filters: Filters) -> Self {
        Self {
            route: filters.route,
            states: filters.state,
            record: filters.record,
            error: filters.error,
            since: filters.since,
            cause: filters.cause,
        }
    }
}

pub async fn run(common: &Common, command: Command) -> Result<()> {
    let (config, journal) = load::journal_despite_mistakes(common).await?;
    let act = async |options, intent| act::run(&config, &journal, options, intent).await;
    match command {
        Command::List {
            filters,
            each,
            format,
        } => {
            let cases = hospital::list(&journal, filters.into()).await?;
            if format.json {
                return list_view::print_json(&journal, &cases).await;
            }
            if each && !cases.rows.is_empty() {
                return list_view::print_each(&journal, &cases).await;
            }
            print(wrapped(&list_view::list(&journal, &cases).await?));
            Ok(())
        }
        Command::Show { case, format } => {
            let detail = hospital::detail(&journal, case).await?;
            if format.json {
                return print_json(&detail);
            }
            print(case_view::detail(&detail));
            Ok(())
        }
        Command::Repair { options, changes } => act(options, Intent::Repair(changes)).await,
        Command::Retry(options) => act(options, Intent::Plain(Verb::Retry)).await,
        Command::Refetch(options) => act(options, Intent::Plain(Verb::Refetch)).await,
        Command::Collapse(options) => act(options, Intent::Plain(Verb::Collapse)).await,
        Command::Skip(options) => act(options, Intent::Plain(Verb::Skip)).await,
        Command::Discard(options) => act(options, Intent::Plain(Verb::Discard)).await,
    }
}
