//! Finding cases, and what is parked behind them.

use std::collections::{BTreeMap, BTreeSet};

use handoff_core::Envelope;
use handoff_core::hospital::{Case, State};
use handoff_journal::Journal;
use handoff_salesforce::ids;
use jiff::Timestamp;
use serde::Serialize;

use super::repair::{Change, changes};
use crate::{Error, Result, route};

/// How many of a key's parked events [`detail`] reads.
const MOST_PARKED_READ: usize = 50;
/// The cases that hold a key because they failed. A pending task holds one too, but needs nobody.
const FAILED_STATES: [State; 3] = [
    State::RetryableError,
    State::PermanentError,
    State::ManualReview,
];

/// Conditions that a case must all meet.
#[derive(Debug, Default)]
pub struct Filter {
    pub route: Option<String>,
    /// If this is empty, [`list`] and [`select`] each have a default.
    pub states: Vec<State>,
    /// A record id of 15 or 18 characters, or a sequence key.
    pub record: Option<String>,
    /// Text that the error or the response contains, in upper or lower case.
    pub error: Option<String>,
    /// Last failed at this time or later.
    pub since: Option<Timestamp>,
}

/// The cases that a command is for.
#[derive(Debug)]
pub enum Selection {
    Ids(BTreeSet<u64>),
    Matching(Filter),
}

/// A case as a list shows it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    #[serde(flatten)]
    pub case: Case,
    /// How many events wait for it.
    pub parked_behind: u64,
}

/// A case with its event, and with the first of the events that wait for it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Detail {
    #[serde(flatten)]
    pub listed: Listed,
    /// Gone once the case is closed.
    pub event: Option<Envelope>,
    /// How repairs have changed the event.
    pub repaired: Vec<Change>,
    /// In the order in which they will be sent.
    pub waiting: Vec<Envelope>,
}

impl Filter {
    fn matches(&self, case: &Case) -> bool {
        self.states.contains(&case.state)
            && self.record.as_ref().is_none_or(|id| is_about(case, id))
            && self.error.as_ref().is_none_or(|text| mentions(case, text))
            && self.since.is_none_or(|since| case.last_failure >= since)
    }
}

fn is_about(case: &Case, record: &str) -> bool {
    let has_id = |id: &str| case.record_id.as_deref() == Some(id) || case.sequence_key == id;
    has_id(record) || ids::to_18(record).is_some_and(|long| has_id(&long))
}

fn mentions(case: &Case, text: &str) -> bool {
    let text = text.to_lowercase();
    let has_text = |said: &str| said.to_lowercase().contains(&text);
    has_text(&case.error) || case.response.as_deref().is_some_and(has_text)
}

/// The matching cases, oldest first. By default those that have failed or were skipped.
pub async fn list(journal: &Journal, mut filter: Filter) -> Result<Vec<Listed>> {
    if filter.states.is_empty() {
        filter.states.extend(FAILED_STATES);
        filter.states.push(State::Skipped);
    }
    if let Some(name) = &filter.route {
        route::find(journal, name).await?;
    }
    let hospital = journal.hospital();
    let (mut cases, mut behind) = tokio::try_join!(
        hospital.cases(filter.route.as_deref()),
        hospital.parked_counts()
    )?;
    cases.sort_by_key(|case| case.id);
    // An open case's own event is parked too, but waits behind nothing.
    for case in cases.iter().filter(|case| !case.state.is_closed()) {
        if let Some(count) = behind.get_mut(&hospital.parked_subject(case)) {
            *count = count.saturating_sub(1);
        }
    }
    cases.retain(|case| filter.matches(case));
    let with_count = |case: Case| {
        let parked_behind = match behind.get(&hospital.parked_subject(&case)) {
            Some(&count) if case.state.holds_key() => count,
            _ => 0,
        };
        Listed {
            case,
            parked_behind,
        }
    };
    Ok(cases.into_iter().map(with_count).collect())
}

/// The cases that a command would act on. A filter leaves skipped cases out, unless it names them.
pub async fn select(journal: &Journal, selection: Selection) -> Result<Vec<Listed>> {
    match selection {
        Selection::Ids(ids) => {
            let mut cases = Vec::new();
            for id in ids {
                cases.push(detail(journal, id).await?.listed);
            }
            Ok(cases)
        }
        Selection::Matching(mut filter) => {
            if filter.states.is_empty() {
                filter.states.extend(FAILED_STATES);
            }
            list(journal, filter).await
        }
    }
}

/// One case, open or closed.
pub async fn by_id(journal: &Journal, id: u64) -> Result<Case> {
    let missing = || {
        Error::not_found(format!(
            "there is no case {id}; see `handoff hospital list`"
        ))
    };
    journal.hospital().case(id).await?.ok_or_else(missing)
}

/// All that is known of one case.
pub async fn detail(journal: &Journal, id: u64) -> Result<Detail> {
    let hospital = journal.hospital();
    let case = by_id(journal, id).await?;
    let event = event_of(journal, &case).await?;
    let mut waiting = BTreeMap::new();
    let mut parked_behind = 0;
    if case.state.holds_key() {
        let counts = hospital.parked_counts().await?;
        let subject = hospital.parked_subject(&case);
        parked_behind = counts.get(&subject).copied().unwrap_or(0);
        for (parked_id, parked) in hospital.parked_with(&case, MOST_PARKED_READ).await? {
            let has_own_case = parked_id == id || hospital.case(parked_id).await?.is_some();
            if has_own_case {
                parked_behind = parked_behind.saturating_sub(1);
            } else {
                let is_current = parked.sequence_in(journal.id()).is_some();
                waiting.insert(
                    (is_current, parked.journal_sequence, parked_id),
                    parked.envelope,
                );
            }
        }
    }
    let edit = case.replacement.as_ref().and_then(|new| new.edit.as_ref());
    let repaired = event
        .as_ref()
        .zip(edit)
        .map(|(event, edit)| changes(event, edit));
    Ok(Detail {
        repaired: repaired.unwrap_or_default(),
        listed: Listed {
            case,
            parked_behind,
        },
        event,
        waiting: waiting.into_values().collect(),
    })
}

/// A case's event with all its stored values, unless it has left the hospital.
pub(super) async fn event_of(journal: &Journal, case: &Case) -> Result<Option<Envelope>> {
    let Some(mut parked) = journal.hospital().parked(case.id).await? else {
        return Ok(None);
    };
    journal.events().restore_blob(&mut parked.envelope).await?;
    Ok(Some(parked.envelope))
}
