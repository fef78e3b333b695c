//! How far behind everything is, from NATS alone, so that it is known while no worker runs.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures_util::future::try_join_all;
use handoff_core::hospital::{Case, State};
use jiff::Timestamp;

use crate::stream::Stream;
use crate::{ConsumerState, Journal, Result, RouteRecord, StreamState, Survey};

pub struct Overview {
    pub at: Timestamp,
    pub journal: StreamState,
    /// The other stores that can fill: `hospital`, `cases`, `state` and `blobs`.
    pub stores: Vec<(&'static str, StreamState)>,
    pub routes: Vec<RouteOverview>,
    pub leased: BTreeSet<u32>,
}

pub struct RouteOverview {
    pub record: RouteRecord,
    pub shards: Vec<Standing>,
    /// Those that are not closed, oldest first.
    pub cases: Vec<OpenCase>,
    /// Events in the hospital, the cases' own included.
    pub parked: u64,
}

/// One route's place in one shard.
#[derive(Clone, Debug)]
pub struct Standing {
    pub backlog: u64,
    /// The route wants nothing through this sequence.
    pub done_through: u64,
    /// When the oldest event of the backlog was journaled.
    pub oldest: Option<Timestamp>,
    /// `None` until the shard's owner has made or placed it.
    pub consumer: Option<ConsumerState>,
}

#[derive(Clone, Debug)]
pub struct OpenCase {
    pub id: u64,
    pub route: String,
    pub state: State,
    pub error: String,
}

/// What earlier overviews have read of the cases, so that the next reads only what has changed.
#[derive(Default)]
pub struct Census {
    revision: u64,
    /// By subject. A closed case is `None`.
    cases: HashMap<String, Option<OpenCase>>,
}

impl Overview {
    /// Roughly the part of the journal's limit that is taken by what some route still needs.
    pub fn undelivered_fill(&self) -> f64 {
        let floors = |route: &RouteOverview| {
            route
                .shards
                .iter()
                .map(|shard| shard.done_through)
                .collect()
        };
        let routes = self
            .routes
            .iter()
            .map(|route| (route.record.clone(), floors(route)))
            .collect();
        Survey {
            usage: self.journal.clone(),
            routes,
        }
        .undelivered_fill()
    }
}

impl RouteOverview {
    /// The age in seconds of the oldest event that the route has not yet taken.
    pub fn lag(&self, now: Timestamp) -> f64 {
        let oldest = self.shards.iter().filter_map(|shard| shard.oldest).min();
        oldest.map_or(0.0, |oldest| {
            handoff_core::time::seconds_between(oldest, now)
        })
    }
}

impl Journal {
    pub async fn overview(&self, census: &mut Census) -> Result<Overview> {
        let (at, journal, mut routes) =
            (Timestamp::now(), self.events().usage().await?, Vec::new());
        for record in self
            .routes()
            .list()
            .await?
            .into_iter()
            .filter(|route| !route.removed)
        {
            let shards = self
                .routes()
                .standings(&record, journal.last_sequence)
                .await?;
            routes.push(RouteOverview {
                record,
                shards,
                cases: Vec::new(),
                parked: 0,
            });
        }
        let (mut parked, mut cases) = (
            BTreeMap::<String, u64>::new(),
            self.hospital().open_cases(census).await?,
        );
        for (subject, count) in self.hospital().parked_counts().await? {
            *parked
                .entry(subject.split('.').nth(2).unwrap_or_default().to_owned())
                .or_default() += count;
        }
        for route in &mut routes {
            route.parked = parked.get(&route.record.name).copied().unwrap_or(0);
            route.cases = cases
                .extract_if(.., |case| case.route == route.record.name)
                .collect();
        }
        let blobs = Stream {
            name: format!("OBJ_{}", self.0.names.store("blobs")),
            ..self.0.journal.clone()
        };
        let stores = vec![
            ("hospital", self.hospital().usage().await?),
            ("cases", self.0.cases.stream.state().await?),
            ("state", self.0.state.stream.state().await?),
            ("blobs", blobs.state().await?),
        ];
        Ok(Overview {
            at,
            journal,
            stores,
            routes,
            leased: self.leases().leased_shards().await?,
        })
    }
}

impl crate::RouteStore {
    /// The route's place in every shard. `last` is the journal's last sequence, read before this call.
    pub async fn standings(&self, route: &RouteRecord, last: u64) -> Result<Vec<Standing>> {
        let (floors, mut consumers) =
            tokio::try_join!(self.floors(route), self.consumers().list(route))?;
        let standings = (0..).zip(floors).map(|(shard, floor)| {
            let consumer = consumers.remove(&shard);
            async move {
                let floor = consumer.as_ref().map_or(floor, ConsumerState::floor);
                let backlog = match consumer
                    .as_ref()
                    .filter(|consumer| self.consumers().is_current(consumer, route, shard))
                {
                    Some(consumer) => consumer.backlog(),
                    None => self.events().count_for_route(route, shard, floor).await?,
                };
                let next = if backlog == 0 {
                    None
                } else {
                    self.events().next_wanted(route, shard, floor).await?
                };
                let done_through = next.map_or(last, |(sequence, _)| last.min(sequence - 1));
                Ok(Standing {
                    backlog,
                    done_through,
                    oldest: next.map(|(_, stored)| stored),
                    consumer,
                })
            }
        });
        try_join_all(standings).await
    }
}

impl crate::EventStore {
    /// How many events of the route's sources a shard holds after a sequence.
    pub async fn count_for_route(
        &self,
        route: &RouteRecord,
        shard: u32,
        sequence: u64,
    ) -> Result<u64> {
        let mut events = 0;
        for source in &route.sources {
            events += self
                .0
                .journal
                .count(sequence, &self.0.names.events(shard, source))
                .await?;
        }
        Ok(events)
    }

    /// How many of a source's events follow a sequence.
    pub async fn count_for_source(&self, source: &str, sequence: u64) -> Result<u64> {
        self.0
            .journal
            .count(sequence, &self.0.names.source(source))
            .await
    }
}

impl crate::HospitalStore {
    pub(crate) async fn open_cases(&self, census: &mut Census) -> Result<Vec<OpenCase>> {
        let bucket = &self.0.cases.stream;
        let read = bucket.scan(census.revision, ">", |message| {
            let case = if message.payload.is_empty() {
                None
            } else {
                Some(message.decode::<Case>()?)
            };
            let open = case.filter(|case| !case.state.is_closed());
            let open = open.map(
                |Case {
                     id,
                     route,
                     state,
                     error,
                     ..
                 }| OpenCase {
                    id,
                    route,
                    state,
                    error,
                },
            );
            census.cases.insert(message.subject, open);
            Ok(())
        });
        census.revision = read.await?;
        // Cases that expire or are erased leave no trace but their absence.
        if bucket.state().await?.messages < census.cases.len() as u64 {
            let present = bucket.subjects(">").await?;
            census
                .cases
                .retain(|subject, _| present.contains_key(subject));
        }
        let mut open: Vec<OpenCase> = census.cases.values().flatten().cloned().collect();
        open.sort_by_key(|case| case.id);
        Ok(open)
    }
}
