//! How long deliveries stand still when a program or a NATS node goes.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::speed::{HTTP, counting};
use crate::support::{Reply, World, eventually};
use crate::{rig, rounded};

/// Enough changes to reach every shard.
const BURST: usize = 500;

/// With a standby edge and a second worker already running.
pub async fn standby(nodes: usize) -> Value {
    let mut world = rig::world(nodes, 1, HTTP, "earliest").await;
    let arrived = distinct_arrivals(&world);
    let (mut edge, mut worker) = (world.edge(), world.worker());
    edge.logged("this edge is active").await;
    let _others = (world.edge(), world.worker());
    worker.owning("16 of").await;
    let edge_killed = outage(&mut world, &arrived, |_| edge.kill()).await;
    let worker_killed = outage(&mut world, &arrived, |_| worker.kill()).await;
    let mut worker = world.worker();
    worker.owning("16 of").await;
    let worker_stopped = outage(&mut world, &arrived, |_| worker.signal(Signal::TERM)).await;
    let mut seconds = json!({
        "edge_killed": edge_killed,
        "worker_killed": worker_killed,
        "worker_stopped": worker_stopped,
    });
    if nodes > 1 {
        let journal = rig::stream(&world, "crm-journal").await;
        let cluster = journal.cached_info().cluster.clone().unwrap();
        let leader: usize = cluster.leader.unwrap()[1..].parse().unwrap();
        let kill = |world: &mut World| world.nats.nodes[leader].process.kill();
        seconds["leader_killed"] = outage(&mut world, &arrived, kill).await.into();
    }
    seconds
}

/// Counts each record once. The target is slow enough for a fault to find events in flight.
fn distinct_arrivals(world: &World) -> Arc<AtomicUsize> {
    let arrived = Arc::new(AtomicUsize::new(0));
    let (counted, mut records) = (arrived.clone(), HashSet::new());
    world.receiver.respond(move |request| {
        records.insert(request.json["recordId"].to_string());
        counted.store(records.len(), Relaxed);
        Reply::ok().after(Duration::from_millis(20))
    });
    arrived
}

/// Seconds from a fault in the middle of one burst until the next burst has arrived too.
async fn outage(world: &mut World, arrived: &AtomicUsize, fault: impl FnOnce(&mut World)) -> f64 {
    let before = arrived.load(Relaxed);
    let reaches = async |count| {
        eventually("the changes", async || {
            arrived.load(Relaxed) >= before + count
        })
        .await;
    };
    rig::create(world, 0..BURST);
    reaches(BURST / 5).await;
    fault(world);
    let began = Instant::now();
    rig::create(world, 0..BURST);
    reaches(2 * BURST).await;
    rounded(began.elapsed().as_secs_f64(), 1)
}

/// From a kill -9 of `handoff run`, with a server of its own, until changes to every shard arrive.
pub async fn restart() -> Value {
    let world = rig::world(1, 1, HTTP, "earliest").await;
    world.configure(&format!(
        "nats: {{}}\nsources: {{accounts: {{topic: /data/AccountChangeEvent, start: earliest}}}}\n\
         routes: {{r0: {{from: [accounts], to: {HTTP}}}}}"
    ));
    let delivered = counting(&world, |_| Some(Reply::ok()));
    let mut handoff = world.run();
    rig::create(&world, 0..500);
    eventually("the first changes", async || delivered.load(Relaxed) >= 500).await;
    handoff.kill();
    let began = Instant::now();
    let _handoff = world.run();
    rig::create(&world, 0..500);
    eventually("every change", async || delivered.load(Relaxed) >= 1000).await;
    rounded(began.elapsed().as_secs_f64(), 1).into()
}
