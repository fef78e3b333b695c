//! The record of erasures, and the means to find and overwrite what they cover.

mod overwrite;
mod search;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use handoff_core::erasure::{Erasure, Erasures};
use handoff_core::keys;
use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::time::Instant;

pub use self::search::{FoundInHospital, FoundNote, FoundParked, Sought};
use crate::Result;
use crate::installation::Installation;
use crate::names::STATE;
use crate::nats::Bucket;

/// An edge acts on an erasure after at most this long.
pub const EDGES_KNOW_WITHIN: Duration = Duration::from_secs(1);
/// So many fit in one message.
const IDS_IN_A_KEY: usize = 1000;

/// The erasures. Each is stored before anything is removed, and never changes.
pub struct ErasureStore {
    installation: Arc<Installation>,
    state: Bucket,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    keys: BTreeSet<String>,
    erasures: Arc<Erasures>,
    /// When the last look for new ones began.
    as_of: Option<Instant>,
}

impl ErasureStore {
    pub(crate) fn new(installation: &Arc<Installation>) -> Self {
        Self {
            installation: installation.clone(),
            state: installation.bucket(STATE),
            known: Mutex::default(),
        }
    }

    /// Records that what happened to these records up to `at` is erased.
    pub async fn record(
        &self,
        at: Timestamp,
        source: Option<&str>,
        ids: &[&str],
        awaits_deletions: bool,
    ) -> Result<()> {
        for ids in ids.chunks(IDS_IN_A_KEY) {
            let erasure = Erasure::new(at, source, ids, awaits_deletions);
            self.state.put(&key(&keys::random_id()), &erasure).await?;
        }
        Ok(())
    }

    /// Every erasure that was recorded before this call.
    pub async fn current(&self) -> Result<Arc<Erasures>> {
        self.at_most_as_old_as(Duration::ZERO).await
    }

    /// For an edge, which cannot afford a read for each batch.
    pub(crate) async fn recent(&self) -> Result<Arc<Erasures>> {
        self.at_most_as_old_as(EDGES_KNOW_WITHIN).await
    }

    async fn at_most_as_old_as(&self, age: Duration) -> Result<Arc<Erasures>> {
        let asked = Instant::now();
        let mut known = self.known.lock().await;
        if known.as_of.is_none_or(|as_of| as_of + age < asked) {
            let began = Instant::now();
            for key in self.state.keys(&key("*")).await? {
                if !known.keys.contains(&key)
                    && let Some(erasure) = self.state.get(&key).await?
                {
                    Arc::make_mut(&mut known.erasures).add(erasure);
                    known.keys.insert(key);
                }
            }
            known.as_of = Some(began);
        }
        Ok(known.erasures.clone())
    }
}

fn key(id: &str) -> String {
    format!("erased.{id}")
}
