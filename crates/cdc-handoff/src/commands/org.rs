//! `handoff org`.

use clap::Subcommand;
use handoff_ops::org::Adoption;
use serde_json::json;

use crate::cli::{Common, Consent, Format};
use crate::terminal::{agreed, count, print, print_json};
use crate::{Result, load};

#[derive(Subcommand)]
pub enum Command {
    /// Go on with the org that the credentials now lead to, such as a refreshed sandbox
    Adopt {
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run(common: &Common, Command::Adopt { consent, format }: Command) -> Result<()> {
    let (config, journal) = load::journal(common).await?;
    let adoption = Adoption::plan(&config, &journal).await?;
    let Adoption {
        pinned,
        current,
        backlog,
    } = &adoption;
    if adoption.is_needed()
        && let Some(pinned) = pinned
    {
        eprintln!(
            "The journal belongs to org {pinned}, and the credentials lead to org {current}."
        );
        eprintln!(
            "Every source will start afresh there, and send all of its records to its routes."
        );
        eprintln!(
            "Targets other than mirrors keep the records that only the old org had. All still get {}.",
            count(*backlog, "old event")
        );
    }
    let adopted = adoption.is_needed() && agreed(consent, "Adopt it?")?;
    if adopted {
        adoption.carry_out(&journal).await?;
    }
    if format.json {
        return print_json(&json!({
            "pinned": pinned,
            "current": current,
            "backlog": backlog,
            "adopted": adopted,
        }));
    }
    if adopted {
        print(format!("The journal now belongs to org {current}."));
    } else if !adoption.is_needed() {
        print(format!("The journal already belongs to org {current}."));
    }
    Ok(())
}
