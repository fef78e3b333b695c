//! Finding cases once, in little memory. A [`CaseIndex`](super::CaseIndex) suits many questions.

use std::sync::Arc;

use handoff_core::hospital::{Case, State};
use handoff_core::text::printable;
use handoff_journal::{Census, Journal};

use super::detail::detail;
use super::filter::{FAILED_STATES, Filter, LISTED_STATES, Selection};
use super::matches::{Matches, Row};
use super::summary::{SharedTexts, Summary};
use crate::Result;

/// Once a filter has seen a response, only its beginning is kept. Whole responses would be most of
/// the memory.
const RESPONSE_CHARS: usize = 200;

/// The matching cases. By default those that have failed or were skipped.
pub async fn list(journal: &Journal, filter: Filter) -> Result<Matches> {
    filtered(journal, filter, LISTED_STATES).await
}

/// The cases that a command would act on. A filter leaves skipped cases out, unless it names them.
pub async fn select(journal: &Journal, selection: Selection) -> Result<Matches> {
    let ids = match selection {
        Selection::Matching(filter) => return filtered(journal, filter, FAILED_STATES).await,
        Selection::Ids(ids) => ids,
    };
    let mut texts = SharedTexts::default();
    let mut rows = Vec::new();
    for id in ids {
        let listed = detail(journal, id).await?.listed;
        rows.push(Row {
            case: Arc::new(Summary::new(journal.hospital(), listed.case, &mut texts)),
            parked_behind: listed.parked_behind,
        });
    }
    Ok(Matches { rows })
}

async fn filtered(journal: &Journal, filter: Filter, default_states: &[State]) -> Result<Matches> {
    let test = filter.into_test(journal, default_states).await?;
    let hospital = journal.hospital();
    let parked = hospital.queue_lengths().await?;
    let mut texts = SharedTexts::default();
    let summarize = |case: Case| {
        let beginning = case
            .response
            .as_ref()
            .map(|it| printable(it, RESPONSE_CHARS));
        let mut summary = Summary::new(hospital, case, &mut texts);
        let is_match = test(&summary);
        summary.response = beginning.filter(|_| is_match).map(|it| texts.share(&it));
        (is_match || !summary.state.is_closed()).then(|| (Arc::new(summary), is_match))
    };
    let mut census = Census::default();
    hospital.catch_up(&mut census, summarize).await?;
    let cases = census.cases().map(|(case, is_match)| (case, *is_match));
    Ok(Matches::among(cases, parked))
}
