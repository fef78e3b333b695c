//! The journal to targets: in order, through crashes, and shared among workers.

mod crashes;
mod reload;
mod replicas;
mod routes;
mod sharing;
mod window;

use std::collections::HashMap;
use std::time::Duration;

use handoff_core::keys;
use handoff_sim::{Tally, Traffic};
use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::support::{World, eventually, eventually_some};

const SHARDS: u32 = 4;
const ERP: &str = "  erp: {from: [accounts], to: {http: {url: $RECEIVER/erp}}}\n";

fn file(routes: &str) -> String {
    let sources = "sources: {accounts: {topic: /data/AccountChangeEvent, start: earliest}}";
    format!("journal: {{shards: {SHARDS}}}\n{sources}\nroutes:\n{routes}")
}

/// Changes Accounts until it is dropped. It keeps only a little ahead of the deliveries to `/erp`,
/// so that a slow machine is not buried in a backlog.
fn traffic(world: &World) -> DropGuard {
    const LEAD: usize = 40;
    let requests = world.receiver.request_counter("/erp");
    let mut changes = requests();
    let org = world.sim.org();
    let stop = CancellationToken::new();
    tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
        let mut traffic = Traffic::new(1, 20);
        for _ in 0..10_000 {
            if changes < requests() + LEAD {
                traffic.step(&org).unwrap();
                changes += 1;
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    }));
    stop.drop_guard()
}

fn burst(world: &World, changes: usize) {
    let mut traffic = Traffic::new(2, 20);
    for _ in 0..changes {
        traffic.step(&world.sim).unwrap();
    }
}

fn accepted_at(world: &World, path: &str) -> Vec<Value> {
    let requests = world.receiver.requests().into_iter();
    requests
        .filter(|request| request.path == path && request.status == 200)
        .map(|request| request.json)
        .collect()
}

/// Waits until every change so far has reached the path and can come no more, and checks that none
/// came out of order. The path is named after its route.
async fn caught_up(world: &World, path: &str) -> Tally {
    let history: Vec<Value> = world
        .sim
        .history()
        .iter()
        .map(|change| json!(change))
        .collect();
    let tally = || Tally::new(&history, &accepted_at(world, path));
    eventually("every change to arrive", async || tally().lost() == 0).await;
    acknowledged(world, path.trim_start_matches('/')).await;
    let tally = tally();
    assert_eq!(
        tally.out_of_order,
        0,
        "out of order, with {} repeats",
        tally.repeated.len()
    );
    tally
}

/// Waits until the server has the route's acks for all that is in the journal. Until then it may
/// redeliver an event, seconds after that event first arrived.
async fn acknowledged(world: &World, route: &str) {
    let mut jetstream = world.nats.jetstream().await;
    // A request that is sent during an election gets no answer.
    jetstream.set_timeout(Duration::from_secs(1));
    let journal = eventually_some("the journal", async || {
        jetstream.get_stream("crm-journal").await.ok()
    })
    .await;
    let last = journal.cached_info().state.last_sequence;
    for shard in 0..SHARDS {
        let consumer = format!("{route}-{shard}");
        eventually(&format!("the acks of {consumer}"), async || {
            let Ok(state) = journal.consumer_info(&consumer).await else {
                return false;
            };
            let is_idle = state.num_pending == 0 && state.num_ack_pending == 0;
            is_idle || state.ack_floor.stream_sequence >= last
        })
        .await;
    }
}

/// Waits until more has been delivered, and then until there is no backlog.
async fn flowing(world: &World) -> Tally {
    let before = world.sim.history().len();
    eventually("more changes", async || {
        world.sim.history().len() > before + 20
    })
    .await;
    caught_up(world, "/erp").await
}

#[track_caller]
fn assert_repeats(tally: &Tally, most_per_shard: usize) {
    let mut repeats = HashMap::new();
    for record in &tally.repeated {
        *repeats.entry(keys::shard(record, SHARDS)).or_insert(0) += 1;
    }
    assert!(
        repeats.values().all(|count| *count <= most_per_shard),
        "repeats by shard: {repeats:?}"
    );
}
