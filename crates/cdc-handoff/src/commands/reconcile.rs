//! `handoff reconcile`.

use clap::Args;
use handoff_core::config::Config;
use handoff_core::text::printable;
use handoff_journal::Journal;
use handoff_ops::reconcile::{self, Completed, Plan, Records, Request, Unfinished};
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
    /// Stop the reconciles that are running or waiting
    #[arg(long, conflicts_with_all = ["which", "route"])]
    cancel: bool,
    /// Cancel only this one, as --cancel --dry-run lists it
    #[arg(long, value_name = "ID", requires = "cancel")]
    run: Option<String>,
    /// Why you cancel, for the log and for the loss that may be recorded
    #[arg(long, value_name = "TEXT", requires = "cancel")]
    reason: Option<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    format: Format,
}

pub async fn run(common: &Common, options: Options) -> Result<()> {
    let (config, journal) = load::journal(common).await?;
    if options.cancel {
        return cancel(&config, &journal, options).await;
    }
    let Options {
        source,
        since,
        all,
        ids,
        route,
        mut consent,
        format,
        ..
    } = options;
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

async fn cancel(config: &Config, journal: &Journal, options: Options) -> Result<()> {
    let mut chosen = reconcile::unfinished(config, journal, options.source.as_deref()).await?;
    match &options.run {
        Some(id) => chosen.retain(|it| it.run.id == id.trim()),
        None => chosen.retain(|it| it.can_cancel),
    }
    if chosen.is_empty() {
        return Err(Exit::Failed(match &options.run {
            Some(id) => format!("no reconcile {id:?} is running or waiting"),
            None => "no reconcile that can be cancelled is running or waiting".to_owned(),
        }));
    }
    if options.consent.dry_run {
        print(if options.format.json {
            json(&chosen)?
        } else {
            consequences(&chosen)
        });
        return Ok(());
    }
    eprintln!("{}", consequences(&chosen));
    let question = format!("Cancel {}?", count(chosen.len(), "reconcile"));
    if !agreed(options.consent, &question)? {
        return Ok(());
    }
    let who = load::operator();
    let mut cancelled = Vec::new();
    // The last first, so that none of them begins when the one before it ends.
    for unfinished in chosen.iter().rev() {
        let run = reconcile::cancel(journal, unfinished, &who, options.reason.as_deref()).await?;
        if !options.format.json {
            let rows = count(run.tally.refreshed + run.tally.deleted, "row");
            let gap = if run.left_gap {
                " `handoff losses list` says how to read the rest."
            } else {
                ""
            };
            print(format!(
                "Source {}: cancelled reconcile {} after {rows}.{gap}",
                run.source, run.run
            ));
        }
        cancelled.push(run);
    }
    if options.format.json {
        print_json(&cancelled)?;
    }
    Ok(())
}

fn consequences(chosen: &[Unfinished]) -> String {
    let rows = chosen.iter().map(|it| {
        let consequence = match (it.can_cancel, it.leaves_gap) {
            (false, _) => "cannot be cancelled",
            (true, true) => "targets stay out of date, and a loss is recorded",
            (true, false) => "the rest is not read",
        };
        let rows = it.run.tally.refreshed + it.run.tally.deleted;
        [
            it.source.clone(),
            it.run.id.clone(),
            it.run.reason.name(),
            rows.to_string(),
            consequence.to_owned(),
        ]
    });
    table(["SOURCE", "RUN", "REASON", "ROWS", "IF CANCELLED"], rows)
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
