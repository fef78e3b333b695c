//! `handoff completions`.

use clap::CommandFactory;
use clap_complete::{Generator, Shell};

use super::HandoffCli;
use crate::terminal::print;
use crate::{Exit, Result};

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn run(args: &Args) -> Result<()> {
    let mut command = HandoffCli::command().bin_name("handoff");
    let mut script = Vec::new();
    command.build();
    args.shell
        .try_generate(&command, &mut script)
        .map_err(|error| Exit::Failed(error.to_string()))?;
    print(String::from_utf8_lossy(&script).trim_end());
    Ok(())
}
