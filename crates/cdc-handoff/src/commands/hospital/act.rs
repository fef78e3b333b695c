//! Choosing cases, asking first, and reporting what came of a command.

use std::collections::{BTreeMap, BTreeSet};

use clap::Args;
use handoff_core::config::{Config, Period};
use handoff_core::hospital::{Case, Request, Verb};
use handoff_core::text::printable;
use handoff_journal::Journal;
use handoff_ops::hospital::{self, Report};
use jiff::Timestamp;

use super::{Filters, HOLDING, view};
use crate::cli::{Consent, Format};
use crate::terminal::{agreed, count, print, print_json, progress_bar};
use crate::{Exit, Result, load};

const IDS_SHOWN: usize = 8;

#[derive(Args)]
pub struct Selection {
    /// Case ids, from `handoff hospital list`
    #[arg(required_unless_present = "all", conflicts_with_all = ["all", "Filters"])]
    cases: Vec<u64>,
    /// Every case that holds a key and matches the filters
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filters: Filters,
    /// Why, for the audit trail
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    reason: Option<String>,
    /// Stop waiting after this long without progress
    #[arg(long, value_name = "TIME", default_value = "60s")]
    wait: Period,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    format: Format,
}

/// `verbs` gives what is to be asked of each chosen case.
pub async fn run(
    config: &Config,
    journal: &Journal,
    selection: Selection,
    name: &str,
    verbs: impl AsyncFnOnce(&[Case]) -> Result<Vec<Verb>>,
) -> Result<()> {
    let Selection {
        cases: ids,
        all,
        filters,
        reason,
        wait,
        consent,
        format,
    } = selection;
    let mut listed = Vec::new();
    for id in BTreeSet::from_iter(ids) {
        listed.push(hospital::detail(journal, id).await?.listed);
    }
    if all {
        listed = hospital::list(journal, &filters.or_states(&HOLDING)).await?;
    }
    if (all || consent.dry_run) && !listed.is_empty() {
        eprintln!("This would {name}:\n{}", view::list(&listed, false));
        if !agreed(
            consent,
            &format!("Go ahead with {}?", count(listed.len(), "case")),
        )? {
            return if format.json {
                print_json(&listed)
            } else {
                Ok(())
            };
        }
    }
    let cases: Vec<Case> = listed.into_iter().map(|listed| listed.case).collect();
    let verbs: BTreeMap<u64, Verb> = cases
        .iter()
        .map(|case| case.id)
        .zip(verbs(&cases).await?)
        .collect();
    let user = ["HANDOFF_OPERATOR", "SUDO_USER", "USER", "LOGNAME"]
        .iter()
        .find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    let (who, why) = (
        printable(&format!("{user}@{}", load::host_name()), 200),
        reason.map(|why| printable(&why, 1000)),
    );
    let at = Timestamp::now();
    let request = |case: &Case| Request {
        verb: verbs[&case.id].clone(),
        who: who.clone(),
        why: why.clone(),
        at,
        accepted: false,
    };
    let bar = progress_bar(cases.len() as u64, "cases");
    let keep = config.hospital.keep_closed.0;
    let report = hospital::carry_out(journal, cases, request, keep, wait.0, |done| {
        bar.set_position(done as u64)
    })
    .await?;
    drop(bar);
    if format.json {
        print_json(&report)?
    } else {
        print(summary(&report))
    }
    match (
        report.gave_up,
        report.outcomes.iter().filter(|outcome| !outcome.ok).count(),
    ) {
        (Some(why), _) => Err(Exit::Failed(format!(
            "{why}. The request is stored, and will be carried out."
        ))),
        (None, 0) => Ok(()),
        (None, failed) => Err(Exit::Failed(format!(
            "could not {name} {}",
            count(failed, "case")
        ))),
    }
}

fn summary(report: &Report) -> String {
    let mut by_detail: BTreeMap<&str, Vec<u64>> = BTreeMap::new();
    for outcome in &report.outcomes {
        by_detail
            .entry(&outcome.detail)
            .or_default()
            .push(outcome.id);
    }
    if !report.new_cases.is_empty() {
        by_detail.insert("opened by the release", report.new_cases.clone());
    }
    let lines = by_detail.into_iter().map(|(detail, ids)| {
        let shown: Vec<String> = ids.iter().take(IDS_SHOWN).map(u64::to_string).collect();
        let cases = match ids.len() {
            1 => format!("Case {}", ids[0]),
            many => format!(
                "{many} cases ({}{})",
                shown.join(", "),
                if many > IDS_SHOWN { ", …" } else { "" }
            ),
        };
        format!("{cases}: {}", printable(detail, 600))
    });
    lines
        .reduce(|all, line| format!("{all}\n{line}"))
        .unwrap_or_else(|| "No case matches.".to_owned())
}
