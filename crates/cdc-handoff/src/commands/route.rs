//! `handoff route`.

use std::collections::BTreeMap;

use clap::{Args, Subcommand};
use handoff_core::config::{Config, Name};
use handoff_ops::route::{self, Holdings};
use serde_json::json;

use crate::cli::{Common, Consent, Format};
use crate::terminal::{agreed, count, print, print_json};
use crate::{Result, load};

#[derive(Subcommand)]
pub enum Command {
    /// Stop delivering. Events wait in the journal
    Pause(Which),
    /// Deliver again, from where it was paused
    Resume(Which),
    /// Give the route another name. It keeps its place, its cases and its memory
    Rename {
        #[command(flatten)]
        which: Which,

        new_name: Name,
    },
    /// Forget the route, with its place, its cases and all that it has not delivered
    Remove {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
pub struct Which {
    route: String,
    #[command(flatten)]
    format: Format,
}

pub async fn run(common: &Common, command: Command) -> Result<()> {
    let (config, journal) = load::journal_despite_mistakes(common).await?;
    let (Command::Pause(which)
    | Command::Resume(which)
    | Command::Rename { which, .. }
    | Command::Remove { which, .. }) = &command;
    let record = route::find(&journal, &which.route).await?;
    let name = record.name.as_str();
    let state = match &command {
        Command::Pause(_) => {
            route::set_paused(&journal, &record, true).await?;
            "paused"
        }
        Command::Resume(_) => {
            route::set_paused(&journal, &record, false).await?;
            "resumed"
        }
        Command::Rename { new_name, .. } => {
            let ids = route::rename(&journal, &record, new_name).await?;
            return report_rename(&config, which, new_name, &ids);
        }
        Command::Remove { consent, .. } => {
            let holdings = route::holdings(&journal, &record).await?;
            warn_of_removal(&config, &holdings);
            if !agreed(*consent, "Remove it?")? {
                if which.format.json {
                    print_json(&holdings)?;
                }
                return Ok(());
            }
            route::remove(&journal, &record).await?;
            "removed"
        }
    };
    if which.format.json {
        return print_json(&json!({"route": name, "state": state}));
    }
    print(format!("Route {name} is {state}."));
    Ok(())
}

fn report_rename(
    config: &Config,
    which: &Which,
    name: &Name,
    ids: &BTreeMap<u64, u64>,
) -> Result<()> {
    let old = &which.route;
    if which.format.json {
        return print_json(
            &json!({"route": **name, "state": "renamed", "from": old, "caseIds": ids}),
        );
    }
    print(format!("Route {old} is now {name}."));
    if !ids.is_empty() {
        let cases = count(ids.len(), "open case");
        print(format!(
            "Cases get new numbers: `handoff hospital list --route {name}` shows its {cases}."
        ));
    }
    if config.routes.contains_key(name) {
        print(
            "Its events wait until the programs have this file. If they do not, send them SIGHUP.",
        );
    } else {
        print("Its events wait until you rename it in the file too, and send the programs SIGHUP.");
    }
    Ok(())
}

fn warn_of_removal(config: &Config, holdings: &Holdings) {
    let name = holdings.route.as_str();
    let events = count(holdings.backlog, "undelivered event");
    let cases = count(holdings.open_cases, "open case");
    eprintln!("Removing route {name} gives up {events} and {cases}, with all that is parked.");
    if config.routes.get(name).is_some_and(|route| route.enabled) {
        eprintln!("The file still has it, so the next start will add it again as a new route.");
    }
}
