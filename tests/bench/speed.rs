//! Rates and latency, each beside its bare counterpart.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Map, Value};

use crate::bare::{self, Bare};
use crate::rig::{self, SHARDS, STDOUT};
use crate::support::{Postgres, Reply, World, eventually};
use crate::{beside, rounded};

pub const HTTP: &str = "{http: {url: $RECEIVER}}";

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

pub async fn drain(nodes: usize, routes: usize, events: usize) -> Value {
    let world = backlog(nodes, routes, STDOUT, events).await;
    let (handoff, _) = printed(&world, events * routes).await;
    let bare = Bare::beside(&world).await;
    bare.capture(events).await;
    beside(handoff, bare.drain(routes, events).await)
}

pub async fn mirror(events: usize) -> Value {
    let postgres = Postgres::start().await;
    let world = backlog(
        1,
        1,
        &format!("{{postgres: {{url: '{}'}}}}", postgres.url()),
        events,
    )
    .await;
    let mut worker = world.worker();
    let journal = rig::stream(&world, "crm-journal").await;
    // Counting the table's rows this often would slow PostgreSQL down, and one shard stands for all.
    let share = rig::stored(&journal, "crm.journal.0.>").await;
    let done = async || {
        let consumer = journal.consumer_info("r0-0").await.unwrap();
        events * (share - consumer.num_pending as usize - consumer.num_ack_pending) / share
    };
    let handoff = rig::rate(events, done).await;
    postgres
        .shows(
            "SELECT count(*) FROM account",
            serde_json::json!([{"count": events}]),
        )
        .await;
    worker.terminate().await;
    beside(handoff, bare::upserts(&postgres, events / 3).await)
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

/// The target's timer rounds up, so it is asked for a millisecond less and takes from 19 to 21.
pub async fn slow_target(events: usize) -> Value {
    let world = backlog(1, 1, HTTP, events).await;
    let done = counting(&world, |_| {
        Some(Reply::ok().after(Duration::from_millis(19)))
    });
    let _worker = world.worker();
    beside(
        rig::rate(events, async || done.load(Relaxed)).await,
        SHARDS as f64 / 0.020,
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

/// From a kill -9 until changes to every shard arrive, with a standby and a second worker already running.
pub async fn failover() -> Value {
    let world = rig::world(1, 1, HTTP, "earliest").await;
    let mut edge = world.edge();
    let mut worker = world.worker();
    let mut made = 0;
    let delivered = counting(&world, |_| Some(Reply::ok()));
    edge.logged("this edge is active").await;
    let _others = (world.edge(), world.worker());
    worker.logged("owning 16 of").await;
    let mut seconds = Map::new();
    for (name, process) in [("edge", &mut edge), ("worker", &mut worker)] {
        process.kill();
        let began = Instant::now();
        made += 500;
        rig::create(&world, 0..500);
        eventually("every change", async || delivered.load(Relaxed) >= made).await;
        seconds.insert(
            name.to_owned(),
            rounded(began.elapsed().as_secs_f64(), 1).into(),
        );
    }
    seconds.into()
}
