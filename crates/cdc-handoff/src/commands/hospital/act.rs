//! Choosing cases, asking first, and reporting what came of a command.

use std::collections::BTreeMap;

use clap::Args;
use handoff_core::config::{Config, Period};
use handoff_core::hospital::{Action, Verb};
use handoff_core::text::printable;
use handoff_journal::Journal;
use handoff_ops::hospital::{self, Command, Matches, Progress, Report, Selection, Step};

use super::repair::Changes;
use super::{Filters, list_view};
use crate::cli::{Consent, Format};
use crate::terminal::{agreed, count, print, print_json, progress_bar};
use crate::{Result, load};

const IDS_SHOWN: usize = 8;

#[derive(Args)]
pub struct Options {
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

/// What is to be done with the chosen cases.
pub enum Intent {
    /// The same for each case.
    Plain(Verb),
    /// An edit, which is worked out for each case.
    Repair(Changes),
}

impl Intent {
    fn action(&self) -> Action {
        match self {
            Self::Plain(verb) => verb.into(),
            Self::Repair(_) => Action::Repair,
        }
    }

    async fn for_each(&self, journal: &Journal, cases: &Matches) -> Result<Vec<Step>> {
        match self {
            Self::Plain(verb) => Ok(cases.steps(verb)),
            Self::Repair(changes) => changes.for_each(journal, cases).await,
        }
    }
}

pub async fn run(
    config: &Config,
    journal: &Journal,
    options: Options,
    intent: Intent,
) -> Result<()> {
    let action = intent.action();
    let selection = if options.all {
        Selection::Matching(options.filters.into())
    } else {
        Selection::Ids(options.cases.into_iter().collect())
    };
    let cases = hospital::select(journal, selection).await?;
    let mut steps = intent.for_each(journal, &cases).await?;
    // Whoever names cases by id is not asked again.
    if (options.all || options.consent.dry_run) && !steps.is_empty() {
        let preview = list_view::list(journal, &cases).await?;
        eprintln!("This would {}:\n{preview}", action.as_str());
        let question = format!("Go ahead with {}?", count(steps.len(), "case"));
        if !agreed(options.consent, &question)? {
            if options.format.json {
                list_view::print_json(journal, &cases).await?;
            }
            return Ok(());
        }
    } else if matches!(intent, Intent::Plain(_)) {
        // Nothing was shown that could be out of date.
        steps.iter_mut().for_each(|step| step.seen = None);
    }
    drop(cases);

    let command = Command {
        steps,
        who: load::operator(),
        why: options.reason,
        patience: options.wait.0,
    };
    let bar = progress_bar(command.steps.len() as u64, "cases");
    let progress = |progress: Progress| bar.set_position(progress.done as u64);
    let report = hospital::carry_out(config, journal, command, progress).await?;
    drop(bar);
    if options.format.json {
        print_json(&report)?;
    } else {
        print(summary(&report));
    }
    Ok(report.require_success(action)?)
}

/// One line for each way in which cases ended.
fn summary(report: &Report) -> String {
    let mut by_ending: BTreeMap<String, Vec<u64>> = BTreeMap::new();
    for outcome in &report.outcomes {
        let ending = outcome.ending.to_string();
        by_ending.entry(ending).or_default().push(outcome.id);
    }
    if !report.new_cases.is_empty() {
        by_ending.insert("opened by the release".to_owned(), report.new_cases.clone());
    }
    if by_ending.is_empty() {
        return "No case matches.".to_owned();
    }
    let mut lines = Vec::new();
    for (ending, ids) in by_ending {
        lines.push(format!("{}: {}", name_cases(&ids), printable(&ending, 600)));
    }
    lines.join("\n")
}

/// Such as `Case 7` or `2 cases (7, 9)`.
fn name_cases(ids: &[u64]) -> String {
    if let [id] = ids {
        return format!("Case {id}");
    }
    let mut shown: Vec<String> = ids.iter().take(IDS_SHOWN).map(u64::to_string).collect();
    if ids.len() > IDS_SHOWN {
        shown.push("…".to_owned());
    }
    format!("{} cases ({})", ids.len(), shown.join(", "))
}
