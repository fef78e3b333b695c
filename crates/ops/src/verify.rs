//! `handoff verify`: is a mirror equal to the org?

use std::sync::Arc;

use handoff_core::config::Config;
pub use handoff_core::mirror::{Difference, DifferenceKind, ObjectReport, Progress, Report, Step};
use handoff_core::text::count;
use handoff_journal::Journal;
use handoff_salesforce::Org;
use handoff_worker::{Verifier, VerifyOptions};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, route};

/// What to do about differences.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Only report them.
    #[default]
    Report,
    /// Mend them through the journal.
    Fix,
    /// Also remove rows that are so many that it looks like lost access.
    FixAllowingRemovals,
}

/// What a [`Report`] comes to. Of several that apply, it is the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Equal,
    /// It differed, and is equal now.
    Mended,
    /// Some object could not be compared.
    Incomplete,
    Differs,
    /// It has so many rows that the org does not account for that an operator must decide.
    NeedsConsent,
}

/// A report, and what it comes to.
#[derive(Clone, Debug, Serialize)]
pub struct Verification {
    pub verdict: Verdict,
    #[serde(flatten)]
    pub report: Report,
}

/// Compares a mirror with the org, and stores the result for `handoff status`. It runs in the
/// caller's process, and stops if it is dropped. Mending needs a running edge and worker.
pub async fn run(
    config: &Arc<Config>,
    journal: &Journal,
    route: &str,
    mode: Mode,
    progress: impl Fn(&Progress) + Send + Sync,
) -> Result<Verification> {
    let record = route::find(journal, route).await?;
    let Some(verifier) = Verifier::new(config, route, &Org::configured(config)?)? else {
        return Err(Error::bad_request(format!(
            "route {route} is not a mirror in this file; only a postgres target without sql can be verified"
        )));
    };
    let options = VerifyOptions::new(mode != Mode::Report, mode == Mode::FixAllowingRemovals);
    let report = verifier.run(journal, &record, options, &progress).await;
    let report = report.map_err(|failure| Error::unavailable(failure.error))?;
    if report.objects.is_empty() {
        return Err(Error::conflict(format!(
            "route {route} has no enabled source"
        )));
    }
    journal.mirrors().put_operators_report(&report).await?;
    Ok(report.into())
}

impl From<Report> for Verification {
    fn from(report: Report) -> Self {
        let verdict = if report.objects.iter().any(|object| object.withheld > 0) {
            Verdict::NeedsConsent
        } else if report.remaining() > 0 {
            Verdict::Differs
        } else if !report.is_equal() {
            Verdict::Incomplete
        } else if report.found() > 0 {
            Verdict::Mended
        } else {
            Verdict::Equal
        };
        Self { verdict, report }
    }
}

impl Verification {
    /// The result, as a sentence.
    pub fn summary(&self) -> String {
        let report = &self.report;
        let route = &report.route;
        let each = |text: fn(&ObjectReport) -> Option<String>| {
            Vec::from_iter(report.objects.iter().filter_map(text)).join(", ")
        };
        match self.verdict {
            Verdict::Equal => format!("Mirror {route} is equal to the org."),
            Verdict::Mended => {
                let rows = count(report.found(), "row");
                format!("Mirror {route} is equal to the org, with {rows} mended.")
            }
            Verdict::Incomplete => {
                let errors = each(|it| Some(format!("{}: {}", it.object, it.error.as_ref()?)));
                format!("Mirror {route} could not be verified in full. {errors}.")
            }
            Verdict::Differs => {
                let rows = each(|it| (it.remaining > 0).then(|| rows_of(it, it.remaining)));
                format!("Mirror {route} differs from the org in {rows}.")
            }
            Verdict::NeedsConsent => {
                let rows = each(|it| (it.withheld > 0).then(|| rows_of(it, it.withheld)));
                format!(
                    "Mirror {route} has {rows} that Salesforce neither returns nor reports as deleted. \
                     So many look like lost access, so they stay."
                )
            }
        }
    }

    /// Unless the mirror is equal: what to do about it, and the command for that.
    pub fn remedy(&self) -> Option<(String, String)> {
        let route = &self.report.route;
        let verify = |options: &str| format!("handoff verify {route}{options}");
        let (advice, command) = match (self.verdict, &self.report.behind) {
            (Verdict::Equal | Verdict::Mended, _) => return None,
            (Verdict::Incomplete, _) => ("Mend that, and verify again.", verify("")),
            (Verdict::NeedsConsent, _) => (
                "Give the integration user its access back and verify again or, if the records are \
                 gone, allow their removal.",
                verify(" --fix --allow-removals"),
            ),
            (Verdict::Differs, Some(obstacle)) => {
                let advice = format!(
                    "Changes may still be on their way, since {obstacle}. Verify again after that."
                );
                return Some((advice, verify("")));
            }
            (Verdict::Differs, None) if self.report.fix => (
                "Reading those records again did not mend them. Look for their cases, or for a \
                 trigger that changes the rows, and then verify again.",
                verify(" --fix"),
            ),
            (Verdict::Differs, None) => ("Read those records again.", verify(" --fix")),
        };
        Some((advice.to_owned(), command))
    }
}

fn rows_of(object: &ObjectReport, rows: u64) -> String {
    format!("{} of {}", count(rows, "row"), object.object)
}
