//! Where a case is stored.

use std::fmt::{self, Display};
use std::sync::Arc;

use handoff_core::hospital::Case;

/// A case's key in its bucket. Keys sort by id, and so by age.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CaseKey {
    pub id: u64,
    pub route: Arc<str>,
    pub shard: u32,
}

impl CaseKey {
    pub fn of(case: &Case) -> Self {
        Self {
            id: case.id,
            route: case.route.as_str().into(),
            shard: case.shard,
        }
    }

    pub(crate) fn in_subject(subject: &str) -> Option<Self> {
        let mut tokens = subject.rsplit('.');
        Some(Self {
            id: tokens.next()?.parse().ok()?,
            shard: tokens.next()?.parse().ok()?,
            route: tokens.next()?.into(),
        })
    }
}

impl Display for CaseKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&super::case_key(&self.route, self.shard, self.id))
    }
}
