//! `handoff replay`: moving a route back in the journal.

use handoff_core::shards::ShardSet;
use handoff_core::time;
use handoff_journal::{Journal, RouteRecord};
use jiff::Timestamp;
use serde::Serialize;

use crate::{Error, Result, route};

#[derive(Clone, Copy)]
pub enum From {
    /// Events that were journaled at this time or later.
    Time(Timestamp),
    Sequence(u64),
    Oldest,
}

pub struct Replay<'a> {
    journal: &'a Journal,
    route: RouteRecord,
    from: From,
    shards: ShardSet,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub route: String,
    pub from_sequence: u64,
    /// Events that the route is done with and will take again, whether or not its filters want them.
    pub events: u64,
    /// The shards that have any.
    pub shards: ShardSet,
    /// False if some of what was asked for may have been purged.
    pub reaches: bool,
    /// From when the journal is whole, if it has ever been purged.
    pub kept_since: Option<String>,
    /// An operator has paused the route, and it stays so.
    pub paused: bool,
    /// Of `shards`, those whose consumer exists.
    #[serde(skip)]
    consumers: Vec<u32>,
}

impl<'a> Replay<'a> {
    pub async fn new(
        journal: &'a Journal,
        route: &str,
        from: From,
        shards: Option<ShardSet>,
    ) -> Result<Self> {
        let (route, last) = (
            route::find(journal, route).await?,
            journal.events().usage().await?.last_sequence,
        );
        let shards = shards.unwrap_or_else(|| ShardSet((0..journal.shards()).collect()));
        if let Some(shard) = shards.beyond(journal.shards()) {
            return Err(Error::Usage(format!(
                "there is no shard {shard}; they are 0-{}",
                journal.shards() - 1
            )));
        }
        match from {
            From::Sequence(sequence) if sequence > last => Err(Error::Usage(format!(
                "there is no sequence {sequence}; the journal ends at {last}"
            ))),
            From::Time(since) if since > Timestamp::now() => Err(Error::Usage(format!(
                "{} is in the future",
                time::format(since)
            ))),
            _ => Ok(Self {
                journal,
                route,
                from,
                shards,
            }),
        }
    }

    /// An earlier replay paused the route and did not get as far as resuming it.
    pub fn follows_unfinished(&self) -> bool {
        self.route.replaying
    }

    pub async fn plan(&self) -> Result<Plan> {
        let Self { journal, route, .. } = self;
        let (last, horizon) = (
            journal.events().usage().await?.last_sequence,
            journal.events().horizon().await?,
        );
        let (after, reaches) = match self.from {
            From::Time(since) => (
                journal.events().stored_before(since, last).await?,
                horizon.is_none_or(|(_, stored)| stored <= since),
            ),
            From::Sequence(from) => (
                from.saturating_sub(1),
                horizon.is_none_or(|(first, _)| first <= from),
            ),
            From::Oldest => (0, horizon.is_none()),
        };
        let mut plan = Plan {
            route: route.name.clone(),
            from_sequence: horizon.map_or(1, |(first, _)| first).max(after + 1),
            events: 0,
            shards: ShardSet::default(),
            reaches,
            kept_since: horizon.map(|(_, stored)| time::format(stored)),
            paused: route.paused && !route.replaying,
            consumers: Vec::new(),
        };
        for (shard, standing) in (0..).zip(journal.routes().standings(route, last).await?) {
            // A shard that has not got that far stays where it is: moving it forward would skip events.
            if !self.shards.0.contains(&shard) || standing.done_through < plan.from_sequence {
                continue;
            }
            let asked_for = journal
                .events()
                .count_for_route(route, shard, plan.from_sequence - 1)
                .await?;
            let waiting = journal
                .events()
                .count_for_route(route, shard, standing.done_through)
                .await?;
            if asked_for > waiting {
                plan.events += asked_for - waiting;
                plan.shards.0.insert(shard);
                plan.consumers.extend(standing.consumer.map(|_| shard));
            }
        }
        Ok(plan)
    }

    /// Gives what was done, which under running workers may be more than was planned. Every step leaves the route at
    /// or before its place, so whatever cuts this short, nothing is lost.
    pub async fn carry_out(&self, interrupted: impl Future) -> Result<Plan> {
        let rewound = tokio::select! {
            rewound = self.rewind() => rewound,
            _ = interrupted => Err(Error::Failed("interrupted".to_owned())),
        };
        let is_whole = self.shards.0.len() == self.journal.shards() as usize;
        let begins_after = rewound
            .as_ref()
            .ok()
            .filter(|_| is_whole)
            .map(|plan| plan.from_sequence - 1);
        let resumed = self.journal.routes().change(&self.route.name, |route| {
            route.paused &= !std::mem::take(&mut route.replaying);
            route.start = begins_after.map_or(route.start, |after| after.min(route.start));
        });
        let name = &self.route.name;
        let partly =
            "Nothing is lost, but only some shards may have been moved back; run the replay again";
        match (rewound, resumed.await) {
            (Ok(plan), Ok(_)) => Ok(plan),
            (Ok(_), Err(error)) => Err(Error::Failed(format!(
                "route {name} is moved back but may still be paused ({error}); run `handoff route resume {name}`"
            ))),
            (Err(error), Ok(_)) => Err(Error::Failed(format!("{error}. {partly}"))),
            (Err(error), Err(_)) => Err(Error::Failed(format!(
                "{error}. {partly}. Route {name} may stay paused until then"
            ))),
        }
    }

    async fn rewind(&self) -> Result<Plan> {
        let Self { journal, route, .. } = self;
        // Once the workers have let go, no late acknowledgement can move a consumer.
        let hold = |route: &mut RouteRecord| {
            (route.replaying, route.paused) = (route.replaying || !route.paused, true)
        };
        route::change(journal, route, hold).await?;
        let mut plan = self.plan().await?;
        for &shard in &plan.consumers {
            journal
                .consumers()
                .reset(&route.name, shard, Some(plan.from_sequence))
                .await?;
        }
        // These place a consumer that has to be made again, and hold back retention while it is missing.
        let mut floors = journal.routes().floors(route).await?;
        for (_, floor) in (0..)
            .zip(&mut floors)
            .filter(|(shard, _)| plan.shards.0.contains(shard))
        {
            *floor = (plan.from_sequence - 1).min(*floor);
        }
        journal.routes().record_floors(route, floors).await?;
        // A purge that had already begun does not see the reset.
        plan.reaches &= self.plan().await?.reaches;
        Ok(plan)
    }
}
