//! What happens as backlogs, backfills and cases grow.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use crate::rig::{self, STDOUT};
use crate::rounded;
use crate::speed::{self, HTTP};
use crate::support::{Reply, eventually};

const CASES: usize = 10_000;

/// Each program's peak, for a backlog and for ten times that.
pub async fn memory(events: usize) -> Value {
    let mut peaks = Map::new();
    for events in [events, events * 10] {
        let world = rig::world(1, 1, STDOUT, "earliest").await;
        rig::create(&world, 0..events);
        let (_, edge) = rig::capture(&world, events).await;
        let (_, worker) = speed::printed(&world, events).await;
        peaks.insert(events.to_string(), json!({"edge": edge, "worker": worker}));
    }
    peaks.into()
}

/// The worker's peak with the widest window full, behind a slow target, for usual and for large events.
pub async fn window_memory() -> Value {
    let mut peaks = Map::new();
    for (name, text_bytes, events) in [("usual", 0, 40_000), ("large", 30_000, 5_000)] {
        let world = rig::world(1, 1, &format!("{HTTP}, window: 1024"), "earliest").await;
        for number in 0..events {
            let mut fields = rig::fields(number);
            fields["Description"] = "x".repeat(text_bytes).into();
            world.sim.create("Account", fields).unwrap();
        }
        rig::capture(&world, events).await;
        let done = speed::counting(&world, |_| {
            Some(Reply::ok().after(Duration::from_millis(200)))
        });
        let worker = world.worker();
        rig::rate(events, async || done.load(Relaxed)).await;
        peaks.insert(name.to_owned(), rig::peak_mib(worker.id()).into());
    }
    peaks.into()
}

/// The edge's peak, and how long a live change takes to reach the journal half-way through.
pub async fn backfill() -> Value {
    let mut results = Map::new();
    for rows in [100_000, 1_000_000] {
        let world = rig::world(1, 0, STDOUT, "backfill").await;
        let source = "{topic: /data/ChangeEvents, objects: [Product2], start: backfill}";
        world.configure(&format!("sources: {{all: {source}}}"));
        world.sim.set_api_usage(0, 1_000_000);
        let long_ago = "2020-01-01T00:00:00Z".parse().unwrap();
        world
            .sim
            .seed(
                "Product2",
                rows,
                json!({"Name": "Anvil", "Description": "heavy ".repeat(40)}),
                long_ago,
            )
            .unwrap();
        let edge = world.edge();
        let journal = rig::stream(&world, "crm-journal").await;
        let mut live_ms = None;
        let done = async || {
            let done = rig::stored(&journal, "crm.journal.*.all.Product2").await;
            if done > rows / 2 && live_ms.is_none() {
                let began = Instant::now();
                rig::create(&world, 0..1);
                eventually("the live change", async || {
                    rig::stored(&journal, "crm.journal.*.all.Account").await == 1
                })
                .await;
                live_ms = Some(began.elapsed().as_millis() as u64);
            }
            done
        };
        let rate = rounded(rig::rate(rows, done).await, 0);
        results.insert(
            rows.to_string(),
            json!({"rate": rate, "edge_mib": rig::peak_mib(edge.id()), "live_change_ms": live_ms}),
        );
    }
    results.into()
}

/// Healthy keys' rate to an HTTP target before and after the cases are opened, and how long listing them takes.
pub async fn open_cases(events: usize) -> Value {
    let world = speed::backlog(1, 1, HTTP, events).await;
    let is_poison = move |event: &Value| {
        (events..events + CASES)
            .contains(&(event["fields"]["NumberOfEmployees"].as_u64().unwrap() as usize))
    };
    let accepted = speed::counting(&world, move |event| (!is_poison(event)).then(Reply::ok));
    let worker = world.worker();
    let before = rig::rate(events, async || accepted.load(Relaxed)).await;

    rig::create(&world, events..events + CASES);
    rig::capture(&world, events + CASES).await;
    let cases = rig::stream(&world, "KV_crm-cases").await;
    rig::rate(CASES, async || {
        cases.get_info().await.unwrap().state.messages as usize
    })
    .await;
    world.handoff(&["route", "pause", "r0"]).await.success();
    rig::create(&world, events + CASES..2 * events + CASES);
    rig::capture(&world, 2 * events + CASES).await;
    world.handoff(&["route", "resume", "r0"]).await.success();
    let after = rig::rate(events, async || accepted.load(Relaxed) - events).await;

    let began = Instant::now();
    assert!(
        world
            .handoff(&["hospital", "list"])
            .await
            .success()
            .contains(&CASES.to_string())
    );
    json!({
        "none": rounded(before, 0),
        "with_10000": rounded(after, 0),
        "ratio": rounded(after / before, 2),
        "list_seconds": rounded(began.elapsed().as_secs_f64(), 1),
        "worker_mib": rig::peak_mib(worker.id()),
    })
}
