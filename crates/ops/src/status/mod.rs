//! `handoff status`: the whole installation, from NATS alone.

mod findings;
mod rates;

use std::collections::BTreeMap;

use handoff_core::config::{Config, Source};
use handoff_core::position::{Position, Run};
use handoff_core::shards::ShardSet;
use handoff_core::time::seconds_between;
use handoff_journal::{Census, Journal, Member, Overview, Role, RouteOverview};
use jiff::Timestamp;
use serde::Serialize;

pub use findings::Finding;

use crate::Result;
use rates::Rates;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub name: String,
    #[serde(with = "handoff_core::time")]
    pub at: Timestamp,
    /// The hash of the file that this command read.
    pub config_hash: String,
    pub org: Option<String>,
    /// The gravest first.
    pub problems: Vec<Finding>,
    pub sources: Vec<SourceStatus>,
    pub routes: Vec<RouteStatus>,
    /// How long the rates were measured over.
    pub rate_seconds: f64,
    pub members: Vec<Member>,
    pub unowned_shards: ShardSet,
    /// The journal first.
    pub stores: Vec<Store>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceStatus {
    pub name: String,
    pub state: &'static str,
    pub ingestion_lag_seconds: Option<f64>,
    pub checkpoint_age_seconds: Option<f64>,
    pub events_per_second: f64,
    /// Those that run or wait.
    pub reconciles: Vec<Run>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteStatus {
    pub name: String,
    pub state: &'static str,
    pub processing_lag_seconds: f64,
    pub backlog: u64,
    pub backlog_by_shard: Vec<u64>,
    pub events_per_second: f64,
    /// Cases that are not closed, by state.
    pub cases: BTreeMap<&'static str, u64>,
    pub parked_events: u64,
    /// Why its breaker is open.
    pub breaker: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Store {
    pub name: &'static str,
    pub bytes: u64,
    pub max_bytes: u64,
    pub fill: f64,
}

/// Reads the status again and again. It keeps what makes the next reading cheap, and what rates are measured from.
pub struct Watcher<'a> {
    config: &'a Config,
    journal: &'a Journal,
    census: Census,
    rates: Rates,
}

/// What NATS says at one moment.
struct Facts<'a> {
    config: &'a Config,
    overview: Overview,
    members: Vec<Member>,
    positions: BTreeMap<&'a str, Position>,
    unowned: ShardSet,
}

impl<'a> Watcher<'a> {
    pub fn new(config: &'a Config, journal: &'a Journal) -> Self {
        Self {
            config,
            journal,
            census: Census::default(),
            rates: Rates::default(),
        }
    }

    /// The first reading takes a second, to have rates.
    pub async fn read(&mut self) -> Result<Status> {
        let (config, journal) = (self.config, self.journal);
        if self.rates.is_empty() {
            self.rates.note(&journal.overview(&mut self.census).await?);
            tokio::time::sleep(rates::SHORTEST_SPAN).await;
        }
        let overview = journal.overview(&mut self.census).await?;
        self.rates.note(&overview);
        let (mut members, workers) = tokio::try_join!(
            journal.members().list(Role::Edge),
            journal.members().list(Role::Worker)
        )?;
        members.extend(workers);
        members.sort_by_key(|member| {
            (
                member.role == Role::Worker,
                !member.active,
                member.host.clone(),
                member.pid,
            )
        });
        let unowned = ShardSet(
            (0..journal.shards())
                .filter(|shard| !overview.leased.contains(shard))
                .collect(),
        );
        let mut facts = Facts {
            config,
            overview,
            members,
            positions: BTreeMap::new(),
            unowned,
        };
        let mut sources = Vec::new();
        for (name, source) in &config.sources {
            facts.positions.extend(
                journal
                    .sources()
                    .position(name)
                    .await?
                    .map(|(position, _)| (&**name, position)),
            );
            sources.push(facts.source(name, source, self.rates.of_source(journal, name).await?));
        }
        let recorded = facts.overview.routes.iter();
        let mut routes: Vec<_> = recorded
            .map(|route| facts.route(route, self.rates.of_route(&route.record.name)))
            .collect();
        for (name, route) in &config.routes {
            if routes.iter().all(|recorded| recorded.name != **name) {
                let state = if route.enabled {
                    "not started"
                } else {
                    "stopped"
                };
                routes.push(RouteStatus {
                    name: name.to_string(),
                    state,
                    ..RouteStatus::default()
                });
            }
        }
        let stores = [("journal", facts.overview.journal.clone())]
            .into_iter()
            .chain(facts.overview.stores.clone());
        let stores = stores.map(|(name, it)| Store {
            name,
            bytes: it.bytes,
            max_bytes: it.max_bytes,
            fill: it.fill(),
        });
        Ok(Status {
            name: config.name.to_string(),
            at: facts.overview.at,
            config_hash: config.hash.clone(),
            org: journal.sources().pinned_org().await?,
            problems: facts.findings(),
            sources,
            routes,
            rate_seconds: self.rates.span(),
            stores: stores.collect(),
            members: facts.members,
            unowned_shards: facts.unowned,
        })
    }
}

impl Facts<'_> {
    fn has_active_edge(&self) -> bool {
        self.members
            .iter()
            .any(|member| member.role == Role::Edge && member.active)
    }

    fn breaker(&self, route: &str) -> Option<&String> {
        self.members
            .iter()
            .find_map(|member| member.routes.get(route)?.breaker.as_ref())
    }

    fn age(&self, since: Timestamp) -> f64 {
        seconds_between(since, self.overview.at)
    }

    fn source(&self, name: &str, source: &Source, events_per_second: f64) -> SourceStatus {
        let position = self.positions.get(name);
        let mut problems = self.members.iter().flat_map(|member| &member.problems);
        let state = match position {
            _ if !source.enabled => "stopped",
            _ if !self.has_active_edge() => "no edge",
            _ if problems.any(|problem| problem.component.source.as_deref() == Some(name)) => {
                "failing"
            }
            Some(position) if self.is_silent(source, position) => "silent",
            Some(_) => "capturing",
            None => "not started",
        };
        SourceStatus {
            name: name.to_owned(),
            state,
            ingestion_lag_seconds: position
                .filter(|_| self.has_active_edge())
                .map(|it| it.lag_ms as f64 / 1000.0),
            checkpoint_age_seconds: position.map(|position| self.age(position.current_to())),
            events_per_second,
            reconciles: position
                .map(|position| position.reconciles.pending.clone())
                .unwrap_or_default(),
        }
    }

    fn route(&self, route: &RouteOverview, events_per_second: f64) -> RouteStatus {
        let (name, breaker) = (
            &route.record.name,
            self.breaker(&route.record.name).cloned(),
        );
        let state = match self.config.routes.get(name.as_str()) {
            None => "not in file",
            Some(settings) if !settings.enabled => "stopped",
            _ if route.record.paused => "paused",
            _ if self.overview.leased.is_empty() => "no worker",
            _ if breaker.is_some() => "breaker open",
            _ => "delivering",
        };
        let mut cases = BTreeMap::new();
        route
            .cases
            .iter()
            .for_each(|case| *cases.entry(case.state.as_str()).or_default() += 1);
        let backlog_by_shard: Vec<u64> = route.shards.iter().map(|shard| shard.backlog).collect();
        RouteStatus {
            name: name.clone(),
            state,
            processing_lag_seconds: route.lag(self.overview.at),
            backlog: backlog_by_shard.iter().sum(),
            backlog_by_shard,
            events_per_second,
            cases,
            parked_events: route.parked,
            breaker,
        }
    }
}
