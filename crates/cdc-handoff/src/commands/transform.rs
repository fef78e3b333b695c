use std::path::PathBuf;

use handoff_core::Envelope;
use handoff_ops::transform::{differences, sample};
use handoff_worker::{Preview, Scope};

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
    let Some(route) = config.routes.get(args.route.as_str()) else {
        let known: Vec<&str> = config.routes.keys().map(|name| &**name).collect();
        return Err(Exit::Usage(format!(
            "there is no route {:?}; the routes are {}",
            args.route,
            known.join(", ")
        )));
    };
    let preview = Preview::new(route)?;
    let mut scope: Scope = args
        .vars
        .as_deref()
        .map(load::json_file)
        .transpose()?
        .unwrap_or_default();
    let envelope = match &args.event {
        Some(path) => sample(
            &config,
            route.sources().next().unwrap_or_default(),
            load::json_file(path)?,
        )
        .map_err(|error| Exit::Usage(format!("{} is not an envelope: {error}", path.display())))?,
        None => journaled(common, &args, &mut scope).await?,
    };
    if envelope.incomplete.is_some() {
        eprintln!(
            "This event is incomplete: a worker would first read its record from Salesforce."
        );
    }
    let request = preview
        .request(&envelope, &scope)
        .await
        .map_err(|failure| {
            Exit::Failed(failure.excerpt.map_or(failure.error.clone(), |said| {
                format!("{}: {said}", failure.error)
            }))
        })?;
    print_json(&request)?;
    if request.is_null() {
        eprintln!("The route drops this event.");
    }
    let Some(path) = &args.expect else {
        return Ok(());
    };
    let found = differences(&load::json_file(path)?, &request);
    found
        .iter()
        .take(DIFFERENCES_SHOWN)
        .for_each(|line| eprintln!("{}", handoff_core::text::printable(line, 400)));
    if found.is_empty() {
        Ok(())
    } else {
        Err(Exit::Failed(format!(
            "the request differs from {}",
            path.display()
        )))
    }
}

async fn journaled(common: &Common, args: &Args, scope: &mut Scope) -> Result<Envelope> {
    let ((_, journal), sequence) = (load::journal(common).await?, args.seq.unwrap_or_default());
    let absent = || Exit::Failed(format!("the journal has no event at sequence {sequence}"));
    let mut envelope = journal.events().get(sequence).await?.ok_or_else(absent)?;
    journal.events().restore_blob(&mut envelope).await?;
    if let Some(record) = envelope
        .record_id
        .as_ref()
        .filter(|_| scope.remembered.is_null())
    {
        scope.remembered = journal
            .memory()
            .get(&args.route, record)
            .await?
            .values
            .into();
    }
    Ok(envelope)
}
