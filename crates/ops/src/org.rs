//! `handoff org adopt`: which org the journal belongs to, and which one the credentials lead to.

use handoff_core::config::Config;
use handoff_journal::{ConsumerState, Journal};
use serde::Serialize;

use crate::Result;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Adoption {
    pub pinned: Option<String>,
    pub current: String,
    /// Events of the pinned org that routes have yet to deliver.
    pub backlog: u64,
}

impl Adoption {
    pub async fn plan(config: &Config, journal: &Journal) -> Result<Self> {
        let mut backlog = 0;
        for route in journal
            .routes()
            .list()
            .await?
            .iter()
            .filter(|route| !route.removed)
        {
            backlog += journal
                .consumers()
                .list(route)
                .await?
                .values()
                .map(ConsumerState::backlog)
                .sum::<u64>();
        }
        Ok(Self {
            pinned: journal.sources().pinned_org().await?,
            current: crate::org(config)?.org_id().await?,
            backlog,
        })
    }

    pub fn is_needed(&self) -> bool {
        self.pinned.as_ref() != Some(&self.current)
    }

    /// Running edges and workers follow by themselves.
    pub async fn carry_out(&self, journal: &Journal) -> Result<()> {
        Ok(journal.sources().adopt_org(&self.current).await?)
    }
}
