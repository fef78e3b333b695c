//! Looks after a mirror: refills tables that have lost values, clears excluded fields, and verifies
//! on a schedule. The worker that owns shard 0 does it, so each mirror has one keeper at a time.

mod clearing;
mod schedule;
mod tables;

use std::sync::Arc;
use std::time::Duration;

use handoff_core::config::ConfigError;
use handoff_core::mirror::Upkeep;
use handoff_core::timing::scaled;
use handoff_journal::{Journal, RouteRecord, while_held};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::verify::{Flow, Verifier};
use crate::shard::OwnedShard;
use crate::targets::contract::Context;

const LOOK_EVERY: Duration = Duration::from_secs(5);
const SAVE_AT_MOST_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Keeper(Verifier);

/// A keeper at work.
struct Duty<'a> {
    verifier: &'a Verifier,
    journal: &'a Journal,
    route: &'a RouteRecord,
    /// Every change to it is stored.
    upkeep: watch::Sender<Upkeep>,
}

impl Keeper {
    /// `None` if the route is not a mirror.
    pub fn new(context: &Context<'_>) -> Result<Option<Arc<Self>>, ConfigError> {
        let verifier = Verifier::new(context.config, context.name, context.org)?;
        Ok(verifier.map(|verifier| Arc::new(Self(verifier))))
    }

    /// Works until `stop` or the end of the lease, if this shard's owner is the keeper.
    pub async fn run(
        self: Arc<Self>,
        shard: OwnedShard,
        route: RouteRecord,
        stop: CancellationToken,
    ) {
        if shard.number == 0 && !route.paused {
            let work = while_held(
                std::slice::from_ref(&shard.lease),
                self.work(&shard.journal, &route),
            );
            stop.run_until_cancelled(work).await;
        }
    }

    async fn work(&self, journal: &Journal, route: &RouteRecord) {
        let stored = loop {
            match journal.mirrors().get(&route.name).await {
                Ok(state) => break state.upkeep,
                Err(error) => {
                    tracing::warn!(route = route.name, "cannot look after the mirror: {error}")
                }
            }
            sleep(scaled(LOOK_EVERY)).await;
        };
        let duty = Duty {
            verifier: &self.0,
            journal,
            route,
            upkeep: watch::Sender::new(stored),
        };
        let changes = duty.upkeep.subscribe();
        // What an earlier keeper had under way begins again.
        duty.update(|upkeep| (upkeep.verifying, upkeep.clearing) = (None, None));
        tokio::join!(
            duty.save(changes),
            duty.watch_tables(),
            duty.verify_when_due()
        );
    }
}

impl Duty<'_> {
    fn update(&self, change: impl FnOnce(&mut Upkeep)) {
        self.upkeep.send_if_modified(|upkeep| {
            let before = upkeep.clone();
            change(upkeep);
            *upkeep != before
        });
    }

    async fn save(&self, mut changes: watch::Receiver<Upkeep>) {
        let route = &self.route.name;
        while changes.changed().await.is_ok() {
            let upkeep = changes.borrow_and_update().clone();
            if let Err(error) = self.journal.mirrors().put_upkeep(route, &upkeep).await {
                tracing::debug!(route, "cannot store the mirror's state yet: {error}");
                changes.mark_changed();
            }
            sleep(scaled(SAVE_AT_MOST_EVERY)).await;
        }
    }

    /// During a rollout, a program with the old file would undo or drop what the new one asks for.
    async fn all_programs_agree(&self) -> bool {
        let hash = self.verifier.tables.coverage.config.mirrored_hash();
        self.journal
            .members()
            .all_mirror(&hash)
            .await
            .unwrap_or(false)
    }

    fn flow<'a>(&'a self, source: &'a str) -> Flow<'a> {
        Flow {
            journal: self.journal,
            route: self.route,
            source,
        }
    }
}
