use std::collections::BTreeSet;
use std::fs;

use handoff_sim::Change;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{ERP, account, refuse_bad, rename, yaml};
use crate::support::{Port, Postgres, Process, World, eventually, http_client, repository};

struct Scraped {
    process: Process,
    port: Port,
}

impl Scraped {
    async fn start(world: &World, program: &str, arguments: &[&str]) -> Self {
        let port = Port::reserve();
        let mut process = Process::spawn(
            world
                .command(program)
                .args(arguments)
                .args(["--listen", &port.to_string()]),
        );
        process.logged("is running on journal").await;
        Self { process, port }
    }

    async fn text(&self) -> String {
        http_client()
            .get(format!("http://{}/metrics", self.port))
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap()
    }

    /// The sum of the series that begin so, if there are any.
    async fn sum(&self, series: &str) -> Option<f64> {
        let text = self.text().await;
        let values = text
            .lines()
            .filter(|line| line.starts_with(&format!("handoff_{series}")));
        values
            .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
            .reduce(|sum, value: f64| sum + value)
    }

    async fn until(&self, series: &str, test: impl Fn(f64) -> bool) {
        eventually(series, async || self.sum(series).await.is_some_and(&test)).await;
    }

    async fn reaches(&self, series: &str, value: u32) {
        self.until(series, |now| now == f64::from(value)).await;
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

#[tokio::test]
async fn all_that_the_alerts_the_dashboard_and_the_manual_name_is_served() {
    let postgres = Postgres::start().await;
    let routes = format!(
        "erp: {{from: [accounts], lookups: {{self: .recordId}}, to: {{http: {{url: $RECEIVER}}}}}}, \
         db: {{from: [accounts], to: {{postgres: {{url: '{}'}}}}}}",
        postgres.url()
    );
    let world = World::new(&format!(
        "{}\nlookups: {{self: {{salesforce: {{object: Account}}}}}}",
        yaml(&routes)
    ))
    .await;
    let handoff = Scraped::start(&world, "handoff", &["run"]).await;
    handoff.until("checkpoint_age_seconds", |_| true).await;
    handoff.until("problems{role=\"worker\"}", |_| true).await;
    handoff.until("mirror_equal", |_| true).await;
    let at_start = handoff.text().await;
    world.subscribed(1).await;
    account(&world, "Acme");
    handoff
        .reaches("cache_misses_total{lookup=\"self\"}", 1)
        .await;
    handoff.until("salesforce_deliveries_used", |_| true).await;
    world.handoff(&["verify", "db"]).await.success();
    handoff.until("mirror_differences", |_| true).await;
    let later = handoff.text().await;

    let read = |path: &str| fs::read_to_string(repository().join(path)).unwrap();
    let queries = read("monitoring/alerts.yaml") + &read("monitoring/dashboard.json");
    let named: BTreeSet<&str> = words(&queries)
        .filter(|word| word.starts_with("handoff_"))
        .collect();
    assert!(named.len() > 25, "{named:?}");
    for name in named {
        // Only a REST reply tells the allocation, and only a verification what differs.
        let is_later = ["salesforce_", "mirror_differences", "mirror_verified"];
        let served = if is_later.iter().any(|part| name.contains(part)) {
            &later
        } else {
            &at_start
        };
        assert!(
            served.lines().any(|line| words(line).next() == Some(name)),
            "{name} is not in\n{served}"
        );
    }
    let manual = read("docs/operations.md");
    for name in later
        .lines()
        .filter_map(|line| words(line.strip_prefix("# TYPE handoff_")?).next())
    {
        assert!(
            manual.contains(&format!("`{name}`")),
            "the manual lacks {name}"
        );
    }
    assert!(!later.contains("Acme"));
}

#[tokio::test]
async fn backlog_lag_and_cases_are_served_with_every_worker_down() {
    let world = World::new(&yaml(ERP)).await;
    world.receiver.respond(refuse_bad);
    let mut edge = Scraped::start(&world, "handoff-edge", &[]).await;
    world.subscribed(1).await;
    let bad = account(&world, "bad");
    rename(&world, &bad, "later");
    for _ in 0..5 {
        account(&world, "good");
    }
    edge.reaches("backlog{route=\"erp\",shard=", 7).await;
    edge.until("processing_lag_seconds{route=\"erp\"}", |lag| lag > 0.0)
        .await;
    assert_eq!(
        edge.sum("events_received_total{source=\"accounts\"}").await,
        Some(7.0)
    );
    assert_eq!(
        edge.sum("events_persisted_total{source=\"accounts\"}")
            .await,
        Some(7.0)
    );
    assert_eq!(edge.sum("unowned_shards").await, Some(4.0));

    let mut worker = Scraped::start(&world, "handoff-worker", &[]).await;
    worker.reaches("deliveries_total{route=\"erp\"}", 5).await;
    worker
        .reaches("failures_total{class=\"permanent\",route=\"erp\"}", 1)
        .await;
    assert_eq!(
        worker
            .sum("target_latency_seconds_count{route=\"erp\"}")
            .await,
        Some(6.0)
    );
    edge.reaches("hospital_cases{route=\"erp\",state=\"PERMANENT_ERROR\"}", 1)
        .await;
    edge.reaches("parked_events", 2).await;
    edge.reaches("backlog", 0).await;
    edge.reaches("processing_lag_seconds", 0).await;
    worker.process.terminate().await;

    // No consumer of a route that is added later exists until a worker has run.
    world.configure(&yaml(&format!("{ERP}, {}", ERP.replace("erp", "late"))));
    let next = Scraped::start(&world, "handoff-edge", &[]).await;
    assert_eq!(
        (next.sum("edge_active").await, next.sum("backlog").await),
        (Some(0.0), None)
    );
    edge.process.terminate().await;
    next.reaches("hospital_cases", 1).await;
    account(&world, "good");
    next.reaches("backlog{route=\"late\"", 1).await;

    world
        .handoff(&["route", "remove", "erp", "--yes"])
        .await
        .success();
    next.reaches("hospital_cases", 0).await;
}

#[tokio::test]
async fn a_quiet_source_has_no_lag_and_a_silent_one_ages() {
    let mut world = World::new(&yaml(ERP)).await;
    let handoff = Scraped::start(&world, "handoff", &["run"]).await;
    world.subscribed(1).await;
    world.sim.faults(|faults| faults.no_keepalives = true);
    world.receiver.down().await;
    let ten_minutes_ago = Timestamp::now() - SignedDuration::from_mins(10);
    world
        .sim
        .commit(Change::create("Account", json!({"Name": "late"})).at(ten_minutes_ago))
        .unwrap();
    handoff
        .until("ingestion_lag_seconds", |lag| lag >= 600.0)
        .await;
    handoff
        .until("checkpoint_age_seconds", |age| age >= 600.0)
        .await;
    handoff
        .until("source_silence_seconds", |silence| silence > 2.0)
        .await;
    handoff.reaches("breaker_open{route=\"erp\"}", 1).await;
    handoff
        .until("retries_total", |retries| retries > 0.0)
        .await;

    world.receiver.up().await;
    world.sim.faults(|faults| faults.no_keepalives = false);
    world.sim.cut_streams();
    handoff.reaches("reconnects_total", 1).await;
    handoff.reaches("ingestion_lag_seconds", 0).await;
    handoff
        .until("checkpoint_age_seconds", |age| age < 600.0)
        .await;
    handoff.reaches("breaker_open", 0).await;
}
