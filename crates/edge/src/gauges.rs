//! The state of the whole installation. The active edge measures it in NATS, so it is served with every worker down.

use std::sync::Arc;
use std::time::Duration;

use handoff_core::config::Config;
use handoff_core::hospital::State;
use handoff_core::position::Position;
use handoff_core::telemetry::{self, Observe};
use handoff_core::time::seconds_between;
use handoff_journal::{Census, Health, Journal, Overview, Result, RouteOverview};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::metrics::SourceMetrics;

/// Between these, measuring takes a twentieth of the time.
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(15);

pub struct Gauges {
    config: Arc<Config>,
    /// `None` on an edge that stands by, so that a sum over all edges is right.
    reading: watch::Sender<Option<Reading>>,
}

struct Reading {
    overview: Overview,
    shards: u32,
    positions: Vec<(String, Position)>,
}

/// Forgets the reading when the edge stops being active.
struct Measuring<'a>(&'a Gauges);

impl Gauges {
    pub fn new(config: &Arc<Config>) -> Self {
        config
            .enabled_sources()
            .for_each(|(name, _)| drop(SourceMetrics::new(name)));
        let gauges = Self {
            config: config.clone(),
            reading: watch::Sender::new(None),
        };
        let reading = gauges.reading.subscribe();
        telemetry::gauge(
            "edge_active",
            "1 on the edge that captures",
            move |observe| {
                observe(reading.borrow().is_some().into(), &[]);
            },
        );
        gauges.of_sources();
        gauges.of_routes();
        gauges.of_stores();
        gauges
    }

    /// Keeps the reading fresh until it is dropped.
    pub async fn run(&self, journal: &Journal, health: &Health) {
        if !telemetry::is_metered() {
            return std::future::pending().await;
        }
        let (_measuring, notice) = (
            Measuring(self),
            health.reporter(handoff_journal::Component::program("metrics")),
        );
        let mut census = Census::default();
        loop {
            let began = Instant::now();
            match self.measure(journal, &mut census).await {
                Ok(reading) => {
                    self.reading.send_replace(Some(reading));
                    notice.clear();
                }
                Err(error) => notice.raise(format!("they are out of date: {error}")),
            }
            sleep((began.elapsed() * 20).clamp(SHORTEST_REST, LONGEST_REST)).await;
        }
    }

    async fn measure(&self, journal: &Journal, census: &mut Census) -> Result<Reading> {
        let mut positions = Vec::new();
        for (name, _) in self.config.enabled_sources() {
            positions.extend(
                journal
                    .sources()
                    .position(name)
                    .await?
                    .map(|(position, _)| (name.to_string(), position)),
            );
        }
        Ok(Reading {
            overview: journal.overview(census).await?,
            shards: journal.shards(),
            positions,
        })
    }

    fn of_sources(&self) {
        self.per_source(
            "ingestion_lag_seconds",
            "How long after their commit events are journaled",
            |position| position.lag_ms as f64 / 1000.0,
        );
        self.per_topic(
            "checkpoint_age_seconds",
            "The age of the place to resume from",
            Position::current_to,
        );
        self.per_topic(
            "source_silence_seconds",
            "Time since an event or a keepalive",
            Position::silent_since,
        );
        self.per_source(
            "reconciles_pending",
            "Reconciles that are running or waiting",
            |position| position.reconciles.pending.len() as f64,
        );
        self.per_source(
            "reconcile_rows",
            "Rows that the pending reconciles have journaled so far",
            |position| {
                position
                    .reconciles
                    .pending
                    .iter()
                    .map(|run| run.tally.refreshed + run.tally.deleted)
                    .sum::<u64>() as f64
            },
        );
    }

    fn of_routes(&self) {
        self.per_route(
            "processing_lag_seconds",
            "The age of the oldest event in the backlog",
            |route, at| route.lag(at),
        );
        self.per_route("parked_events", "Events in the hospital", |route, _| {
            route.parked as f64
        });
        let config = self.config.clone();
        self.per_route(
            "route_running",
            "0 if the route is paused, disabled or not in the file",
            move |route, _| {
                let is_enabled = config
                    .routes
                    .get(route.record.name.as_str())
                    .is_some_and(|route| route.enabled);
                (is_enabled && !route.record.paused).into()
            },
        );
        self.gauge(
            "backlog",
            "Events that the route has yet to take from the shard",
            |reading, observe| {
                for route in &reading.overview.routes {
                    for (shard, standing) in route.shards.iter().enumerate() {
                        observe(
                            standing.backlog as f64,
                            &[("route", &route.record.name), ("shard", &shard.to_string())],
                        );
                    }
                }
            },
        );
        self.gauge(
            "hospital_cases",
            "Cases that are not closed",
            |reading, observe| {
                for route in &reading.overview.routes {
                    for state in State::ALL.into_iter().filter(|state| !state.is_closed()) {
                        let cases = route
                            .cases
                            .iter()
                            .filter(|case| case.state == state)
                            .count();
                        observe(
                            cases as f64,
                            &[("route", &route.record.name), ("state", state.as_str())],
                        );
                    }
                }
            },
        );
        self.gauge(
            "unowned_shards",
            "Shards that no worker holds",
            |reading, observe| {
                observe(
                    f64::from(reading.shards) - reading.overview.leased.len() as f64,
                    &[],
                );
            },
        );
    }

    fn of_stores(&self) {
        self.gauge(
            "journal_fill_ratio",
            "The part of journal.max_bytes that is used",
            |reading, observe| {
                observe(reading.overview.journal.fill(), &[]);
            },
        );
        self.gauge(
            "journal_undelivered_ratio",
            "The part of it that cannot be purged yet",
            |reading, observe| {
                observe(reading.overview.undelivered_fill(), &[]);
            },
        );
        self.gauge(
            "store_fill_ratio",
            "The part of each other store's limit that is used",
            |reading, observe| {
                reading
                    .overview
                    .stores
                    .iter()
                    .for_each(|(store, usage)| observe(usage.fill(), &[("store", store)]));
            },
        );
    }

    fn per_source(&self, name: &str, help: &'static str, value: fn(&Position) -> f64) {
        self.gauge(name, help, move |reading, observe| {
            reading
                .positions
                .iter()
                .for_each(|(source, position)| observe(value(position), &[("source", source)]));
        });
    }

    /// An age. Only Pub/Sub forgets events after 72 hours, and promises to say something every few minutes.
    fn per_topic(&self, name: &str, help: &'static str, since: fn(&Position) -> Timestamp) {
        let config = self.config.clone();
        self.gauge(name, help, move |reading, observe| {
            for (source, position) in &reading.positions {
                if config
                    .sources
                    .get(source.as_str())
                    .is_some_and(|source| source.topic().is_some())
                {
                    observe(
                        seconds_between(since(position), Timestamp::now()),
                        &[("source", source)],
                    );
                }
            }
        });
    }

    fn per_route(
        &self,
        name: &str,
        help: &'static str,
        value: impl Fn(&RouteOverview, Timestamp) -> f64 + Send + Sync + 'static,
    ) {
        self.gauge(name, help, move |Reading { overview, .. }, observe| {
            for route in &overview.routes {
                observe(value(route, overview.at), &[("route", &route.record.name)]);
            }
        });
    }

    fn gauge(
        &self,
        name: &str,
        help: &'static str,
        read: impl Fn(&Reading, Observe<'_>) + Send + Sync + 'static,
    ) {
        let reading = self.reading.subscribe();
        telemetry::gauge(name, help, move |observe| {
            reading
                .borrow()
                .iter()
                .for_each(|reading| read(reading, observe))
        });
    }
}

impl Drop for Measuring<'_> {
    fn drop(&mut self) {
        self.0.reading.send_replace(None);
    }
}
