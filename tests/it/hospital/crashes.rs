use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use handoff_core::keys;

use super::*;
use crate::support::Proxy;

/// More than the writes that any policy needs to park and release one shard's story.
const STEPS: u32 = 18;

fn worker(world: &World, shard: u32, nats: &str) -> Process {
    Process::spawn(
        world
            .command("handoff-worker")
            .args(["--shards", &shard.to_string()])
            .env("NATS_URL", nats),
    )
}

fn edge(world: &World) -> Process {
    Process::spawn(
        world
            .command("handoff-edge")
            .env("NATS_URL", world.nats.url()),
    )
}

fn file_for_proxies(more: &str) -> String {
    file(more).replace("$RECEIVER", "$RECEIVER, settle: 0s") + "nats: {url: \"${NATS_URL}\"}"
}

fn is_write(subject: &str) -> bool {
    [
        "crm.hospital.",
        "$KV.crm-cases.",
        "$JS.ACK.",
        "$JS.API.STREAM.MSG.DELETE.",
    ]
    .iter()
    .any(|kind| subject.starts_with(kind))
}

/// Each shard has one record, with changes 1 to 6, and a worker that is killed after that shard's number of writes.
/// `fails` is told a change and how often it has been sent. Gives what was accepted of each record.
async fn sweep(
    more: &str,
    status: u16,
    fails: fn(u64, usize) -> bool,
    left_open: usize,
) -> Vec<Vec<u64>> {
    let world =
        World::new(&file_for_proxies(more).replace("shards: 1", &format!("shards: {STEPS}"))).await;
    let mut records = HashMap::new();
    while records.len() < STEPS as usize {
        let id = world
            .sim
            .commit(handoff_sim::Change::create("Account", json!({"Name": "Acme"})).silent())
            .unwrap();
        records.insert(keys::shard(&id, STEPS), id);
    }
    for number in 1..=4 {
        for id in records.values() {
            update(&world, id, number);
        }
    }
    let mut sent = HashMap::new();
    let by_shard = Arc::new(Mutex::new(vec![Vec::new(); STEPS as usize]));
    let noted = by_shard.clone();
    world.receiver.respond(move |request| {
        let shard = keys::shard(request.json["recordId"].as_str().unwrap(), STEPS);
        let number = number(&request.json);
        if fails(
            number,
            *sent
                .entry((shard, number))
                .and_modify(|times| *times += 1)
                .or_insert(1),
        ) {
            return Reply::status(status);
        }
        noted.lock().unwrap()[shard as usize].push(number);
        Reply::ok()
    });
    let has_arrived =
        |shard: u32, number| by_shard.lock().unwrap()[shard as usize].contains(&number);

    let _edge = edge(&world);
    let crash = async |shard: u32| {
        let mut writes = 0;
        let proxy = Proxy::start(&world.nats, move |subject| {
            writes += u32::from(is_write(subject));
            writes > shard
        });
        let proxy = proxy.await;
        let mut doomed = worker(&world, shard, &proxy.url());
        eventually("the step", async || {
            proxy.is_holding() || has_arrived(shard, 4)
        })
        .await;
        update(&world, &records[&shard], 5);
        eventually("the step", async || {
            proxy.is_holding() || has_arrived(shard, 5)
        })
        .await;
        doomed.kill();
        world.expire_leases(&format!("shard.{shard}")).await;
        (proxy.is_holding(), worker(&world, shard, &world.nats.url()))
    };
    let mut successors = futures_util::future::join_all((0..STEPS).map(crash)).await;
    assert!(
        successors[5].0 && !successors[STEPS as usize - 1].0,
        "the sweep must cover every step"
    );
    for (_, successor) in &mut successors {
        successor.logged("owning 1 of").await;
    }
    for id in records.values() {
        update(&world, id, 6);
    }
    eventually("every record's last change", async || {
        (0..STEPS).all(|shard| has_arrived(shard, 6))
    })
    .await;
    world.configure(&file(more));
    cases(
        &world,
        "retryable_error,permanent_error,manual_review,skipped",
        left_open,
    )
    .await;
    by_shard.lock().unwrap().clone()
}

#[track_caller]
fn assert_once_in_order(accepted: Vec<Vec<u64>>, expected: &[u64]) {
    for (step, numbers) in accepted.into_iter().enumerate() {
        let mut distinct = numbers.clone();
        distinct.dedup();
        assert!(
            distinct == expected && numbers.len() <= expected.len() + 1,
            "killed at step {step}: {numbers:?}"
        );
    }
}

#[tokio::test]
async fn order_survives_a_kill_at_every_step_of_parking_and_releasing() {
    let accepted = sweep(
        "retry: {first: 300ms}",
        500,
        |number, times| number == 2 && times <= 5,
        0,
    )
    .await;
    assert_once_in_order(accepted, &[1, 2, 3, 4, 5, 6]);
}

#[tokio::test]
async fn a_kill_at_every_step_of_skipping_leaves_one_case() {
    let accepted = sweep(
        "on_failure: skip",
        422,
        |number, _| number == 2,
        STEPS as usize,
    )
    .await;
    assert_once_in_order(accepted, &[1, 3, 4, 5, 6]);
}

#[tokio::test]
async fn a_kill_at_every_step_of_collapsing_ends_in_current_state() {
    let accepted = sweep("on_failure: collapse", 422, |number, _| number == 2, 0).await;
    assert!(
        accepted.iter().all(|numbers| numbers.last() == Some(&6)),
        "{accepted:?}"
    );
}

#[tokio::test]
async fn a_frozen_owner_s_late_park_is_not_stored() {
    let world = World::new(&file_for_proxies("")).await.with_short_timers();
    story(&world);
    let _edge = edge(&world);
    let is_park =
        |subject: &str| subject.starts_with("crm.hospital.") && !subject.ends_with(".owner");
    let proxy = Proxy::start(&world.nats, is_park).await;
    let mut frozen = worker(&world, 0, &proxy.url());
    eventually("the park", async || proxy.is_holding()).await;
    frozen.freeze();
    mend(&world);
    let mut successor = worker(&world, 0, &world.nats.url());
    arrived(&world, &[1, 2, 3, 11]).await;

    proxy.release();
    frozen.thaw();
    successor.terminate().await;
    create(&world, 21);
    arrived(&world, &[1, 2, 3, 11, 21]).await;
    assert_eq!(parked(&world).await, 0);
}
