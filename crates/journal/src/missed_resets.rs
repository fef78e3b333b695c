//! Which NATS nodes may have missed a consumer's last reset. It is stored, since the worker that
//! noticed may be gone by the time that they are back.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::installation::Installation;
use crate::names::STATE;
use crate::nats::Bucket;

pub(crate) struct MissedResets {
    state: Bucket,
}

#[derive(Serialize, Deserialize)]
struct Missed {
    nodes: Vec<String>,
}

impl MissedResets {
    pub fn new(installation: &Arc<Installation>) -> Self {
        Self {
            state: installation.bucket(STATE),
        }
    }

    pub async fn nodes(&self, route: &str, shard: u32) -> Result<Vec<String>> {
        let missed: Option<Missed> = self.state.get(&key(route, shard)).await?;
        Ok(missed.map(|missed| missed.nodes).unwrap_or_default())
    }

    pub async fn set(&self, route: &str, shard: u32, nodes: &[String]) -> Result<()> {
        if nodes.is_empty() {
            return self.state.delete(&key(route, shard)).await;
        }
        let nodes = nodes.to_vec();
        self.state.put(&key(route, shard), &Missed { nodes }).await
    }

    pub async fn erase(&self, route: &str) -> Result<()> {
        self.state.remove(&key(route, "*")).await
    }
}

fn key(route: &str, shard: impl std::fmt::Display) -> String {
    format!("memory.=missed-reset.{route}.{shard}")
}
