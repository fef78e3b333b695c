//! The one Salesforce org that this journal belongs to.

use serde::{Deserialize, Serialize};

use crate::Result;

const KEY: &str = "org";

#[derive(Serialize, Deserialize)]
struct Pin {
    id: String,
}

impl crate::SourceStore {
    pub async fn pinned_org(&self) -> Result<Option<String>> {
        Ok(self.0.state.get::<Pin>(KEY).await?.map(|pin| pin.id))
    }

    /// Pins this org unless one is pinned already, and gives the one that is.
    pub async fn pin_org(&self, id: &str) -> Result<String> {
        let first = |pinned: Option<&Pin>| pinned.is_none().then(|| Pin { id: id.to_owned() });
        Ok(self
            .0
            .state
            .update(KEY, |_| None, first)
            .await?
            .map_or_else(|| id.to_owned(), |pin| pin.id))
    }

    pub async fn adopt_org(&self, id: &str) -> Result<()> {
        self.0
            .state
            .put(KEY, &Pin { id: id.to_owned() })
            .await
            .map(drop)
    }
}
