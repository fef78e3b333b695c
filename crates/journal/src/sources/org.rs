//! The one Salesforce org that this journal belongs to. Pinning it keeps a change of credentials
//! from mixing two orgs' events.

use serde::{Deserialize, Serialize};

use super::SourceStore;
use crate::Result;

const KEY: &str = "org";

#[derive(Serialize, Deserialize)]
struct PinnedOrg {
    id: String,
}

impl SourceStore {
    /// The id of the org that the journal belongs to, once an edge has pinned one.
    pub async fn pinned_org(&self) -> Result<Option<String>> {
        let org = self.state.get::<PinnedOrg>(KEY).await?;
        Ok(org.map(|org| org.id))
    }

    /// Pins this org unless one is pinned already, and returns the id of the pinned one.
    pub async fn pin_org(&self, id: &str) -> Result<String> {
        let pin_if_first = |pinned: Option<&PinnedOrg>| match pinned {
            Some(_) => None,
            None => Some(PinnedOrg { id: id.to_owned() }),
        };
        let pinned = self.state.update(KEY, pin_if_first).await?;
        Ok(pinned.map_or_else(|| id.to_owned(), |org| org.id))
    }

    /// Pins this org in place of any other.
    pub async fn adopt_org(&self, id: &str) -> Result<()> {
        self.state.put(KEY, &PinnedOrg { id: id.to_owned() }).await
    }
}
