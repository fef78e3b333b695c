//! `handoff losses`.

use clap::Subcommand;
use handoff_core::loss::Loss;
use handoff_core::time;

use crate::cli::{Common, Consent, Format};
use crate::terminal::{agreed, paragraph, print, print_json, width};
use crate::{Result, load};

#[derive(Subcommand)]
pub enum Command {
    /// Show what has been lost, and what makes up for it
    List(Format),
    /// Stop reporting the losses that have been found so far
    Dismiss(Consent),
}

pub async fn run(common: &Common, command: Command) -> Result<()> {
    let (_, journal) = load::journal_despite_mistakes(common).await?;
    let losses = journal.losses().list().await?;
    match command {
        Command::List(format) if format.json => print_json(&losses.all)?,
        _ if losses.all.is_empty() => print("No loss is on record."),
        Command::List(_) => print_losses(&losses.all),
        Command::Dismiss(consent) => {
            print_losses(&losses.all);
            if agreed(consent, "Dismiss them?")? {
                journal.losses().dismiss(&losses).await?;
                print("Dismissed.");
            }
        }
    }
    Ok(())
}

fn print_losses(losses: &[Loss]) {
    for loss in losses {
        let text = format!("{} lost {loss}", loss.owner);
        print(paragraph(width(), &time::format(loss.found_at), &text));
    }
}
