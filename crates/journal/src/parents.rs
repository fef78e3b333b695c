//! The sequence key that each record was first given under an aggregate key. It never changes.

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
struct Lane {
    key: String,
}

impl crate::ParentStore {
    pub async fn get(&self, source: &str, rule: &str, record_id: &str) -> Result<Option<String>> {
        Ok(self
            .0
            .state
            .get::<Lane>(&lane_key(source, rule, record_id))
            .await?
            .map(|lane| lane.key))
    }

    /// Gives the record this lane unless it has one, and says which it has.
    pub async fn claim(
        &self,
        source: &str,
        rule: &str,
        record_id: &str,
        key: String,
    ) -> Result<String> {
        let lane = Lane { key };
        match self
            .0
            .state
            .swap(&lane_key(source, rule, record_id), &lane, 0, None)
            .await
        {
            Err(Error::Conflict) => self
                .get(source, rule, record_id)
                .await?
                .ok_or(Error::Conflict),
            stored => stored.map(|_| lane.key),
        }
    }

    pub async fn forget(&self, source: &str, rule: &str) -> Result<()> {
        self.0.state.remove(&lane_key(source, rule, "*")).await
    }
}

fn lane_key(source: &str, rule: &str, record_id: &str) -> String {
    format!("lane.{source}.{rule}.{record_id}")
}
