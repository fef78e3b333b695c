//! Reconciles that operators have asked for, until a source's position has taken them.

use handoff_core::position::Run;

use crate::Result;

impl crate::SourceStore {
    pub async fn request_reconcile(&self, source: &str, run: &Run) -> Result<()> {
        self.0
            .state
            .put(&request_key(source, &run.id), run)
            .await
            .map(drop)
    }

    pub async fn reconcile_requests(&self, source: &str) -> Result<Vec<Run>> {
        self.0.state.list(&request_key(source, "*")).await
    }

    pub async fn remove_reconcile_request(&self, source: &str, id: &str) -> Result<()> {
        self.0.state.remove(&request_key(source, id)).await
    }
}

fn request_key(source: &str, id: &str) -> String {
    format!("reconcile.{source}.{id}")
}
