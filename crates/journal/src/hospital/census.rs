//! Listing the open cases again and again, without reading every case each time.

use std::collections::HashMap;

use handoff_core::hospital::{Case, State};

use super::HospitalStore;
use crate::Result;

/// The little that an overview needs of a case that is not closed.
#[derive(Clone, Debug)]
pub struct OpenCase {
    pub id: u64,
    pub route: String,
    pub state: State,
    pub error: String,
}

/// A cache of the cases. Pass the same one to each [`Journal::overview`](crate::Journal::overview),
/// which then reads only the cases that have changed.
#[derive(Default)]
pub struct Census {
    /// The last revision of the bucket that has been read.
    revision: u64,
    /// By subject. A closed or deleted case is `None`.
    cases: HashMap<String, Option<OpenCase>>,
}

impl HospitalStore {
    /// The cases that are not closed, oldest first.
    pub(crate) async fn open_cases(&self, census: &mut Census) -> Result<Vec<OpenCase>> {
        let stream = &self.cases.stream;
        let scan = stream.scan(census.revision, ">", |message| {
            let open = message.decode_entry()?.and_then(OpenCase::from_case);
            census.cases.insert(message.subject, open);
            Ok(())
        });
        census.revision = scan.await?;

        // A case that expires or is erased leaves no message to read. Only the count shows it.
        if stream.state().await?.messages < census.cases.len() as u64 {
            let present = stream.subjects(">").await?;
            census
                .cases
                .retain(|subject, _| present.contains_key(subject));
        }
        let mut open: Vec<OpenCase> = census.cases.values().flatten().cloned().collect();
        open.sort_by_key(|case| case.id);
        Ok(open)
    }
}

impl OpenCase {
    fn from_case(case: Case) -> Option<Self> {
        if case.state.is_closed() {
            return None;
        }
        Some(Self {
            id: case.id,
            route: case.route,
            state: case.state,
            error: case.error,
        })
    }
}
