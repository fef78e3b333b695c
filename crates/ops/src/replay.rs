//! `handoff replay`: moving a route back in the journal.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use handoff_core::shards::ShardSet;
use handoff_core::time;
use handoff_journal::{Journal, RouteRecord};
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::alone::Turn;
use crate::{Error, Result, route};

const PARTLY_DONE: &str =
    "Nothing is lost, but only some shards may have been moved back; run the replay again";

/// A busy node, or one under a new leader, can look absent for a moment.
const NODES_ANSWER_WITHIN: Duration = Duration::from_secs(5);
const LOOK_FOR_NODES_EVERY: Duration = Duration::from_millis(250);

/// Where a replay starts.
#[derive(Clone, Copy)]
pub enum Start {
    /// With the events that were journaled at this time or later.
    Time(Timestamp),
    Sequence(u64),
    /// With the oldest event that the journal still has.
    Oldest,
}

/// A valid request to send a route's events again.
pub struct Replay<'a> {
    journal: &'a Journal,
    route: RouteRecord,
    start: Start,
    shards: ShardSet,
}

/// What a replay would do, or has done.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub route: String,
    pub from_sequence: u64,
    /// Events that the route has finished and will take again, whether or not its filters want
    /// them.
    pub events: u64,
    /// The shards that have any of those events.
    pub shards: ShardSet,
    /// False if some of what was asked for may have been purged.
    pub reaches: bool,
    /// The time from which the journal is complete, if it has ever been purged.
    pub kept_since: Option<String>,
    /// An operator has paused the route, and it stays paused after the replay.
    pub paused: bool,
    /// Of `shards`, those whose consumer exists.
    #[serde(skip)]
    consumers: Vec<u32>,
}

impl<'a> Replay<'a> {
    /// Without `shards`, all of them are replayed.
    pub async fn new(
        journal: &'a Journal,
        route: &str,
        start: Start,
        shards: Option<ShardSet>,
    ) -> Result<Self> {
        let route = route::find(journal, route).await?;
        let last = journal.events().usage().await?.last_sequence;
        let shards = shards.unwrap_or_else(|| ShardSet((0..journal.shards()).collect()));
        if let Some(shard) = shards.beyond(journal.shards()) {
            let last_shard = journal.shards() - 1;
            return Err(Error::bad_request(format!(
                "there is no shard {shard}; they are 0-{last_shard}"
            )));
        }
        match start {
            Start::Sequence(sequence) if sequence > last => Err(Error::bad_request(format!(
                "there is no sequence {sequence}; the journal ends at {last}"
            ))),
            Start::Time(since) if since > Timestamp::now() => Err(Error::bad_request(format!(
                "{} is in the future",
                time::format(since)
            ))),
            _ => Ok(Self {
                journal,
                route,
                start,
                shards,
            }),
        }
    }

    /// Whether there is anything to do: events to send again, or a route to resume that an earlier,
    /// interrupted replay left paused.
    pub fn is_needed(&self, plan: &Plan) -> bool {
        plan.events > 0 || self.route.replaying
    }

    /// Counts what would be sent again. Changes nothing.
    pub async fn plan(&self) -> Result<Plan> {
        let route = &self.route;
        let events = self.journal.events();
        let last = events.usage().await?.last_sequence;
        let horizon = events.horizon().await?;
        let after = match self.start {
            Start::Time(since) => events.stored_before(since, last).await?,
            Start::Sequence(from) => from.saturating_sub(1),
            Start::Oldest => 0,
        };
        let reaches = horizon.is_none_or(|(first_kept, kept_since)| match self.start {
            Start::Time(since) => kept_since <= since,
            Start::Sequence(from) => first_kept <= from,
            Start::Oldest => false,
        });
        let first_kept = horizon.map_or(1, |(first_kept, _)| first_kept);
        let mut plan = Plan {
            route: route.name.clone(),
            from_sequence: first_kept.max(after + 1),
            events: 0,
            shards: ShardSet::default(),
            reaches,
            kept_since: horizon.map(|(_, kept_since)| time::format(kept_since)),
            paused: route.paused && !route.replaying,
            consumers: Vec::new(),
        };
        let changes = self.journal.sources().key_changes(&route.sources).await?;
        let is_partial = self.shards.0.len() < self.journal.shards() as usize;
        if let Some(change) = changes
            .last()
            .filter(|change| is_partial && **change >= plan.from_sequence)
        {
            return Err(Error::bad_request(format!(
                "a source's key changed after sequence {change}, which moved records to other shards; replay all shards, or begin after that"
            )));
        }
        let standings = self.journal.routes().standings(route, last).await?;
        for (shard, standing) in (0..).zip(standings) {
            // A shard that has not got that far stays where it is: moving it would skip events.
            let (after, done) = (plan.from_sequence - 1, standing.done_through);
            if !self.shards.0.contains(&shard)
                || !events.has_for_route(route, shard, after, done).await?
            {
                continue;
            }
            let asked_for = events.count_for_route(route, shard, after).await?;
            let waiting = events.count_for_route(route, shard, done).await?;
            plan.events += asked_for.saturating_sub(waiting).max(1);
            plan.shards.0.insert(shard);
            if standing.consumer.is_some() {
                plan.consumers.push(shard);
            }
        }
        Ok(plan)
    }

    /// Pauses the route, moves it back and resumes it. Returns what was done, which may be more
    /// than was planned, since workers went on delivering meanwhile.
    ///
    /// No step moves the route forward, so nothing is lost if this is cut short. If `interrupted`
    /// completes first, the route is still resumed.
    pub async fn carry_out(&self, interrupted: impl Future) -> Result<Plan> {
        let mut interrupted = pin!(interrupted);
        let ready = async {
            self.refuse_absent_nodes().await?;
            Turn::wait(self.journal).await
        };
        let turn = tokio::select! {
            turn = ready => turn?,
            _ = &mut interrupted => return Err(Error::unavailable("interrupted; nothing was changed")),
        };
        turn.run(self.rewind_and_resume(interrupted)).await
    }

    async fn rewind_and_resume(&self, interrupted: impl Future) -> Result<Plan> {
        let rewound = tokio::select! {
            rewound = self.rewind() => rewound,
            _ = interrupted => Err(Error::unavailable("interrupted")),
        };
        let resumed = self.resume(rewound.as_ref().ok()).await;
        let name = &self.route.name;
        match (rewound, resumed) {
            (Ok(plan), Ok(())) => Ok(plan),
            (Ok(_), Err(error)) => Err(error.explain(|cause| {
                format!(
                    "route {name} is moved back but may still be paused ({cause}); \
                     run `handoff route resume {name}`"
                )
            })),
            (Err(error), Ok(())) => Err(error.explain(|cause| format!("{cause}. {PARTLY_DONE}"))),
            (Err(error), Err(_)) => Err(error.explain(|cause| {
                format!("{cause}. {PARTLY_DONE}. Route {name} may stay paused until then")
            })),
        }
    }

    /// A node that missed the reset could come back with the route's old position, and end the
    /// replay while the target has old values.
    async fn refuse_absent_nodes(&self) -> Result<()> {
        let deadline = Instant::now() + NODES_ANSWER_WITHIN;
        loop {
            let mut absent = BTreeSet::new();
            for &shard in &self.shards.0 {
                let consumers = self.journal.consumers();
                if let Some(state) = consumers.state(&self.route.name, shard).await? {
                    absent.extend(state.absent_nodes().map(str::to_owned));
                }
            }
            match absent.first() {
                None => return Ok(()),
                Some(node) if Instant::now() > deadline => {
                    return Err(Error::unavailable(format!(
                        "NATS node {node} is away or behind, and could cut the replay short when it \
                         returns; wait until it has caught up"
                    )));
                }
                Some(_) => sleep(LOOK_FOR_NODES_EVERY).await,
            }
        }
    }

    async fn rewind(&self) -> Result<Plan> {
        let Self { journal, route, .. } = self;
        route::refuse_renaming(&route::find(journal, &route.name).await?)?;
        // Once the workers have stopped, no late acknowledgement can move a consumer.
        let pause = |route: &mut RouteRecord| {
            if !route.paused {
                route.paused = true;
                route.replaying = true;
            }
        };
        route::change(journal, route, pause).await?;
        let mut plan = self.plan().await?;
        // The workers may have taken a while to stop.
        self.refuse_absent_nodes().await?;
        for &shard in &plan.consumers {
            journal
                .consumers()
                .reset(&route.name, shard, Some(plan.from_sequence))
                .await?;
        }
        // A floor says where a missing consumer is made again, and holds back retention until then.
        let mut floors = journal.routes().floors(route).await?;
        for (shard, floor) in (0..).zip(&mut floors) {
            if plan.shards.0.contains(&shard) {
                *floor = (plan.from_sequence - 1).min(*floor);
            }
        }
        journal.routes().record_floors(route, floors).await?;
        // A purge that had already begun does not see the reset.
        plan.reaches &= self.plan().await?.reaches;
        Ok(plan)
    }

    /// Ends the replay's own pause. If every shard went back to before the route's first event,
    /// the route is recorded as starting there.
    async fn resume(&self, done: Option<&Plan>) -> Result<()> {
        let covers_all_shards = self.shards.0.len() == self.journal.shards() as usize;
        let resume = |route: &mut RouteRecord| {
            if route.replaying {
                route.replaying = false;
                route.paused = false;
            }
            if covers_all_shards && let Some(plan) = done {
                route.start = route.start.min(plan.from_sequence - 1);
            }
        };
        self.journal
            .routes()
            .change(&self.route.name, resume)
            .await?;
        Ok(())
    }
}
