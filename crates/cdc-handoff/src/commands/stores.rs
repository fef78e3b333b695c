//! `handoff stores`.

use clap::Subcommand;
use handoff_ops::stores;

use crate::cli::{Common, Consent};
use crate::terminal::{agreed, paragraph, print, width};
use crate::{Result, load};

#[derive(Subcommand)]
pub enum Command {
    /// Make the streams and buckets that NATS has lost again, empty
    Remake(Consent),
}

pub async fn run(common: &Common, Command::Remake(consent): Command) -> Result<()> {
    let config = load::config(common)?;
    let nats = load::reach_nats(common, &config).await?;
    let connection = nats.connect(&config, "handoff").await?;
    // That the operator asks is proof enough, even if nothing is left of them.
    let history = handoff_journal::History::Existed;
    let gone = stores::gone(&config, &connection, history).await?;
    if gone.is_empty() {
        print("No store is missing.");
        return Ok(());
    }
    for store in &gone {
        let label = format!("{} is missing.", store.stream);
        print(paragraph(width(), &label, store.consequence));
    }
    if nats.data_dir.is_none() {
        print(
            "If the server still has their files, it will erase them. To keep those, first copy \
             jetstream/ACCOUNT/streams from its store.",
        );
    }
    if !agreed(consent, "Make them again?")? {
        return Ok(());
    }
    if let Some(data_dir) = &nats.data_dir {
        for store in &gone {
            if let Some(kept) = data_dir.set_aside(&store.stream)? {
                print(format!("Its files are kept in {}.", kept.display()));
            }
        }
    }
    stores::remake(&config, &connection, &gone).await?;
    print("Made again. Edges and workers go on by themselves.");
    Ok(())
}
