//! Which shards this worker owns, and the lanes that it runs on them.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures_util::future::join_all;
use handoff_core::shards::{ShardSet, share};
use handoff_journal::{
    AckWatermark, Health, Journal, Lease, Member, Result, Role, RouteRecord, RouteView,
};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::Worker;
use crate::lane::Lane;

const SURVEY_EVERY: Duration = Duration::from_millis(400);
const ANNOUNCE_EVERY: Duration = Duration::from_secs(2);
/// Longer than a target's default timeout.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(35);
/// After NATS has been away, the others get this long to come back for the shards that they had.
const REGROUP: Duration = Duration::from_secs(3);

pub(crate) struct Owner<'a> {
    worker: &'a Worker,
    journal: &'a Journal,
    health: &'a Health,
    member: Member,
    announced: Instant,
    regrouping_until: Instant,
    roster: HashMap<String, Member>,
    records: HashMap<String, RouteRecord>,
    shards: BTreeMap<u32, Owned>,
    /// By shard, route and the route's generation. Kept when a lease lapses, which is when a server forgets acks.
    finished: HashMap<(u32, String, u64), AckWatermark>,
}

struct Owned {
    lease: Lease,
    is_leaving: bool,
    lanes: HashMap<String, Running>,
}

struct Running {
    record: RouteRecord,
    /// Dropping it asks the lane to stop.
    running: Option<DropGuard>,
    task: JoinHandle<()>,
}

impl<'a> Owner<'a> {
    pub fn new(
        worker: &'a Worker,
        journal: &'a Journal,
        member: Member,
        health: &'a Health,
    ) -> Self {
        let (roster, records, shards, finished) = Default::default();
        let (announced, regrouping_until) = (Instant::now() - ANNOUNCE_EVERY, Instant::now());
        Self {
            worker,
            journal,
            health,
            member,
            announced,
            regrouping_until,
            roster,
            records,
            shards,
            finished,
        }
    }

    pub async fn run(mut self, stop: &CancellationToken) {
        let reporter = self
            .health
            .reporter(handoff_journal::Component::program("worker"));
        while !stop.is_cancelled() {
            match self.survey().await {
                Ok(()) => reporter.clear(),
                Err(error) => {
                    self.regrouping_until = Instant::now() + REGROUP;
                    reporter.raise(error);
                }
            }
            self.tend().await;
            stop.run_until_cancelled(sleep(SURVEY_EVERY)).await;
        }
        self.leave().await;
    }

    /// Learns what has changed, says what we are doing, and moves towards our share.
    async fn survey(&mut self) -> Result<()> {
        self.announce().await?;
        let roster = self.journal.members().update_roster(&mut self.roster);
        let (records, (), org) = tokio::try_join!(
            self.journal.routes().list(),
            roster,
            self.journal.sources().pinned_org()
        )?;
        self.records = records
            .into_iter()
            .map(|record| (record.name.clone(), record))
            .collect();
        if let Some(org) = org {
            self.worker.org.pin(&org);
        }
        let others = self
            .roster
            .values()
            .filter(|other| other.role == Role::Worker && other.id != self.member.id);
        let others: Vec<_> = others
            .map(|other| (other.id.as_str(), other.pinned.as_ref()))
            .collect();
        let share = share(
            self.journal.shards(),
            &self.member.id,
            self.member.pinned.as_ref(),
            &others,
        );
        let mut kept = 0;
        for (shard, owned) in &mut self.shards {
            owned.is_leaving |= kept == share.quota || !share.eligible.contains(shard);
            kept += usize::from(!owned.is_leaving);
        }
        if kept == share.quota {
            return Ok(());
        }
        let leased = self.journal.leases().leased_shards().await?;
        // Only a shard's last owner knows which acks a killed server has forgotten.
        let is_regrouping = Instant::now() < self.regrouping_until;
        let may_take =
            |shard: u32| !is_regrouping || self.finished.keys().any(|(had, ..)| *had == shard);
        let free = share
            .eligible
            .difference(&leased)
            .filter(|shard| !self.shards.contains_key(shard) && may_take(**shard));
        let (journal, id) = (self.journal, self.member.id.as_str());
        let attempts = free
            .take(share.quota - kept)
            .map(|&shard| async move { (shard, journal.leases().acquire_shard(shard, id).await) });
        let mut outcome = Ok(());
        for (shard, lease) in join_all(attempts).await {
            match lease {
                Ok(Some(lease)) => drop(self.shards.insert(
                    shard,
                    Owned {
                        lease,
                        is_leaving: false,
                        lanes: HashMap::new(),
                    },
                )),
                Ok(None) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    async fn announce(&mut self) -> Result<()> {
        let mut member = self.member.clone();
        member.shards = ShardSet(self.shards.keys().copied().collect());
        member.problems = self.health.problems();
        member.routes.clear();
        for route in &self.worker.routes {
            let running = self
                .shards
                .values()
                .filter_map(|owned| owned.lanes.get(&route.name))
                .map(|lane| &lane.record);
            // A route is listed before its record is first read, so that a command which changes it waits for us.
            let generation = running
                .chain(self.records.get(&route.name))
                .map(|record| record.generation)
                .min();
            let generation = generation.unwrap_or(0);
            let breaker = route.gate.cause().filter(|_| !self.shards.is_empty());
            member.routes.insert(
                route.name.clone(),
                RouteView {
                    generation,
                    breaker,
                },
            );
        }
        if member == self.member && self.announced.elapsed() < ANNOUNCE_EVERY {
            return Ok(());
        }
        self.worker.announced.send_replace(Some(member.clone()));
        self.journal.members().announce(&member).await?;
        if member.shards != self.member.shards {
            tracing::info!(
                "owning {} of {} shards: {}",
                member.shards.0.len(),
                self.journal.shards(),
                member.shards
            );
        }
        (self.member, self.announced) = (member, Instant::now());
        Ok(())
    }

    /// Starts and stops lanes, and lets go of each shard whose lanes have all ended.
    async fn tend(&mut self) {
        for (&shard, owned) in &mut self.shards {
            let is_over = owned.is_leaving || !owned.lease.is_held();
            owned.lanes.retain(|name, lane| {
                if is_over || self.records.get(name) != Some(&lane.record) {
                    lane.running = None;
                }
                !lane.task.is_finished()
            });
            for route in self.worker.routes.iter().filter(|_| !is_over) {
                let is_due = |record: &&RouteRecord| {
                    !record.removed && !owned.lanes.contains_key(&route.name)
                };
                let Some(record) = self.records.get(&route.name).filter(is_due) else {
                    continue;
                };
                let stop = CancellationToken::new();
                let lane = Lane {
                    journal: self.journal.clone(),
                    route: route.clone(),
                    record: record.clone(),
                    shard,
                    lease: owned.lease.clone(),
                    finished: self
                        .finished
                        .entry((shard, route.name.clone(), record.generation))
                        .or_default()
                        .clone(),
                    health: self.health.clone(),
                    stop: stop.clone(),
                };
                let running = Running {
                    record: record.clone(),
                    running: Some(stop.drop_guard()),
                    task: tokio::spawn(lane.run()),
                };
                owned.lanes.insert(route.name.clone(), running);
            }
        }
        let is_done = |_: &u32, owned: &mut Owned| {
            owned.lanes.is_empty() && (owned.is_leaving || !owned.lease.is_held())
        };
        let done: BTreeMap<u32, Owned> = self.shards.extract_if(.., is_done).collect();
        self.finished
            .retain(|(shard, ..), _| !done.get(shard).is_some_and(|owned| owned.is_leaving));
        join_all(done.values().map(|owned| owned.lease.release())).await;
    }

    async fn leave(mut self) {
        self.shards
            .values_mut()
            .for_each(|owned| owned.is_leaving = true);
        self.tend().await;
        // Gone from the list, so the others take each shard as soon as it is free.
        drop(self.journal.members().depart(&self.member).await);
        let deadline = Instant::now() + SHUTDOWN_GRACE;
        while !self.shards.is_empty() && Instant::now() < deadline {
            sleep(Duration::from_millis(20)).await;
            self.tend().await;
        }
        for lane in self.shards.values().flat_map(|owned| owned.lanes.values()) {
            tracing::warn!(
                route = lane.record.name,
                "gave up waiting for a delivery, which will be sent again"
            );
            lane.task.abort();
        }
    }
}
