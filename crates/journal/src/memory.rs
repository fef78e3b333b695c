//! What a route remembers of one record.

use std::collections::BTreeMap;

use handoff_core::{Fields, keys};
use serde::{Deserialize, Serialize};

use crate::Result;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// Kept from the target's answers.
    pub values: Fields,
    /// The record's parent, as last seen. Most events do not name it.
    pub parent: Option<String>,
    /// A digest of the whole record as last delivered, less what writeback changes.
    pub refreshed: Option<String>,
    /// A digest of what was last written back to each field.
    pub written: BTreeMap<String, String>,
}

impl crate::MemoryStore {
    pub async fn get(&self, route: &str, record: &str) -> Result<Memory> {
        Ok(self
            .0
            .state
            .get(&key(route, record))
            .await?
            .unwrap_or_default())
    }

    pub async fn put(&self, route: &str, record: &str, memory: &Memory) -> Result<()> {
        self.0
            .state
            .put(&key(route, record), memory)
            .await
            .map(drop)
    }

    pub(crate) async fn erase(&self, route: &str) -> Result<()> {
        self.0.state.remove(&format!("memory.{route}.*")).await
    }
}

/// A Salesforce id stays readable. Anything else that names a record may not be fit for a subject.
fn key(route: &str, record: &str) -> String {
    let is_plain =
        (1..=18).contains(&record.len()) && record.bytes().all(|byte| byte.is_ascii_alphanumeric());
    format!(
        "memory.{route}.{}",
        if is_plain {
            record.to_owned()
        } else {
            keys::digest([record])
        }
    )
}
