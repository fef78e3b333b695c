use std::collections::{BTreeMap, HashMap};

use handoff_core::Envelope;
use handoff_core::failure::Stage;
use handoff_core::hospital::{Case, State};
use handoff_journal::Journal;
use handoff_salesforce::ids;
use jiff::Timestamp;
use serde::Serialize;

use crate::{Error, Result};

const SHOWN_BEHIND: usize = 50;

#[derive(Debug, Default)]
pub struct Filter {
    pub route: Option<String>,
    pub states: Vec<State>,
    /// A record id of 15 or 18 characters, or a sequence key.
    pub record: Option<String>,
    /// Text that the error or the response contains, in any case.
    pub error: Option<String>,
    /// Last failed at this time or later.
    pub since: Option<Timestamp>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    #[serde(flatten)]
    pub case: Case,
    pub parked_behind: u64,
}

/// Cases with one cause.
#[derive(Debug)]
pub struct Group<'a> {
    pub example: &'a Case,
    pub cases: usize,
    pub parked_behind: u64,
    pub oldest: Timestamp,
    /// For each kind of response, a case that got it and how many did. The commonest is first.
    pub responses: Vec<(&'a Case, usize)>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Detail {
    #[serde(flatten)]
    pub listed: Listed,
    /// Gone once the case is closed.
    pub event: Option<Envelope>,
    /// The first of the events that wait, in the order in which they will go.
    pub waiting: Vec<Envelope>,
}

impl Filter {
    fn admits(&self, case: &Case) -> bool {
        let is_record = |wanted: &String| {
            let wanted = [Some(wanted.clone()), ids::to_18(wanted)];
            wanted
                .iter()
                .flatten()
                .any(|id| case.record_id.as_ref() == Some(id) || case.sequence_key == *id)
        };
        let mentions = |text: &String| {
            let mut said = [&case.error].into_iter().chain(&case.response);
            said.any(|said| said.to_lowercase().contains(&text.to_lowercase()))
        };
        self.states.contains(&case.state)
            && self.record.as_ref().is_none_or(is_record)
            && self.error.as_ref().is_none_or(mentions)
            && self.since.is_none_or(|since| case.last_failure >= since)
    }
}

/// Oldest first.
pub async fn list(journal: &Journal, filter: &Filter) -> Result<Vec<Listed>> {
    if let Some(route) = &filter.route {
        crate::route::find(journal, route).await?;
    }
    let (mut cases, mut behind) = tokio::try_join!(
        journal.hospital().cases(filter.route.as_deref()),
        journal.hospital().parked_counts()
    )?;
    cases.sort_by_key(|case| case.id);
    for case in cases.iter().filter(|case| !case.state.is_closed()) {
        behind
            .entry(journal.hospital().parked_subject(case))
            .and_modify(|count| *count = count.saturating_sub(1));
    }
    let listed = cases
        .into_iter()
        .filter(|case| filter.admits(case))
        .map(|case| {
            let count = behind
                .get(&journal.hospital().parked_subject(&case))
                .filter(|_| case.state.holds_key());
            Listed {
                parked_behind: count.copied().unwrap_or(0),
                case,
            }
        });
    Ok(listed.collect())
}

/// Largest first.
pub fn group<'a>(cases: &'a [Listed]) -> Vec<Group<'a>> {
    let mut causes: HashMap<(&str, State, Stage, &str), Vec<&Listed>> = HashMap::new();
    for listed @ Listed { case, .. } in cases {
        causes
            .entry((&case.route, case.state, case.stage, &case.error))
            .or_default()
            .push(listed);
    }
    let group = |alike: Vec<&'a Listed>| {
        Some(Group {
            example: &alike.first()?.case,
            cases: alike.len(),
            parked_behind: alike.iter().map(|listed| listed.parked_behind).sum(),
            oldest: alike.iter().map(|listed| listed.case.first_failure).min()?,
            responses: responses(&alike),
        })
    };
    let mut groups: Vec<_> = causes.into_values().filter_map(group).collect();
    groups.sort_by_key(|group| (std::cmp::Reverse(group.cases), group.example.id));
    groups
}

/// Responses are of a kind if they differ only in words with digits, as ids, amounts and times do.
fn responses<'a>(cases: &[&'a Listed]) -> Vec<(&'a Case, usize)> {
    let mut kinds = HashMap::new();
    for Listed { case, .. } in cases {
        let words = case
            .response
            .iter()
            .flat_map(|said| said.split(|c: char| !c.is_alphanumeric() && c != '-'));
        let kind: Vec<&str> = words
            .filter(|word| !word.contains(char::is_numeric))
            .collect();
        kinds.entry(kind).or_insert((case, 0)).1 += 1;
    }
    let mut kinds: Vec<_> = kinds.into_values().collect();
    kinds.sort_by_key(|(example, count)| (std::cmp::Reverse(*count), example.id));
    kinds
}

pub async fn by_id(journal: &Journal, id: u64) -> Result<Case> {
    journal.hospital().case(id).await?.ok_or_else(|| {
        Error::Failed(format!(
            "there is no case {id}; see `handoff hospital list`"
        ))
    })
}

pub async fn detail(journal: &Journal, id: u64) -> Result<Detail> {
    let case = by_id(journal, id).await?;
    let mut event = journal
        .hospital()
        .parked(id)
        .await?
        .map(|parked| parked.envelope);
    if let Some(event) = &mut event {
        journal.events().restore_blob(event).await?;
    }
    let (mut waiting, mut parked_behind) = (BTreeMap::new(), 0);
    if case.state.holds_key() {
        parked_behind = journal
            .hospital()
            .parked_counts()
            .await?
            .get(&journal.hospital().parked_subject(&case))
            .copied()
            .unwrap_or(0);
        for (other, parked) in journal.hospital().parked_with(&case, SHOWN_BEHIND).await? {
            if other == id || journal.hospital().case(other).await?.is_some() {
                parked_behind = parked_behind.saturating_sub(1);
            } else {
                waiting.insert((parked.journal_sequence, other), parked.envelope);
            }
        }
    }
    Ok(Detail {
        listed: Listed {
            case,
            parked_behind,
        },
        event,
        waiting: waiting.into_values().collect(),
    })
}
