//! What each route remembers about each record, from one event to the next.

use std::collections::BTreeMap;

use handoff_core::{Fields, keys};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::installation::Installation;
use crate::names::STATE;
use crate::nats::Bucket;

const SALESFORCE_ID_LENGTH: usize = 18;

/// What one route remembers about one record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// The values that `remember` kept from the target's answers.
    pub values: Fields,
    /// The record's parent, as last seen. Most events do not name it.
    pub parent: Option<String>,
    /// A digest of the whole record as last delivered, without the fields that writeback changes.
    pub refreshed: Option<String>,
    /// For each field, a digest of what was last written back to it.
    pub written: BTreeMap<String, String>,
}

/// A [`Memory`] for each route and record, kept until the route is removed.
///
/// The last write wins. Only the owner of the record's shard should write.
pub struct MemoryStore {
    state: Bucket,
}

impl MemoryStore {
    pub(crate) fn new(installation: &Installation) -> Self {
        Self {
            state: installation.bucket(STATE),
        }
    }

    /// Empty if nothing is remembered.
    pub async fn get(&self, route: &str, record: &str) -> Result<Memory> {
        let memory = self.state.get(&key(route, record)).await?;
        Ok(memory.unwrap_or_default())
    }

    pub async fn put(&self, route: &str, record: &str, memory: &Memory) -> Result<()> {
        self.state.put(&key(route, record), memory).await
    }

    /// Forgets all of a route's records, and its lanes' notes.
    pub(crate) async fn erase(&self, route: &str) -> Result<()> {
        self.state.remove(&format!("memory.{route}.>")).await
    }
}

/// A Salesforce id stays readable. Any other name is hashed, as it may not be fit for a subject.
fn key(route: &str, record: &str) -> String {
    let is_short = (1..=SALESFORCE_ID_LENGTH).contains(&record.len());
    let is_alphanumeric = record.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let token = if is_short && is_alphanumeric {
        record.to_owned()
    } else {
        keys::digest([record])
    };
    format!("memory.{route}.{token}")
}
