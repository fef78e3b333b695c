//! Reconciles that operators have asked for. A request waits here until the edge has copied it into
//! the source's position.

use handoff_core::position::Run;

use super::SourceStore;
use crate::Result;

impl SourceStore {
    pub async fn request_reconcile(&self, source: &str, run: &Run) -> Result<()> {
        self.state.put(&key(source, &run.id), run).await
    }

    pub async fn reconcile_requests(&self, source: &str) -> Result<Vec<Run>> {
        self.state.list(&key(source, "*")).await
    }

    pub async fn remove_reconcile_request(&self, source: &str, id: &str) -> Result<()> {
        self.state.remove(&key(source, id)).await
    }
}

fn key(source: &str, id: &str) -> String {
    format!("reconcile.{source}.{id}")
}
