//! `handoff schema`.

use handoff_core::config::{file_schema, included_schema};

use crate::Result;
use crate::terminal::print_json;

#[derive(clap::Args)]
pub struct Args {
    /// Describe a file that `include` names, which holds only sources, lookups and routes
    #[arg(long)]
    included: bool,
}

pub fn run(args: &Args) -> Result<()> {
    print_json(&if args.included {
        included_schema()
    } else {
        file_schema()
    })
}
