//! The parent that each record was first seen with, under an aggregate key.

use serde::{Deserialize, Serialize};

use crate::installation::Installation;
use crate::names::STATE;
use crate::nats::Bucket;
use crate::{Error, Result};

/// The sequence key of each record whose events are ordered with its parent's.
///
/// The first key that a record is given stays, even if the record moves to another parent. That
/// keeps all of its events in one shard, and so in order. `rule` identifies the aggregate key.
pub struct ParentStore {
    state: Bucket,
}

#[derive(Serialize, Deserialize)]
struct Parent {
    #[serde(rename = "key")]
    sequence_key: String,
}

impl ParentStore {
    pub(crate) fn new(installation: &Installation) -> Self {
        Self {
            state: installation.bucket(STATE),
        }
    }

    /// The record's sequence key, if it has been given one.
    pub async fn get(&self, source: &str, rule: &str, record_id: &str) -> Result<Option<String>> {
        let parent: Option<Parent> = self.state.get(&key(source, rule, record_id)).await?;
        Ok(parent.map(|parent| parent.sequence_key))
    }

    /// Gives the record this sequence key unless it has one, and returns the one that it then has.
    pub async fn claim(
        &self,
        source: &str,
        rule: &str,
        record_id: &str,
        sequence_key: String,
    ) -> Result<String> {
        let key = key(source, rule, record_id);
        let parent = Parent { sequence_key };
        match self.state.swap(&key, &parent, Bucket::ABSENT).await {
            Ok(_) => Ok(parent.sequence_key),
            Err(Error::Conflict) => {
                let existing = self.get(source, rule, record_id).await?;
                existing.ok_or(Error::Conflict)
            }
            Err(error) => Err(error),
        }
    }

    /// Removes all that is stored under a rule.
    pub async fn forget(&self, source: &str, rule: &str) -> Result<()> {
        self.state.remove(&key(source, rule, "*")).await
    }
}

/// The prefix is part of the stored format. It has nothing to do with a worker's lanes.
fn key(source: &str, rule: &str, record_id: &str) -> String {
    format!("lane.{source}.{rule}.{record_id}")
}
