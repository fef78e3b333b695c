//! How far behind everything is. It comes from NATS alone, so it is known while no worker runs.

use std::collections::BTreeSet;

use handoff_core::time::seconds_between;
use jiff::Timestamp;

use crate::names::{BLOBS, CASES, HOSPITAL, STATE};
use crate::{
    Census, Journal, Losses, OpenCase, Result, RouteRecord, Standing, StreamState, Survey,
};

/// The state of the stores and the routes, for `handoff status` and for metrics.
pub struct Overview {
    /// When the reading began.
    pub at: Timestamp,
    pub journal: StreamState,
    /// The other stores that can fill up: `hospital`, `cases`, `state` and `blobs`.
    pub stores: Vec<(&'static str, StreamState)>,
    /// Every route that is not removed.
    pub routes: Vec<RouteOverview>,
    /// The shards that have an owner.
    pub leased: BTreeSet<u32>,
    pub losses: Losses,
}

/// One route's part of an [`Overview`].
pub struct RouteOverview {
    pub record: RouteRecord,
    /// Its standing in each shard.
    pub shards: Vec<Standing>,
    /// Its cases that are not closed, oldest first.
    pub cases: Vec<OpenCase>,
    /// How many events it has parked, including the cases' own.
    pub parked: u64,
}

impl Overview {
    /// See [`Survey::undelivered_fill`].
    pub fn undelivered_fill(&self) -> f64 {
        let progress = |route: &RouteOverview| {
            let floors = route.shards.iter().map(|shard| shard.done_through);
            (route.record.clone(), floors.collect())
        };
        let survey = Survey {
            usage: self.journal.clone(),
            routes: self.routes.iter().map(progress).collect(),
        };
        survey.undelivered_fill()
    }
}

impl RouteOverview {
    /// The age in seconds of the oldest event in the route's backlog, or 0 if there is none.
    pub fn lag(&self, now: Timestamp) -> f64 {
        let oldest = self.shards.iter().filter_map(|shard| shard.oldest).min();
        oldest.map_or(0.0, |oldest| seconds_between(oldest, now))
    }
}

impl Journal {
    /// Reads an overview. Keep `census` for the next call, which is then cheaper.
    pub async fn overview(&self, census: &mut Census) -> Result<Overview> {
        let at = Timestamp::now();
        let journal = self.events().usage().await?;
        let routes = self.route_overviews(journal.last_sequence, census).await?;
        let mut stores = Vec::new();
        for kind in [HOSPITAL, CASES, STATE, BLOBS] {
            let state = self.0.installation.stream(kind).state().await?;
            stores.push((kind, state));
        }
        Ok(Overview {
            at,
            journal,
            stores,
            routes,
            leased: self.leases().leased_shards().await?,
            losses: self.losses().list().await?,
        })
    }

    async fn route_overviews(&self, last: u64, census: &mut Census) -> Result<Vec<RouteOverview>> {
        let mut routes = Vec::new();
        for (record, shards) in self.routes().reported_standings(last).await? {
            routes.push(RouteOverview {
                shards,
                record,
                cases: Vec::new(),
                parked: 0,
            });
        }
        // The hospital is read after the backlogs, so an event that moves there is not missed.
        let mut cases = self.hospital().open_cases(census).await?;
        let parked = self.hospital().parked_by_route().await?;
        for route in &mut routes {
            let name = &route.record.name;
            route.parked = parked.get(name).copied().unwrap_or(0);
            route.cases = cases.extract_if(.., |case| *case.route == **name).collect();
        }
        Ok(routes)
    }
}
