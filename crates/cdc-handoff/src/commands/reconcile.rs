use clap::Args;
use handoff_core::text::printable;
use handoff_journal::Journal;
use handoff_ops::reconcile::{self, Finished, Plan, Request, Which};
use jiff::Timestamp;

use crate::cli::{Common, Consent, Format, past_time};
use crate::terminal::{agreed, count, json, print, print_json, progress_bar, table};
use crate::{Exit, Result, load};

#[derive(Args)]
pub struct Options {
    /// Left out: every source of records
    source: Option<String>,
    /// Records changed or deleted since then, such as 2h or 2026-03-01
    #[arg(long, value_name = "TIME", value_parser = past_time, default_value = "24h", group = "which")]
    since: Timestamp,
    /// Every record
    #[arg(long, group = "which")]
    all: bool,
    /// These records
    #[arg(long, value_name = "ID", num_args = 1.., value_delimiter = ',', group = "which")]
    ids: Vec<String>,
    /// Send the rows to this route only
    #[arg(long)]
    route: Option<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    format: Format,
}

pub async fn run(common: &Common, options: Options) -> Result<()> {
    let Options {
        source,
        since,
        all,
        ids,
        route,
        mut consent,
        format,
    } = options;
    let (config, journal) = load::journal(common).await?;
    // Whoever names the records knows how many they are.
    consent.yes |= !ids.is_empty();
    let which = match (all, ids.is_empty()) {
        (true, _) => Which::All,
        (false, true) => Which::Since(since),
        (false, false) => Which::Ids(ids),
    };
    let plan = reconcile::plan(
        &config,
        &journal,
        source.as_deref(),
        which,
        route.as_deref(),
    )
    .await?;
    if consent.dry_run {
        print(if format.json {
            json(&plan)?
        } else {
            estimate(&plan)
        });
        return Ok(());
    }
    eprintln!("{}", estimate(&plan));
    if !agreed(consent, "Reconcile?")? {
        return Ok(());
    }
    for request in &plan.sources {
        request.submit(&journal).await?;
    }
    eprintln!("The active edge carries it out, whether or not this command waits.");
    let mut runs = Vec::new();
    for request in &plan.sources {
        runs.push(follow(&journal, request).await?);
    }
    if format.json {
        print_json(&runs)?;
    } else {
        runs.iter().for_each(|run| print(summary(run)));
    }
    match runs.iter().map(|run| run.tally.unreadable).sum::<u64>() {
        0 => Ok(()),
        missed => Err(Exit::Failed(format!(
            "Salesforce neither returned {} nor reported a delete; check the ids and the user's access",
            count(missed, "record")
        ))),
    }
}

fn estimate(plan: &Plan) -> String {
    let rows = plan.sources.iter().map(
        |Request {
             source,
             objects,
             records,
             api_calls,
             ..
         }| {
            [
                source.clone(),
                objects.join(", "),
                records.to_string(),
                format!("about {api_calls}"),
            ]
        },
    );
    let left = plan
        .api_calls_left
        .map(|left| format!("\nThe org has {} left today.", count(left, "API call")));
    table(["SOURCE", "OBJECTS", "RECORDS", "API CALLS"], rows) + &left.unwrap_or_default()
}

async fn follow(journal: &Journal, request: &Request) -> Result<Finished> {
    let (bar, mut said) = (progress_bar(request.records, "records"), None);
    let followed = request.follow(journal, |tally, obstacle| {
        bar.set_position(tally.refreshed + tally.deleted);
        if let Some(obstacle) = obstacle.filter(|obstacle| said.as_deref() != Some(*obstacle)) {
            bar.suspend(|| eprintln!("Waiting: {}", printable(obstacle, 600)));
            said = Some(obstacle.to_owned());
        }
    });
    Ok(followed.await?)
}

fn summary(
    Finished {
        source,
        tally,
        unreported_deletes,
        ..
    }: &Finished,
) -> String {
    let warning = unreported_deletes.map(|since| {
        format!(" Targets may hold records deleted since {since:.0}: Salesforce no longer reports them all.")
    });
    let (refreshed, deleted) = (
        count(tally.refreshed, "current record"),
        count(tally.deleted, "delete"),
    );
    format!(
        "Source {source}: journaled {refreshed} and {deleted}.{}",
        warning.unwrap_or_default()
    )
}
