//! Rates and latency, each beside its bare counterpart.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use serde_json::Value;

use crate::bare::{self, Bare};
use crate::beside;
use crate::rig::{self, SHARDS, STDOUT};
use crate::support::{Postgres, Reply, World};

pub const HTTP: &str = "{http: {url: $RECEIVER}}";

/// A filter and a mapping, as most routes have.
pub const JQ: &str = r#"when: '.fields.Rating != "Cold"', transform: '{id: .recordId, name: .fields.Name, revenue: .fields.AnnualRevenue, place: "\(.fields.BillingCity), \(.fields.BillingCountry | ascii_upcase)"}'"#;

pub async fn capture(nodes: usize, events: usize) -> Value {
    let world = rig::world(nodes, 0, STDOUT, "earliest").await;
    rig::create(&world, 0..events);
    let (handoff, _) = rig::capture(&world, events).await;
    beside(handoff, Bare::beside(&world).await.capture(events).await)
}

/// A world whose journal holds `events` that no route has seen.
pub async fn backlog(nodes: usize, routes: usize, to: &str, events: usize) -> World {
    let world = rig::world(nodes, routes, to, "earliest").await;
    rig::create(&world, 0..events);
    rig::capture(&world, events).await;
    world
}

/// Runs a worker until it has printed this many lines. Gives its rate and its peak memory.
pub async fn printed(world: &World, total: usize) -> (f64, f64) {
    let (worker, mut lines) = rig::piped(world, "handoff-worker");
    let done = AtomicUsize::new(0);
    let reading = async {
        while done.load(Relaxed) < total && lines.next_line().await.unwrap().is_some() {
            done.fetch_add(1, Relaxed);
        }
    };
    let ((), rate) = tokio::join!(reading, rig::rate(total, async || done.load(Relaxed)));
    (rate, rig::peak_mib(worker.id().unwrap()))
}

/// The bare client has one message in flight on each shard, whatever the routes' `settings`.
pub async fn drain(nodes: usize, routes: usize, settings: &str, events: usize) -> Value {
    let world = backlog(nodes, routes, &format!("{STDOUT}, {settings}"), events).await;
    let (handoff, _) = printed(&world, events * routes).await;
    let bare = Bare::beside(&world).await;
    bare.capture(events).await;
    beside(handoff, bare.drain(routes, events).await)
}

pub async fn mirror(window: usize, creates: usize, updates: usize) -> Value {
    let (handoff, _, postgres) = mirrored(window, creates, updates).await;
    beside(handoff, bare::upserts(&postgres, creates / 3).await)
}

/// Drains a full journal to a mirror. Gives the rate, with the journal and the table as they end.
pub async fn mirrored(window: usize, creates: usize, updates: usize) -> (f64, World, Postgres) {
    let postgres = Postgres::start().await;
    let to = format!(
        "{{postgres: {{url: '{}'}}}}, window: {window}",
        postgres.url()
    );
    let world = rig::world(1, 1, &to, "earliest").await;
    let events = creates + updates;
    rig::create_and_update(&world, creates, updates);
    rig::capture(&world, events).await;
    let mut worker = world.worker();
    let handoff = acknowledged(&world, events).await;
    postgres
        .shows(
            "SELECT count(*) FROM account",
            serde_json::json!([{"count": creates}]),
        )
        .await;
    worker.terminate().await;
    (handoff, world, postgres)
}

/// The rate of a running worker. Asking its target this often would slow that down, and one shard stands for all.
pub async fn acknowledged(world: &World, events: usize) -> f64 {
    let journal = rig::stream(world, "crm-journal").await;
    let share = rig::stored(&journal, "crm.journal.0.>").await;
    let done = async || {
        let consumer = journal.consumer_info("r0-0").await.unwrap();
        events * (share - consumer.num_pending as usize - consumer.num_ack_pending) / share
    };
    rig::rate(events, done).await
}

/// Counts the requests that `reply` accepts.
pub fn counting(
    world: &World,
    reply: impl Fn(&Value) -> Option<Reply> + Send + 'static,
) -> Arc<AtomicUsize> {
    let accepted = Arc::new(AtomicUsize::new(0));
    let counted = accepted.clone();
    world.receiver.respond(move |request| {
        reply(&request.json)
            .inspect(|_| _ = counted.fetch_add(1, Relaxed))
            .unwrap_or(Reply::status(400))
    });
    accepted
}

/// The target's timer rounds up, so it is asked for a millisecond less.
pub async fn slow_target(milliseconds: u64, window: usize, events: usize) -> Value {
    let world = backlog(1, 1, &format!("{HTTP}, window: {window}"), events).await;
    let delay = Duration::from_millis(milliseconds - 1);
    let done = counting(&world, move |_| Some(Reply::ok().after(delay)));
    let _worker = world.worker();
    beside(
        rig::rate(events, async || done.load(Relaxed)).await,
        SHARDS as f64 * 1000.0 / milliseconds as f64,
    )
}

/// From a commit in the org to a line on the worker's stdout.
pub async fn latency(nodes: usize, events: usize) -> Value {
    let world = rig::world(nodes, 1, STDOUT, "earliest").await;
    let edge = world.edge();
    let (worker, mut lines) = rig::piped(&world, "handoff-worker");
    let mut receive = async || {
        let line = lines.next_line().await.unwrap().unwrap();
        let digits = line
            .split_once("\"NumberOfEmployees\":")
            .unwrap()
            .1
            .split([',', '}'])
            .next();
        digits.unwrap().parse().unwrap()
    };
    rig::create(&world, 0..1);
    receive().await;
    let handoff = rig::p99(
        events,
        async |number| rig::create(&world, number..number + 1),
        receive,
    )
    .await;
    drop((edge, worker));
    beside(handoff, Bare::beside(&world).await.latency(events).await)
}
