//! Where in the journal each source's `key` setting has changed.

use serde::{Deserialize, Serialize};

use super::SourceStore;
use crate::Result;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct KeyChanges {
    journal_id: String,
    /// The journal's last sequence at each change.
    after: Vec<u64>,
}

impl SourceStore {
    /// Records that the source's next events get their sequence keys by a new rule.
    pub async fn record_key_change(&self, source: &str) -> Result<()> {
        let mut after = self.key_changes(&[source.to_owned()]).await?;
        after.push(self.journal.state().await?.last_sequence);
        let changes = KeyChanges {
            journal_id: self.installation.journal_id.clone(),
            after,
        };
        self.state.put(&key(source), &changes).await
    }

    /// The journal's last sequence at each change of one of these sources, in order.
    pub async fn key_changes(&self, sources: &[String]) -> Result<Vec<u64>> {
        let mut all = Vec::new();
        for source in sources {
            let changes = self.state.get::<KeyChanges>(&key(source)).await?;
            let changes =
                changes.filter(|changes| changes.journal_id == self.installation.journal_id);
            all.extend(changes.into_iter().flat_map(|changes| changes.after));
        }
        all.sort_unstable();
        Ok(all)
    }
}

fn key(source: &str) -> String {
    format!("key-changes.{source}")
}
