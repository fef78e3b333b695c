//! A summary of every case in memory, for a program that is asked again and again.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use handoff_core::hospital::State;
use handoff_journal::{Census, Journal};
use tokio::sync::Mutex;

use super::detail::no_such_case;
use super::filter::{FAILED_STATES, Filter, LISTED_STATES, Selection};
use super::matches::Matches;
use super::summary::{SharedTexts, Summary};
use crate::Result;

const CATCH_UP_EVERY: Duration = Duration::from_secs(1);

/// Answers as [`list`](super::list) and [`select`](super::select) do, but reads only the cases that
/// have changed. Each answer is as new as its question: if NATS cannot be asked, it is an error.
///
/// Clones share their contents.
#[derive(Clone)]
pub struct CaseIndex {
    journal: Journal,
    contents: Arc<Mutex<Contents>>,
}

#[derive(Default)]
struct Contents {
    census: Census<Arc<Summary>>,
    texts: SharedTexts,
}

impl CaseIndex {
    pub fn new(journal: &Journal) -> Self {
        Self {
            journal: journal.clone(),
            contents: Arc::default(),
        }
    }

    /// Follows the cases for ever, so that a question finds little left to read.
    pub async fn keep_current(&self) {
        loop {
            // Whoever asks next meets the same error.
            drop(self.with_current(|_| ()).await);
            tokio::time::sleep(CATCH_UP_EVERY).await;
        }
    }

    pub async fn list(&self, filter: Filter) -> Result<Matches> {
        self.filtered(filter, LISTED_STATES).await
    }

    pub async fn select(&self, selection: Selection) -> Result<Matches> {
        let ids = match selection {
            Selection::Matching(filter) => return self.filtered(filter, FAILED_STATES).await,
            Selection::Ids(ids) => ids,
        };
        let matches = self.matching(|case| ids.contains(&case.id)).await?;
        let found = BTreeSet::from_iter(matches.rows.iter().map(|row| row.case.id));
        match ids.difference(&found).next() {
            Some(&id) => Err(no_such_case(id)),
            None => Ok(matches),
        }
    }

    async fn filtered(&self, filter: Filter, default_states: &[State]) -> Result<Matches> {
        let test = filter.into_test(&self.journal, default_states).await?;
        self.matching(test).await
    }

    async fn matching(&self, test: impl Fn(&Summary) -> bool) -> Result<Matches> {
        let parked = self.journal.hospital().queue_lengths().await?;
        let choose = move |census: &Census<Arc<Summary>>| {
            Matches::among(census.cases().map(|case| (case, test(case))), parked)
        };
        self.with_current(choose).await
    }

    async fn with_current<T>(&self, read: impl FnOnce(&Census<Arc<Summary>>) -> T) -> Result<T> {
        let hospital = self.journal.hospital();
        let Contents { census, texts } = &mut *self.contents.lock().await;
        let summarize = |case| Some(Arc::new(Summary::new(hospital, case, texts)));
        hospital.catch_up(census, summarize).await?;
        Ok(read(census))
    }
}
