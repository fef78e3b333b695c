//! What `salesforce` targets have written, by which routes know the change events that echo it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::installation::Installation;
use crate::names::STATE;
use crate::nats::Bucket;

/// A route that is further behind than this delivers the echoes.
const KEPT_FOR: Duration = Duration::from_hours(7 * 24);

/// What one batch wrote. It holds no values.
#[derive(Default, Serialize, Deserialize)]
pub struct OwnWrites {
    /// By record id, a digest of each field with its value.
    pub records: BTreeMap<String, Vec<String>>,
}

/// An [`OwnWrites`] for each batch, under the label that its change events carry.
pub struct OwnWriteStore {
    state: Bucket,
}

impl OwnWriteStore {
    pub(crate) fn new(installation: &Installation) -> Self {
        Self {
            state: installation.bucket(STATE),
        }
    }

    pub async fn get(&self, label: &str) -> Result<Option<OwnWrites>> {
        self.state.get(&key(label)).await
    }

    pub async fn put(&self, label: &str, writes: &OwnWrites) -> Result<()> {
        self.state.put_expiring(&key(label), writes, KEPT_FOR).await
    }
}

/// Workers may write under `memory`, and no route's name has `=`.
fn key(label: &str) -> String {
    format!("memory.=writes.{label}")
}
