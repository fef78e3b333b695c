//! `handoff org adopt`: which org the journal belongs to, and which one the credentials lead to.

use handoff_core::config::Config;
use handoff_journal::Journal;
use handoff_salesforce::Org;
use serde::Serialize;

use crate::{Result, route};

/// A move of the journal to the org that the credentials lead to, such as a refreshed sandbox.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Adoption {
    /// The id of the org that the journal belongs to, once an edge has logged in.
    pub pinned: Option<String>,
    /// The id of the org that the credentials lead to.
    pub current: String,
    /// Events of the pinned org that routes have yet to deliver.
    pub backlog: u64,
}

impl Adoption {
    /// Logs in and reads the journal. Changes nothing.
    pub async fn plan(config: &Config, journal: &Journal) -> Result<Self> {
        let mut backlog = 0;
        for record in route::list(journal).await? {
            backlog += route::backlog(journal, &record).await?;
        }
        let pinned = journal.sources().pinned_org().await?;
        let current = Org::configured(config)?.org_id().await?;
        Ok(Self {
            pinned,
            current,
            backlog,
        })
    }

    pub fn is_needed(&self) -> bool {
        self.pinned.as_ref() != Some(&self.current)
    }

    /// Pins the current org. Running edges and workers follow by themselves.
    pub async fn carry_out(&self, journal: &Journal) -> Result<()> {
        Ok(journal.sources().adopt_org(&self.current).await?)
    }
}
