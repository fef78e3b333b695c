//! Which shards this worker owns, and the lanes that it runs on them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use handoff_core::shards::{ShardSet, Share, share};
use handoff_core::timing::scaled;
use handoff_journal::{
    ANNOUNCE_EVERY, AckWatermark, Component, Health, Journal, Lease, Member, ParsedEvents, Result,
    Role, Roster, RouteRecord, RouteView,
};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::Worker;
use crate::lane::Lane;
use crate::route::Route;
use crate::shard::OwnedShard;

const REBALANCE_EVERY: Duration = Duration::from_millis(400);
/// Every shard's key is looked at once in so many rounds, which is less than a lease.
const AUDIT_ROUNDS: u32 = 16;
/// Longer than a target's default timeout.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(35);
const SHUTDOWN_POLL: Duration = Duration::from_millis(20);
/// After NATS has been away, the other workers get this long to take back the shards that they had.
const RECLAIM_GRACE: Duration = Duration::from_secs(3);

/// Keeps one worker's share of the shards, and a lane running for each route on each.
pub(crate) struct Owner<'a> {
    worker: &'a Worker,
    journal: &'a Journal,
    health: &'a Health,
    /// This worker, as it was last announced.
    member: Member,
    next_announcement: Instant,
    reclaim_grace_ends: Instant,
    roster: Roster,
    /// What NATS holds of each route, by name.
    records: HashMap<String, RouteRecord>,
    /// The revision of the state bucket before they were read.
    records_revision: Option<u64>,
    /// The lease that those of the shards depend on.
    session: Option<Lease>,
    audit_round: u32,
    shards: BTreeMap<u32, HeldShard>,
    /// They outlive a lapsed lease, because that is when a killed server forgets acks.
    watermarks: HashMap<LaneId, AckWatermark>,
    parsed: ParsedEvents,
}

#[derive(PartialEq, Eq, Hash)]
struct LaneId {
    shard: u32,
    route: String,
    /// A replay changes it, so that no watermark takes replayed events for finished ones.
    generation: u64,
}

struct HeldShard {
    lease: Lease,
    /// It is being handed over to another worker.
    is_leaving: bool,
    /// By route.
    lanes: HashMap<String, RunningLane>,
}

struct RunningLane {
    record: RouteRecord,
    /// Dropping it asks the lane to stop.
    keep_running: Option<DropGuard>,
    task: JoinHandle<()>,
}

impl HeldShard {
    fn is_ending(&self) -> bool {
        self.is_leaving || !self.lease.is_held()
    }
}

impl<'a> Owner<'a> {
    pub fn new(
        worker: &'a Worker,
        journal: &'a Journal,
        member: Member,
        health: &'a Health,
    ) -> Self {
        Self {
            worker,
            journal,
            health,
            member,
            next_announcement: Instant::now(),
            reclaim_grace_ends: Instant::now(),
            roster: Roster::default(),
            records: HashMap::new(),
            records_revision: None,
            session: None,
            audit_round: 0,
            shards: BTreeMap::new(),
            watermarks: HashMap::new(),
            parsed: ParsedEvents::for_routes(worker.routes.len()),
        }
    }

    pub async fn run(mut self, stop: &CancellationToken) {
        let reporter = self.health.reporter(Component::program("worker"));
        while !stop.is_cancelled() {
            match self.rebalance().await {
                Ok(()) => reporter.clear(),
                Err(error) => {
                    self.reclaim_grace_ends = Instant::now() + scaled(RECLAIM_GRACE);
                    self.records_revision = None;
                    reporter.raise(error);
                }
            }
            self.update_lanes().await;
            stop.run_until_cancelled(sleep(scaled(REBALANCE_EVERY)))
                .await;
        }
        self.shut_down().await;
    }

    /// Announces this worker, learns what has changed, and moves towards its share of the shards.
    async fn rebalance(&mut self) -> Result<()> {
        self.announce().await?;
        self.refresh().await?;
        self.audit().await?;
        let share = self.share();
        let mut kept = 0;
        for (number, shard) in &mut self.shards {
            if kept == share.quota || !share.eligible.contains(number) {
                shard.is_leaving = true;
            }
            if !shard.is_leaving {
                kept += 1;
            }
        }
        if kept < share.quota {
            self.acquire(&share, share.quota - kept).await?;
        }
        Ok(())
    }

    async fn refresh(&mut self) -> Result<()> {
        let (revision, ()) = tokio::try_join!(
            self.journal.routes().revision(),
            self.journal.members().update_roster(&mut self.roster),
        )?;
        if self.records_revision.replace(revision) == Some(revision) {
            return Ok(());
        }
        let (records, org) = tokio::try_join!(
            self.journal.routes().list(),
            self.journal.sources().pinned_org()
        )?;
        self.records = records
            .into_iter()
            .map(|record| (record.name.clone(), record))
            .collect();
        if let Some(org) = org {
            self.worker.org.pin(&org);
        }
        Ok(())
    }

    /// Shards' keys are not renewed, so only looking shows one that is gone, or one that names this
    /// worker by mistake.
    async fn audit(&mut self) -> Result<()> {
        self.audit_round = (self.audit_round + 1) % AUDIT_ROUNDS;
        let Some(session) = &self.session else {
            return Ok(());
        };
        let shards = &self.shards;
        let leases = self.journal.leases();
        let due = (self.audit_round..self.journal.shards()).step_by(AUDIT_ROUNDS as usize);
        let looks = due.map(|number| async move {
            match shards.get(&number) {
                Some(shard) => shard.lease.verify().await,
                None => leases.free_stray(number, session).await,
            }
        });
        try_join_all(looks).await.map(drop)
    }

    /// The session that is held now. Releasing one that has ended frees its shards at once.
    async fn session(&mut self) -> Result<Lease> {
        if let Some(ended) = self.session.take_if(|session| !session.is_held()) {
            ended.release().await;
        }
        let session = match self.session.take() {
            Some(session) => session,
            None => self.journal.leases().open_session(&self.member.id).await?,
        };
        Ok(self.session.insert(session).clone())
    }

    fn share(&self) -> Share {
        let is_peer = |other: &&Member| other.role == Role::Worker && other.id != self.member.id;
        let peers = self.roster.members().filter(is_peer);
        let peers: Vec<_> = peers
            .map(|peer| (peer.id.as_str(), peer.pinned.as_ref()))
            .collect();
        share(
            self.journal.shards(),
            &self.member.id,
            self.member.pinned.as_ref(),
            &peers,
        )
    }

    /// Tries for the leases of up to `wanted` free shards.
    async fn acquire(&mut self, share: &Share, wanted: usize) -> Result<()> {
        let session = &self.session().await?;
        let leases = self.journal.leases();
        let leased = leases.leased_shards().await?;
        // Only a shard's last owner knows which acks a killed server has forgotten.
        let only_former = Instant::now() < self.reclaim_grace_ends;
        let was_ours = |shard: u32| self.watermarks.keys().any(|lane| lane.shard == shard);
        let may_take =
            |shard: &u32| !self.shards.contains_key(shard) && (!only_former || was_ours(*shard));
        let free = share.eligible.difference(&leased).copied().filter(may_take);

        let attempts = free
            .take(wanted)
            .map(|shard| async move { (shard, leases.acquire_shard(shard, session).await) });
        let mut outcome = Ok(());
        for (number, lease) in join_all(attempts).await {
            match lease {
                Ok(Some(lease)) => {
                    let shard = HeldShard {
                        lease,
                        is_leaving: false,
                        lanes: HashMap::new(),
                    };
                    self.shards.insert(number, shard);
                }
                Ok(None) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// Stores what this worker says of itself, if that has changed or would otherwise expire.
    async fn announce(&mut self) -> Result<()> {
        let views = self
            .worker
            .routes
            .iter()
            .map(|route| (route.name.clone(), self.view_of(route)));
        let mut member = Member {
            shards: ShardSet(self.shards.keys().copied().collect()),
            problems: self.health.problems(),
            routes: views.collect(),
            ..self.member.clone()
        };
        if member == self.member && Instant::now() < self.next_announcement {
            return Ok(());
        }
        // These change with every call, so they are no reason to announce sooner.
        member.usage = self.worker.org.usage();
        let latency = |route: &Arc<Route>| Some((route.name.clone(), route.pipeline.latency()?));
        member.latencies = self.worker.routes.iter().filter_map(latency).collect();
        self.worker.announced.send_replace(Some(member.clone()));
        self.journal.members().announce(&member).await?;
        if member.shards != self.member.shards {
            let owned = &member.shards;
            tracing::info!(
                "owning {} of {} shards: {owned}",
                owned.0.len(),
                self.journal.shards()
            );
        }
        self.member = member;
        self.next_announcement = Instant::now() + scaled(ANNOUNCE_EVERY);
        Ok(())
    }

    fn view_of(&self, route: &Route) -> RouteView {
        let lanes = self
            .shards
            .values()
            .filter_map(|shard| shard.lanes.get(&route.name));
        let records = lanes
            .map(|lane| &lane.record)
            .chain(self.records.get(&route.name));
        RouteView {
            // It is 0 until the record has been read, so a command that changes the route waits.
            generation: records.map(|record| record.generation).min().unwrap_or(0),
            breaker: route.breaker.cause().filter(|_| !self.shards.is_empty()),
            slow_call: route.pipeline.slow_call(),
            unknown_fields: route.pipeline.unknown_fields(),
        }
    }

    async fn update_lanes(&mut self) {
        self.stop_outdated_lanes();
        for route in &self.worker.routes {
            route
                .breaker
                .set_share(self.shards.len(), self.journal.shards());
        }
        self.start_missing_lanes();
        self.release_ended_shards().await;
    }

    /// A lane whose route has changed is stopped, and is started again once it has ended.
    fn stop_outdated_lanes(&mut self) {
        for shard in self.shards.values_mut() {
            let is_ending = shard.is_ending();
            for (route, lane) in &mut shard.lanes {
                if is_ending || self.records.get(route) != Some(&lane.record) {
                    lane.keep_running = None;
                }
            }
            shard.lanes.retain(|_, lane| !lane.task.is_finished());
        }
    }

    fn start_missing_lanes(&mut self) {
        for (&number, shard) in self
            .shards
            .iter_mut()
            .filter(|(_, shard)| !shard.is_ending())
        {
            for route in &self.worker.routes {
                let Some(record) = self.records.get(&route.name) else {
                    continue;
                };
                if record.removed
                    || record.renaming_to.is_some()
                    || shard.lanes.contains_key(&route.name)
                {
                    continue;
                }
                let id = LaneId {
                    shard: number,
                    route: route.name.clone(),
                    generation: record.generation,
                };
                let stop = CancellationToken::new();
                let lane = Lane {
                    route: Arc::clone(route),
                    record: record.clone(),
                    shard: OwnedShard {
                        number,
                        first_name: record.first_name().into(),
                        lease: shard.lease.clone(),
                        journal: self.journal.clone(),
                    },
                    watermark: self.watermarks.entry(id).or_default().clone(),
                    parsed: self.parsed.clone(),
                    health: self.health.clone(),
                    stop: stop.clone(),
                };
                if let Some(keeper) = route.keeper.clone() {
                    tokio::spawn(keeper.run(lane.shard.clone(), record.clone(), stop.clone()));
                }
                let running = RunningLane {
                    record: record.clone(),
                    keep_running: Some(stop.drop_guard()),
                    task: tokio::spawn(lane.run()),
                };
                shard.lanes.insert(route.name.clone(), running);
            }
        }
    }

    async fn release_ended_shards(&mut self) {
        let has_ended =
            |_: &u32, shard: &mut HeldShard| shard.lanes.is_empty() && shard.is_ending();
        let ended: BTreeMap<u32, HeldShard> = self.shards.extract_if(.., has_ended).collect();
        let is_handed_over = |number| ended.get(&number).is_some_and(|shard| shard.is_leaving);
        self.watermarks
            .retain(|lane, _| !is_handed_over(lane.shard));
        join_all(ended.values().map(|shard| shard.lease.release())).await;
    }

    async fn shut_down(mut self) {
        for shard in self.shards.values_mut() {
            shard.is_leaving = true;
        }
        self.update_lanes().await;
        // Once this worker is off the list, the others take each shard as soon as it is free.
        if let Err(error) = self.journal.members().depart(&self.member).await {
            tracing::debug!("could not depart: {error}");
        }
        let deadline = Instant::now() + SHUTDOWN_GRACE;
        while !self.shards.is_empty() && Instant::now() < deadline {
            sleep(SHUTDOWN_POLL).await;
            self.update_lanes().await;
        }
        if let Some(session) = self.session.as_ref().filter(|_| self.shards.is_empty()) {
            session.release().await;
        }
        for lane in self.shards.values().flat_map(|shard| shard.lanes.values()) {
            tracing::warn!(
                route = lane.record.name,
                "gave up waiting for a delivery, which will be sent again"
            );
            lane.task.abort();
        }
    }
}
