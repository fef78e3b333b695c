//! Records that a worker wants journaled, because their children wait for them. A request stays
//! here until the edge has copied it into the source's position.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::SourceStore;
use crate::Result;

/// For a source that no edge reads. The worker asks again sooner than this.
const KEPT: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MissingParent {
    /// The route that is to deliver it.
    pub route: String,
    pub object: Option<String>,
    /// Of 18 characters.
    pub id: String,
}

impl SourceStore {
    pub async fn request_parent(&self, source: &str, parent: &MissingParent) -> Result<()> {
        self.state
            .put_expiring(&key(source, &parent.route, &parent.id), parent, KEPT)
            .await
    }

    pub async fn parent_requests(&self, source: &str, most: usize) -> Result<Vec<MissingParent>> {
        let mut parents = Vec::new();
        for key in self
            .state
            .keys(&key(source, "*", "*"))
            .await?
            .iter()
            .take(most)
        {
            parents.extend(self.state.get::<MissingParent>(key).await?);
        }
        Ok(parents)
    }

    pub async fn remove_parent_request(&self, source: &str, parent: &MissingParent) -> Result<()> {
        self.state
            .remove(&key(source, &parent.route, &parent.id))
            .await
    }
}

/// Workers may write below `memory`, and no route's name can have an `=`.
fn key(source: &str, route: &str, id: &str) -> String {
    format!("memory.=parents.{source}.{route}.{id}")
}
