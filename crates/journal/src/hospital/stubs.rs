//! A stub of each parked event in the state bucket, to notice a hospital that has lost events.
//!
//! A stub is written after its event is parked, and deleted before the event is removed. So a stub
//! without an event is a loss, and says which key to hold and which event to park again.

use std::collections::BTreeSet;

use handoff_core::hospital::Parked;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::OnceCell;

use crate::installation::Installation;
use crate::names::STATE;
use crate::nats::{Bucket, FencedWrites, fenced_on};
use crate::{Error, Lease, Result};

const MARKER: &str = "owner";
const CHECKED: &str = "checked";

/// The run of the server in which the stubs were last compared with the parked events.
#[derive(Serialize, Deserialize)]
struct Checked {
    server: String,
}

/// A subject of the hospital whose count includes a message that cannot be read or removed.
#[derive(Serialize, Deserialize)]
struct Miscounted {
    subject: String,
}

/// The stubs of one route in one shard.
pub(crate) struct Stubs {
    state: Bucket,
    prefix: String,
    /// The revision that writes are fenced on. A stub that an earlier owner sent, and that arrived
    /// after its event had been delivered, would bring that event back.
    marker: OnceCell<u64>,
    writes: FencedWrites,
}

impl Stubs {
    pub fn new(installation: &Installation, route: &str, shard: u32) -> Self {
        Self {
            state: installation.bucket(STATE),
            prefix: format!("{}.{shard}", route_prefix(route)),
            marker: OnceCell::new(),
            writes: FencedWrites::default(),
        }
    }

    /// Makes the server refuse earlier owners' stubs, unless the bucket is full.
    pub async fn fence(&self, lease: &Lease) -> Result<()> {
        unless_full(self.marker(lease).await.map(drop))
    }

    /// Does nothing if the bucket is full. The next owner writes the stubs that are missing.
    pub async fn put(&self, id: u64, parked: &Parked, lease: &Lease) -> Result<()> {
        let write = async {
            let marker = self.marker(lease).await?;
            lease.check()?;
            let headers = fenced_on(&self.state.subject(&self.key(MARKER)), marker);
            let (key, stub) = (self.key(id), parked.stub());
            let write = self.state.write(&key, &stub, headers);
            self.writes.send(write).await.map(drop)
        };
        unless_full(write.await)
    }

    pub async fn get(&self, id: u64) -> Result<Option<Parked>> {
        self.state.get(&self.key(id)).await
    }

    pub async fn delete(&self, id: u64) -> Result<()> {
        self.state.delete(&self.key(id)).await
    }

    pub async fn mark_miscounted(&self, id: u64, subject: String) -> Result<()> {
        let key = self.key(format!("{id}.corrupt"));
        unless_full(self.state.put(&key, &Miscounted { subject }).await)
    }

    /// The id that the server had when the stubs were last checked.
    pub async fn checked_on(&self) -> Result<Option<String>> {
        let checked: Option<Checked> = self.state.get(&self.key(CHECKED)).await?;
        Ok(checked.map(|checked| checked.server))
    }

    pub async fn mark_checked(&self, server: String) -> Result<()> {
        if self.checked_on().await?.as_ref() == Some(&server) {
            return Ok(());
        }
        let checked = Checked { server };
        unless_full(self.state.put(&self.key(CHECKED), &checked).await)
    }

    /// Stubs that were deleted a moment ago can be among these.
    pub async fn ids(&self) -> Result<BTreeSet<u64>> {
        ids(&self.state, &self.key("*")).await
    }

    async fn marker(&self, lease: &Lease) -> Result<u64> {
        let write = || async {
            lease.check()?;
            let marker = json!({"tenure": lease.tenure()});
            self.state
                .write(&self.key(MARKER), &marker, Default::default())
                .await
        };
        self.marker.get_or_try_init(write).await.copied()
    }

    fn key(&self, last_token: impl std::fmt::Display) -> String {
        format!("{}.{last_token}", self.prefix)
    }
}

/// The route and the id, if this key of the state bucket is a stub's.
pub(crate) fn stub_in_key(key: &str) -> Option<(&str, u64)> {
    match Vec::from_iter(key.split('.'))[..] {
        ["memory", route, "parked", _, id] => Some((route, id.parse().ok()?)),
        _ => None,
    }
}

/// The highest id that any stub has.
pub(super) async fn last_id(state: &Bucket) -> Result<Option<u64>> {
    let pattern = format!("{}.*.*", route_prefix("*"));
    Ok(ids(state, &pattern).await?.pop_last())
}

pub(super) async fn miscounted_subjects(state: &Bucket) -> Result<BTreeSet<String>> {
    let pattern = format!("{}.*.*.corrupt", route_prefix("*"));
    let marks: Vec<Miscounted> = state.list(&pattern).await?;
    Ok(marks.into_iter().map(|mark| mark.subject).collect())
}

pub(super) async fn erase(state: &Bucket, route: &str) -> Result<()> {
    state.remove(&format!("{}.>", route_prefix(route))).await
}

async fn ids(state: &Bucket, pattern: &str) -> Result<BTreeSet<u64>> {
    let keys = state.keys(pattern).await?;
    let id = |key: &String| key.rsplit('.').next()?.parse().ok();
    Ok(keys.iter().filter_map(id).collect())
}

/// Under `memory`, where a worker's NATS user may write.
fn route_prefix(route: &str) -> String {
    format!("memory.{route}.parked")
}

fn unless_full(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(Error::Full(_)) => Ok(()),
        outcome => outcome,
    }
}
