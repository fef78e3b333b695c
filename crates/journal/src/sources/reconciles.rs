//! Reconciles that operators and mirrors have asked for. A request waits here until the edge has
//! copied it into the source's position.

use handoff_core::position::{Cancellation, Position, Run};

use super::SourceStore;
use crate::Result;

impl SourceStore {
    pub async fn request_reconcile(&self, source: &str, run: &Run) -> Result<()> {
        self.state.put(&key(source, &run.id), run).await
    }

    /// The same for a worker, whose NATS user may write only among a route's own keys.
    pub async fn request_reconcile_for(&self, route: &str, source: &str, run: &Run) -> Result<()> {
        self.state
            .put(&route_key(route, source, &run.id), run)
            .await
    }

    pub async fn reconcile_requests(&self, source: &str) -> Result<Vec<Run>> {
        let mut requests = self.state.list(&key(source, "*")).await?;
        requests.extend(self.state.list(&route_key("*", source, "*")).await?);
        Ok(requests)
    }

    /// The reconciles that are asked for, waiting or running. One may be listed twice.
    pub async fn unfinished_reconciles(&self, source: &str) -> Result<Vec<Run>> {
        // The edge moves a run from the requests into the position. Reading them in the same
        // order cannot miss it in both.
        let requests = self.reconcile_requests(source).await?;
        let position = self.position::<Position>(source).await?;
        let mut runs = position.map_or_else(Vec::new, |(at, _)| at.reconciles.pending);
        runs.extend(requests);
        Ok(runs)
    }

    pub async fn request_cancellation(&self, source: &str, request: &Cancellation) -> Result<()> {
        self.state
            .put(&cancellation_key(source, &request.run), request)
            .await
    }

    pub async fn cancellations(&self, source: &str) -> Result<Vec<Cancellation>> {
        self.state.list(&cancellation_key(source, "*")).await
    }

    /// The run's request goes first, so that it is never left without its cancellation.
    pub async fn remove_cancellation(&self, source: &str, id: &str) -> Result<()> {
        self.remove_reconcile_request(source, id).await?;
        self.state.remove(&cancellation_key(source, id)).await
    }

    pub async fn remove_reconcile_request(&self, source: &str, id: &str) -> Result<()> {
        self.state.remove(&key(source, id)).await?;
        self.state.remove(&route_key("*", source, id)).await
    }
}

fn key(source: &str, id: &str) -> String {
    format!("reconcile.{source}.{id}")
}

fn cancellation_key(source: &str, id: &str) -> String {
    format!("{}.cancel", key(source, id))
}

fn route_key(route: &str, source: &str, id: &str) -> String {
    format!("memory.{route}.{}", key(source, id))
}
