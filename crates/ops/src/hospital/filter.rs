//! Which cases a list or a command is for.

use std::collections::BTreeSet;

use handoff_core::hospital::State;
use handoff_journal::Journal;
use handoff_salesforce::ids;
use jiff::Timestamp;

use super::fingerprint::Fingerprint;
use super::summary::Summary;
use crate::{Result, route};

/// A list shows these unless it is given others.
pub(super) const LISTED_STATES: &[State] = &[
    State::RetryableError,
    State::PermanentError,
    State::ManualReview,
    State::Skipped,
];
/// A command acts on these unless it is given others. They hold a key because they failed; a pending
/// task holds one too, but needs nobody.
pub(super) const FAILED_STATES: &[State] = &[
    State::RetryableError,
    State::PermanentError,
    State::ManualReview,
];

/// Conditions that a case must all meet.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub route: Option<String>,
    /// If this is empty, a list has the failed and the skipped cases, and a command the failed ones.
    pub states: Vec<State>,
    /// A record id of 15 or 18 characters, or a sequence key.
    pub record: Option<String>,
    /// Text that the error or the response contains, in upper or lower case.
    pub error: Option<String>,
    /// Last failed at this time or later.
    pub since: Option<Timestamp>,
    /// The id of a [`Group`](super::Group) or of one of its responses. It implies a state.
    pub cause: Option<Fingerprint>,
}

/// The cases that a command is for.
#[derive(Clone, Debug)]
pub enum Selection {
    Ids(BTreeSet<u64>),
    Matching(Filter),
}

impl Filter {
    /// The test that a case must pass. It fails if the filter names a route that does not exist.
    pub(super) async fn into_test(
        self,
        journal: &Journal,
        default_states: &[State],
    ) -> Result<impl Fn(&Summary) -> bool + use<>> {
        let Self {
            route,
            mut states,
            record,
            error,
            since,
            cause,
        } = self;
        if let Some(name) = &route {
            route::find(journal, name).await?;
        }
        if states.is_empty() {
            states.extend(cause.map_or(default_states, |_| &State::ALL));
        }
        let mut record_ids = Vec::from_iter(record.as_deref().and_then(ids::to_18));
        record_ids.extend(record);
        let text = error.map(|text| text.to_lowercase());
        Ok(move |case: &Summary| {
            let is_about = |id| case.record_id.as_ref() == Some(id) || case.sequence_key == *id;
            states.contains(&case.state)
                && route.as_ref().is_none_or(|name| *name == *case.route)
                && cause.is_none_or(|id| id == case.cause || id == case.response_kind)
                && since.is_none_or(|since| case.last_failure >= since)
                && (record_ids.is_empty() || record_ids.iter().any(is_about))
                && text.as_ref().is_none_or(|text| mentions(case, text))
        })
    }
}

fn mentions(case: &Summary, lowercase_text: &str) -> bool {
    let has_text = |said: &str| said.to_lowercase().contains(lowercase_text);
    has_text(&case.error) || case.response.as_deref().is_some_and(has_text)
}
