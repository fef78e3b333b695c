//! `handoff erase`.

use std::collections::BTreeSet;

use handoff_ops::erase::{Erase, Receipt, RecordReceipt};

use crate::cli::{Common, Consent, Format};
use crate::terminal::{agreed, count, print, print_json, table};
use crate::{Exit, Result, load};

#[derive(clap::Args)]
pub struct Args {
    /// Record ids. For an event without one, its sequence key
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Only this source's records, where several sources use the same ids
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    format: Format,
}

pub async fn run(common: &Common, args: Args) -> Result<()> {
    let (config, journal) = load::journal(common).await?;
    let erase = Erase::plan(&config, &journal, &args.ids, args.source.as_deref()).await?;
    if !args.consent.yes || args.consent.dry_run {
        eprintln!("{}", preview(erase.preview()));
    }
    if !agreed(args.consent, "Erase all this for good?")? {
        if args.format.json {
            print_json(erase.preview())?;
        }
        return Ok(());
    }
    let receipt = Box::pin(erase.carry_out(&load::operator())).await?;
    if args.format.json {
        print_json(&receipt)?;
    } else {
        print(in_words(&receipt));
    }
    if receipt.is_finished {
        return Ok(());
    }
    Err(Exit::Failed(
        "the erasure is not finished; run it again once the causes in its receipt have passed"
            .to_owned(),
    ))
}

fn preview(plan: &Receipt) -> String {
    let mut parts = vec![records(plan)];
    parts.extend(unfinished(plan));
    parts.push(
        "Events that are not delivered yet are given up, except those of the type DELETE.".into(),
    );
    parts.extend(warning(plan));
    parts.join("\n\n")
}

fn in_words(receipt: &Receipt) -> String {
    let heading = format!(
        "Erasure of {} at {}, by {}",
        count(receipt.records.len(), "record"),
        receipt.erased_at.as_deref().unwrap_or_default(),
        receipt.erased_by.as_deref().unwrap_or_default(),
    );
    let mut parts = vec![table([""], [[heading]]), records(receipt)];
    parts.extend(warning(receipt));
    parts.extend(unfinished(receipt));
    let places = receipt.not_reached.iter();
    let rows = places.map(|it| [it.place.to_owned(), it.detail.to_owned()]);
    parts.push(table(["NOT REACHED", ""], rows));
    parts.join("\n\n")
}

fn records(receipt: &Receipt) -> String {
    let row = |record: &RecordReceipt| {
        let deletion = match (&record.deletion_pending_on, record.deletion_seen) {
            (routes, _) if !routes.is_empty() => format!("pending on {}", list(routes)),
            (_, true) => "done".to_owned(),
            (_, false) => "not seen".to_owned(),
        };
        [
            record.id.clone(),
            list(&record.sources),
            record.events.count().to_string(),
            record.blobs.count().to_string(),
            record.parked.count().to_string(),
            record.cases.count().to_string(),
            record.rows_kept_aside.to_string(),
            list(&record.remembered_by),
            deletion,
        ]
    };
    let header = [
        "RECORD",
        "SOURCES",
        "EVENTS",
        "BLOBS",
        "PARKED",
        "CASES",
        "KEPT ASIDE",
        "REMEMBERED BY",
        "DELETION",
    ];
    table(header, receipt.records.iter().map(row))
}

fn warning(receipt: &Receipt) -> Option<String> {
    let (found, unknown): (Vec<_>, Vec<_>) = receipt.records.iter().partition(|it| it.was_found());
    let mut lines = Vec::new();
    if !unknown.is_empty() {
        let ids = count(unknown.len(), "id");
        lines.push([format!(
            "Nothing is stored under {ids}. Check the spelling."
        )]);
    }
    if found.iter().any(|record| !record.deletion_seen) {
        let text = "Where no deletion is seen, targets keep the record. A route that forgets it \
                    cannot delete it later, and creates it again at its next change.";
        lines.push([text.to_owned()]);
    }
    (!lines.is_empty()).then(|| table([""], lines))
}

fn unfinished(receipt: &Receipt) -> Option<String> {
    let rows = receipt.unfinished.iter().map(|line| [line.clone()]);
    (!receipt.unfinished.is_empty()).then(|| table(["UNFINISHED"], rows))
}

fn list(names: &BTreeSet<String>) -> String {
    if names.is_empty() {
        return "-".to_owned();
    }
    Vec::from_iter(names.iter().map(String::as_str)).join(", ")
}
