use super::*;
use crate::support::{Process, Reply};

#[tokio::test]
async fn workers_share_evenly_and_come_and_go_without_a_repeat() {
    let world = World::new(&file(ERP)).await;
    world
        .receiver
        .respond(|_| Reply::ok().after(Duration::from_millis(15)));
    let _edge = world.edge();
    let mut first = world.worker();
    let _traffic = traffic(&world);
    first.owning("4 of 4").await;
    flowing(&world).await;

    let second = world.worker();
    first.owning("2 of 4").await;
    second.owning("2 of 4").await;
    burst(&world, 100);
    world
        .receiver
        .wait_for(world.receiver.accepted().len() + 10)
        .await;
    assert!(first.terminate().await.success());
    second.owning("4 of 4").await;
    assert_repeats(&flowing(&world).await, 0);
}

#[tokio::test]
async fn a_pinned_worker_delivers_exactly_its_shards() {
    let world = World::new(&file("  out: {from: [accounts], to: {stdout: {}}}")).await;
    let _edge = world.edge();
    let free = world.worker();
    free.owning("4 of 4").await;
    let pinned = Process::spawn(world.command("handoff-worker").args(["--shards", "0-1,3"]));
    pinned.owning("3 of 4 shards: 0-1,3").await;

    burst(&world, 100);
    eventually("every change", async || {
        free.json_lines().len() + pinned.json_lines().len() == 100
    })
    .await;
    let is_free = |event: &Value| keys::shard(event["sequenceKey"].as_str().unwrap(), SHARDS) == 2;
    assert!(free.json_lines().iter().all(is_free) && !free.json_lines().is_empty());
    assert!(!pinned.json_lines().iter().any(is_free));

    Process::run(world.command("handoff-worker").args(["--shards", "4"]))
        .await
        .fails(2, "the shards are 0-3");
}

#[tokio::test]
async fn a_global_key_orders_all_records() {
    let world =
        World::new(&file(ERP).replace("start: earliest", "start: earliest, key: global")).await;
    world
        .receiver
        .respond(|_| Reply::ok().after(Duration::from_millis(fastrand::u64(..5))));
    burst(&world, 150);
    let _programs = (world.edge(), world.worker(), world.worker());

    let arrived: Vec<Value> = world
        .receiver
        .wait_for(150)
        .await
        .iter()
        .map(|event| event["transaction"]["key"].clone())
        .collect();
    assert_eq!(
        arrived,
        world
            .sim
            .history()
            .iter()
            .map(|change| json!(change.transaction_key))
            .collect::<Vec<_>>()
    );
}
