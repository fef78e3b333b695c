//! `handoff reconcile`.

use clap::Args;
use handoff_core::text::printable;
use handoff_journal::Journal;
use handoff_ops::reconcile::{self, Completed, Plan, Records, Request};
use jiff::Timestamp;

use crate::cli::{Common, Consent, Format, past_time};
use crate::terminal::{agreed, count, json, print, print_json, progress_bar, table};
use crate::{Result, load};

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
    let records = if all {
        Records::All
    } else if ids.is_empty() {
        Records::Since(since)
    } else {
        Records::Ids(ids)
    };
    let plan = reconcile::plan(
        &config,
        &journal,
        source.as_deref(),
        records,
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
    plan.submit(&journal).await?;
    eprintln!("The active edge carries it out, whether or not this command waits.");
    let mut runs = Vec::new();
    for request in &plan.sources {
        runs.push(follow(&journal, request).await?);
    }
    if format.json {
        print_json(&runs)?;
    } else {
        for run in &runs {
            print(summary(run));
        }
    }
    Ok(reconcile::require_all_read(&runs)?)
}

fn estimate(plan: &Plan) -> String {
    let rows = plan.sources.iter().map(|request| {
        [
            request.source.clone(),
            request.objects.join(", "),
            request.records.to_string(),
            format!("about {}", request.api_calls),
        ]
    });
    let mut text = table(["SOURCE", "OBJECTS", "RECORDS", "API CALLS"], rows);
    for object in plan.sources.iter().flat_map(|request| &request.uncounted) {
        text += &format!(
            "\n{} could not be counted, and comes on top.",
            printable(object, 255)
        );
    }
    if let Some(left) = plan.api_calls_left {
        text += &format!("\nThe org has {} left today.", count(left, "API call"));
    }
    text
}

/// Shows a progress bar, and each new obstacle once.
async fn follow(journal: &Journal, request: &Request) -> Result<Completed> {
    let bar = progress_bar(request.records, "records");
    let mut last_shown = None;
    let followed = request.follow(journal, |tally, obstacle| {
        bar.set_position(tally.refreshed + tally.deleted);
        if let Some(obstacle) = obstacle
            && last_shown.as_deref() != Some(obstacle)
        {
            bar.suspend(|| eprintln!("Waiting: {}", printable(obstacle, 600)));
            last_shown = Some(obstacle.to_owned());
        }
    });
    Ok(followed.await?)
}

fn summary(run: &Completed) -> String {
    let refreshed = count(run.tally.refreshed, "current record");
    let deleted = count(run.tally.deleted, "delete");
    let mut text = format!(
        "Source {}: journaled {refreshed} and {deleted}.",
        run.source
    );
    if let Some(since) = run.unreported_deletes {
        text += &format!(
            " Targets may hold records deleted since {since:.0}: \
             Salesforce no longer reports them all."
        );
    }
    text
}
