//! `handoff transform`.

use std::path::{Path, PathBuf};

use handoff_core::text::printable;
use handoff_ops::transform::{RoutePreview, Scope, differences};
use serde_json::Value;

use crate::cli::{Common, Format};
use crate::terminal::print_json;
use crate::{Exit, Result, load};

const DIFFERENCES_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    route: String,
    /// A sample envelope as JSON. Keys that it leaves out get fixed values
    #[arg(
        long,
        value_name = "FILE",
        required_unless_present = "seq",
        conflicts_with = "seq"
    )]
    event: Option<PathBuf>,
    /// A journaled event, by the sequence that `handoff events show` gives
    #[arg(long, value_name = "N")]
    seq: Option<u64>,
    /// JSON with the values of $remembered, $parent and $lookups
    #[arg(long, value_name = "FILE")]
    vars: Option<PathBuf>,
    /// Fail unless the request equals the JSON in this file
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    #[command(flatten)]
    _always_json: Format,
}

pub async fn run(common: &Common, args: Args) -> Result<()> {
    let config = load::config(common)?;
    let preview = RoutePreview::new(&config, &args.route)?;
    let mut scope = match &args.vars {
        Some(path) => load::json_file(path)?,
        None => Scope::default(),
    };
    let envelope = match &args.event {
        Some(path) => {
            let invalid =
                |error| Exit::Usage(format!("{} is not an envelope: {error}", path.display()));
            preview
                .sample_event(load::json_file(path)?)
                .map_err(invalid)?
        }
        None => {
            let (_, journal) = load::journal(common).await?;
            let sequence = args.seq.unwrap_or_default();
            preview
                .journaled_event(&journal, sequence, &mut scope)
                .await?
        }
    };
    if envelope.incomplete.is_some() {
        eprintln!(
            "This event is incomplete: a worker would first read its record from Salesforce."
        );
    }
    let lacking = preview.lacking(&envelope).join(", ");
    if !lacking.is_empty() && envelope.incomplete.is_none() {
        eprintln!("This update lacks {lacking}: a worker would first read that from Salesforce.");
    }
    let request = preview.request(&envelope, &scope).await?;
    print_json(&request)?;
    if request.is_null() {
        eprintln!("The route drops this event.");
    }
    match &args.expect {
        Some(path) => compare(path, &request),
        None => Ok(()),
    }
}

fn compare(expected: &Path, request: &Value) -> Result<()> {
    let found = differences(&load::json_file(expected)?, request);
    if found.is_empty() {
        return Ok(());
    }
    for line in found.iter().take(DIFFERENCES_SHOWN) {
        eprintln!("{}", printable(line, 400));
    }
    Err(Exit::Failed(format!(
        "the request differs from {}",
        expected.display()
    )))
}
