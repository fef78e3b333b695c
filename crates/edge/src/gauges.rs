//! Metrics of the whole installation. The active edge measures them in NATS, so they are served even
//! when every worker is down.

use std::sync::Arc;
use std::time::Duration;

use handoff_core::config::Config;
use handoff_core::hospital::State;
use handoff_core::loss::Owner;
use handoff_core::mirror::MirrorState;
use handoff_core::position::Position;
use handoff_core::telemetry::{GaugeSet, Observe, is_metered};
use handoff_core::time::seconds_between;
use handoff_journal::{Census, Component, Health, Journal, Overview, Result, RouteOverview};
use handoff_salesforce::Org;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::metrics::SourceMetrics;

/// The pause after a measurement is this many times as long as it took, within the limits below.
const PAUSE_FACTOR: u32 = 20;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// The gauges, and the latest snapshot that they are read from.
pub struct Gauges {
    config: Arc<Config>,
    /// `None` on an edge that stands by, so that a sum over all edges is right.
    snapshot: watch::Sender<Option<Snapshot>>,
    served: GaugeSet,
}

struct Snapshot {
    overview: Overview,
    shards: u32,
    positions: Vec<(String, Position)>,
    mirrors: Vec<(String, MirrorState)>,
}

/// Forgets the snapshot when the edge stops being active.
struct Measuring<'a>(&'a Gauges);

impl Gauges {
    pub fn new(config: &Arc<Config>, org: &Org) -> Self {
        // Making the counters registers them, so an edge that stands by serves them too.
        for (name, _) in config.enabled_sources() {
            drop(SourceMetrics::new(name));
        }
        let gauges = Self {
            config: config.clone(),
            snapshot: watch::Sender::new(None),
            served: GaugeSet::default(),
        };
        org.serve_usage("edge", &gauges.served);
        let snapshot = gauges.snapshot.subscribe();
        gauges.served.add(
            "edge_active",
            "1 on the edge that captures",
            move |observe| {
                observe(snapshot.borrow().is_some().into(), &[]);
            },
        );
        gauges.register_source_gauges();
        gauges.register_route_gauges();
        gauges.register_store_gauges();
        gauges.register_loss_gauge();
        gauges.register_mirror_gauges();
        gauges
    }

    /// Keeps the snapshot fresh until it is dropped.
    pub async fn run(&self, journal: &Journal, health: &Health) {
        if !is_metered() {
            return std::future::pending().await;
        }
        let _measuring = Measuring(self);
        let reporter = health.reporter(Component::program("metrics"));
        let mut census = Census::default();
        loop {
            let began = Instant::now();
            match self.measure(journal, &mut census).await {
                Ok(snapshot) => {
                    self.snapshot.send_replace(Some(snapshot));
                    reporter.clear();
                }
                Err(error) => reporter.raise(format!("they are out of date: {error}")),
            }
            let pause = began.elapsed() * PAUSE_FACTOR;
            sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    async fn measure(&self, journal: &Journal, census: &mut Census) -> Result<Snapshot> {
        let mut positions = Vec::new();
        for (name, _) in self.config.enabled_sources() {
            if let Some((position, _)) = journal.sources().position(name).await? {
                positions.push((name.to_string(), position));
            }
        }
        let mut mirrors = Vec::new();
        for (name, route) in self.config.enabled_routes() {
            if route.is_mirror() {
                mirrors.push((name.to_string(), journal.mirrors().get(name).await?));
            }
        }
        Ok(Snapshot {
            mirrors,
            overview: journal.overview(census).await?,
            shards: journal.shards(),
            positions,
        })
    }

    fn register_source_gauges(&self) {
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
                let runs = position.reconciles.pending.iter();
                let rows = runs.map(|run| run.tally.refreshed + run.tally.deleted);
                rows.sum::<u64>() as f64
            },
        );
    }

    fn register_route_gauges(&self) {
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
                let settings = config.routes.get(route.record.name.as_str());
                let is_enabled = settings.is_some_and(|settings| settings.enabled);
                (is_enabled && !route.record.paused).into()
            },
        );
        self.gauge(
            "backlog",
            "Events that the route has yet to take from the shard",
            |snapshot, observe| {
                for route in &snapshot.overview.routes {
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
            |snapshot, observe| {
                for route in &snapshot.overview.routes {
                    for state in State::ALL.into_iter().filter(|state| !state.is_closed()) {
                        let cases = route.cases.iter().filter(|case| case.state == state);
                        observe(
                            cases.count() as f64,
                            &[("route", &route.record.name), ("state", state.as_str())],
                        );
                    }
                }
            },
        );
        self.gauge(
            "unowned_shards",
            "Shards that no worker holds",
            |snapshot, observe| {
                observe(
                    f64::from(snapshot.shards) - snapshot.overview.leased.len() as f64,
                    &[],
                );
            },
        );
    }

    fn register_mirror_gauges(&self) {
        self.per_mirror(
            "mirror_equal",
            "0 while the mirror is being refilled, is blocked, or was last found to differ",
            |state| Some(state.is_believed_equal().into()),
        );
        self.per_mirror(
            "mirror_differences",
            "Rows that still differed from the org after the last verification",
            |state| Some(state.last_report()?.remaining() as f64),
        );
        self.per_mirror(
            "mirror_verified_age_seconds",
            "Time since the last verification",
            |state| Some(seconds_between(state.last_report()?.at, Timestamp::now())),
        );
    }

    fn per_mirror(&self, name: &str, help: &'static str, value: fn(&MirrorState) -> Option<f64>) {
        self.gauge(name, help, move |snapshot, observe| {
            for (route, state) in &snapshot.mirrors {
                if let Some(value) = value(state) {
                    observe(value, &[("route", route)]);
                }
            }
        });
    }

    fn register_store_gauges(&self) {
        self.gauge(
            "journal_fill_ratio",
            "The part of journal.max_bytes that is used",
            |snapshot, observe| {
                observe(snapshot.overview.journal.fill(), &[]);
            },
        );
        self.gauge(
            "journal_undelivered_ratio",
            "The part of it that cannot be purged yet",
            |snapshot, observe| {
                observe(snapshot.overview.undelivered_fill(), &[]);
            },
        );
        self.gauge(
            "store_fill_ratio",
            "The part of each other store's limit that is used",
            |snapshot, observe| {
                for (store, usage) in &snapshot.overview.stores {
                    observe(usage.fill(), &[("store", store)]);
                }
            },
        );
    }

    fn register_loss_gauge(&self) {
        let help = "Losses of data that no operator has dismissed";
        self.gauge("losses", help, |snapshot, observe| {
            let losses = &snapshot.overview.losses;
            let report = |owner: &Owner, count: usize| {
                observe(
                    count as f64,
                    &[("kind", owner.kind()), ("owner", owner.name())],
                );
            };
            for group in losses.by_owner() {
                report(&group[0].owner, group.len());
            }
            for (source, _) in &snapshot.positions {
                let source = Owner::Source(source.clone());
                if losses.all.iter().all(|loss| loss.owner != source) {
                    report(&source, 0);
                }
            }
        });
    }

    fn per_source(&self, name: &str, help: &'static str, value: fn(&Position) -> f64) {
        self.gauge(name, help, move |snapshot, observe| {
            for (source, position) in &snapshot.positions {
                observe(value(position), &[("source", source)]);
            }
        });
    }

    /// A gauge of the time since something, for Pub/Sub topics only. Other sources neither forget
    /// events after 72 hours nor promise a keepalive every few minutes.
    fn per_topic(&self, name: &str, help: &'static str, since: fn(&Position) -> Timestamp) {
        let config = self.config.clone();
        self.gauge(name, help, move |snapshot, observe| {
            for (source, position) in &snapshot.positions {
                let settings = config.sources.get(source.as_str());
                if settings.is_some_and(|settings| settings.topic().is_some()) {
                    let age = seconds_between(since(position), Timestamp::now());
                    observe(age, &[("source", source)]);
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
        self.gauge(name, help, move |Snapshot { overview, .. }, observe| {
            for route in &overview.routes {
                observe(value(route, overview.at), &[("route", &route.record.name)]);
            }
        });
    }

    fn gauge(
        &self,
        name: &str,
        help: &'static str,
        read: impl Fn(&Snapshot, Observe<'_>) + Send + Sync + 'static,
    ) {
        let snapshot = self.snapshot.subscribe();
        self.served.add(name, help, move |observe| {
            if let Some(snapshot) = &*snapshot.borrow() {
                read(snapshot, observe);
            }
        });
    }
}

impl Drop for Measuring<'_> {
    fn drop(&mut self) {
        self.0.snapshot.send_replace(None);
    }
}
