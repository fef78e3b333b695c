//! The losses that no operator has dismissed yet.

use handoff_core::loss::{Loss, Owner};
use handoff_core::notification::{Kind, Notification};
use serde::{Deserialize, Serialize};

use crate::installation::Installation;
use crate::names::STATE;
use crate::nats::Bucket;
use crate::{Health, Result};

/// Whoever finds that data is gone reports it here. That one call puts it in the log, in a
/// notification, in `handoff status` and in the metrics.
pub struct LossStore {
    state: Bucket,
}

/// The losses as they were at one moment.
pub struct Losses {
    /// Each owner's are together, oldest first.
    pub all: Vec<Loss>,
    revision: u64,
}

#[derive(Serialize, Deserialize)]
struct Recorded {
    losses: Vec<Loss>,
}

impl LossStore {
    pub(crate) fn new(installation: &Installation) -> Self {
        Self {
            state: installation.bucket(STATE),
        }
    }

    /// Call it before moving past the loss, so that a crash cannot hide it. It does nothing if the
    /// loss is already recorded.
    pub async fn report(&self, loss: &Loss, health: &Health) -> Result<()> {
        let mut is_new = false;
        let add = |stored: Option<&Recorded>| {
            let mut losses = stored.map_or_else(Vec::new, |stored| stored.losses.clone());
            let is_added = loss.add_to(&mut losses);
            is_new |= is_added;
            is_added.then_some(Recorded { losses })
        };
        let stored = self.state.update(&key(&loss.owner), add).await;
        // Even after an error, since the write may have been stored.
        if is_new {
            tracing::error!("{} lost {loss}", loss.owner);
            let cause = loss.to_string();
            health.notify(Notification::new(Kind::DataLost, loss.owner.name(), &cause));
        }
        stored.map(drop)
    }

    pub async fn list(&self) -> Result<Losses> {
        let revision = self.state.last_revision().await?;
        let mut recorded: Vec<Recorded> = self.state.list("losses.*.*").await?;
        let of_routes = key(&Owner::Route("*".to_owned()));
        recorded.extend(self.state.list(&of_routes).await?);
        let all = recorded.into_iter().flat_map(|it| it.losses).collect();
        Ok(Losses { all, revision })
    }

    /// Makes the losses that have been copied to a route its own.
    pub(crate) async fn readdress(&self, route: &str) -> Result<()> {
        let owner = Owner::Route(route.to_owned());
        let readdressed = |stored: Option<&Recorded>| {
            let mut losses = stored?.losses.clone();
            losses
                .iter_mut()
                .for_each(|loss| loss.owner = owner.clone());
            Some(Recorded { losses })
        };
        self.state.update(&key(&owner), readdressed).await.map(drop)
    }

    /// Forgets these losses. An owner that has had another since they were listed keeps all of its.
    pub async fn dismiss(&self, losses: &Losses) -> Result<()> {
        for group in losses.by_owner() {
            let key = key(&group[0].owner);
            self.state.remove_through(&key, losses.revision).await?;
        }
        Ok(())
    }
}

impl Losses {
    /// No group is empty.
    pub fn by_owner(&self) -> impl Iterator<Item = &[Loss]> {
        self.all.chunk_by(|a, b| a.owner == b.owner)
    }
}

fn key(owner: &Owner) -> String {
    match owner {
        // Workers report these, and their NATS user may write only under `memory`.
        Owner::Route(route) => format!("memory.{route}.losses.all"),
        _ => format!("losses.{}.{}", owner.kind(), owner.name()),
    }
}
