//! `handoff route`.

use clap::{Args, Subcommand};
use handoff_core::config::Config;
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
    let (config, journal) = load::journal(common).await?;
    let (Command::Pause(which) | Command::Resume(which) | Command::Remove { which, .. }) = &command;
    let record = route::find(&journal, &which.route).await?;
    let name = record.name.as_str();
    let state = match command {
        Command::Pause(_) => {
            route::set_paused(&journal, &record, true).await?;
            "paused"
        }
        Command::Resume(_) => {
            route::set_paused(&journal, &record, false).await?;
            "resumed"
        }
        Command::Remove { consent, .. } => {
            let holdings = route::holdings(&journal, &record).await?;
            warn_of_removal(&config, &holdings);
            if !agreed(consent, "Remove it?")? {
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

fn warn_of_removal(config: &Config, holdings: &Holdings) {
    let name = holdings.route.as_str();
    let events = count(holdings.backlog, "undelivered event");
    let cases = count(holdings.open_cases, "open case");
    eprintln!("Removing route {name} gives up {events} and {cases}, with all that is parked.");
    if config.routes.get(name).is_some_and(|route| route.enabled) {
        eprintln!("The file still has it, so the next start will add it again as a new route.");
    }
}
