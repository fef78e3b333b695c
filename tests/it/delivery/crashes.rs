use handoff_sim::Options;

use super::*;
use crate::support::{Inspector, Nats, Reply};

/// On the real timings, unlike most failover tests.
#[tokio::test]
async fn a_killed_worker_s_shards_move_with_at_most_one_repeat_each() {
    let world = World::new(&file(ERP)).await;
    world
        .receiver
        .respond(|_| Reply::ok().after(Duration::from_millis(10)));
    let _edge = world.edge();
    let mut killed = world.worker();
    let survivor = world.worker();
    let _traffic = traffic(&world);
    killed.owning("2 of 4").await;
    flowing(&world).await;

    killed.kill();
    survivor.owning("4 of 4").await;
    assert_repeats(&flowing(&world).await, 1);
}

#[tokio::test]
async fn acks_that_a_killed_server_forgets_cause_no_repeats() {
    let mut world = World::new(&file(ERP)).await;
    let _programs = (world.edge(), world.worker());
    for _ in 0..3 {
        let before = world.receiver.accepted().len();
        burst(&world, 120);
        world.receiver.wait_for(before + 40).await;
        world.nats.restart().await;
        assert_repeats(&caught_up(&world, "/erp").await, 0);
    }
}

#[tokio::test]
async fn workers_take_their_own_shards_back_after_a_server_outlasts_their_leases() {
    let mut world = World::new(&file(ERP)).await.with_short_timers();
    let _edge = world.edge();
    let first = world.worker();
    let second = world.worker();
    first.owning("2 of 4").await;
    second.owning("2 of 4").await;
    burst(&world, 200);
    world.receiver.wait_for(80).await;

    world.nats.kill();
    tokio::time::sleep(world.lease() + Duration::from_secs(1)).await;
    world.nats.restart().await;
    burst(&world, 20);
    assert_repeats(&caught_up(&world, "/erp").await, 1);
}

#[tokio::test]
async fn a_frozen_worker_that_wakes_sends_nothing_stale() {
    let world = World::new(&file(ERP)).await.with_short_timers();
    // Each shard is left with one request that will fail, and be due for a quick retry, when the worker wakes.
    world
        .receiver
        .respond(|_| Reply::status(500).after(Duration::from_secs(5)));
    burst(&world, 60);
    let _edge = world.edge();
    let mut frozen = world.worker();
    eventually("a request from each shard", async || {
        world.receiver.requests().len() >= SHARDS as usize
    })
    .await;
    frozen.freeze();
    world.receiver.respond(|_| Reply::ok());
    let _successor = world.worker();
    caught_up(&world, "/erp").await;

    frozen.thaw();
    let _traffic = traffic(&world);
    frozen.owning("2 of 4").await;
    assert_repeats(&flowing(&world).await, 0);
}

#[tokio::test]
async fn a_cluster_delivers_through_the_loss_of_the_journal_s_leader() {
    let mut world = World::with(Options::default(), Nats::cluster().await, &file(ERP)).await;
    let _edge = world.edge();
    let _worker = world.worker();
    let _traffic = traffic(&world);
    flowing(&world).await;

    let journal = world.nats.stream("crm-journal").await;
    let leader = journal
        .cached_info()
        .cluster
        .clone()
        .unwrap()
        .leader
        .unwrap();
    world.nats.nodes[leader[1..].parse::<usize>().unwrap()]
        .process
        .kill();
    assert_repeats(&flowing(&world).await, 1);
}

#[tokio::test]
async fn running_programs_wait_for_an_operator_when_nats_is_rebuilt() {
    let mut world = World::new(&file(ERP)).await.with_short_timers();
    let mut edge = world.edge();
    let mut worker = world.worker();
    burst(&world, 50);
    caught_up(&world, "/erp").await;

    world.nats.kill();
    std::fs::remove_dir_all(world.nats.nodes[0].store()).unwrap();
    world.nats.restart().await;
    edge.logged("NATS no longer has").await;
    worker.logged("NATS no longer has").await;
    world
        .handoff(&["stores", "remake", "--yes"])
        .await
        .success();
    world.delivers().await;
    assert!(
        world
            .problem("data-lost")
            .await
            .contains("an operator made it again")
    );
}

#[tokio::test]
async fn a_route_s_place_in_a_deleted_journal_skips_nothing_in_the_new_one() {
    let world = World::new(&file("  old: {from: [accounts], to: {stdout: {}}}"))
        .await
        .with_short_timers();
    let mut first = world.run();
    burst(&world, 200);
    eventually("the first route", async || first.json_lines().len() == 200).await;
    first.terminate().await;
    world.sim.expire_events(0);

    world.configure(&file(ERP));
    let mut second = world.run();
    second.owning("4 of 4").await;
    world
        .nats
        .jetstream()
        .await
        .delete_stream("crm-journal")
        .await
        .unwrap();
    second.logged("NATS no longer has crm-journal").await;
    world
        .handoff(&["stores", "remake", "--yes"])
        .await
        .success();
    world.delivers().await;
}

/// As a machine that was paused finds it: no time has passed by its own clocks.
#[tokio::test]
async fn a_lease_that_the_server_has_forgotten_is_not_confirmed() {
    let world = World::new(&file(ERP)).await;
    let inspector = Inspector::new(&world).await;
    let leases = inspector.journal.leases();
    let session = leases.open_session("paused").await.unwrap();
    let lease = leases.acquire_shard(0, &session).await.unwrap().unwrap();
    lease.confirm().await.unwrap();
    inspector
        .jetstream
        .get_stream("KV_crm-leases")
        .await
        .unwrap()
        .purge()
        .await
        .unwrap();
    assert!(lease.confirm().await.is_err() && !lease.is_held());
}

#[tokio::test]
async fn a_shard_is_its_owners_for_as_long_as_the_session_lasts() {
    let mut world = World::new(&file(ERP)).await.with_short_timers();
    let mut first = world.worker();
    first.owning("4 of 4").await;
    let inspector = Inspector::new(&world).await;
    let leases = inspector.journal.leases();
    let bucket = inspector
        .jetstream
        .get_stream("KV_crm-leases")
        .await
        .unwrap();
    let shard_key = async || {
        let key = bucket.get_last_raw_message_by_subject("$KV.crm-leases.shard.0");
        key.await.unwrap().sequence
    };
    let written = shard_key().await;
    let acquired = std::time::Instant::now();
    let session = leases.open_session("other").await.unwrap();
    eventually("two leases' time", async || {
        assert!(leases.acquire_shard(0, &session).await.unwrap().is_none());
        acquired.elapsed() > 2 * world.lease()
    })
    .await;
    assert_eq!(shard_key().await, written, "a shard's key is never renewed");

    first.kill();
    session.release().await;
    world.nats.nodes[0].process.terminate().await;
    world.nats.nodes[0].restart().await;
    let session = crate::support::eventually_some("a session", async || {
        leases.open_session("other").await.ok()
    })
    .await;
    assert_eq!(
        shard_key().await,
        written,
        "a server that starts must keep it"
    );
    eventually("the shard to be free", async || {
        leases.acquire_shard(0, &session).await.unwrap().is_some()
    })
    .await;
    // That lease has been dropped, and its key still names a live session.
    assert_eq!(Vec::from_iter(leases.leased_shards().await.unwrap()), [0]);
    leases.free_stray(0, &session).await.unwrap();
    assert!(leases.leased_shards().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_worker_notices_that_a_shards_key_is_gone() {
    let world = World::new(&file(ERP)).await.with_short_timers();
    let worker = world.worker();
    worker.owning("4 of 4").await;
    let inspector = Inspector::new(&world).await;
    world.expire_leases("shard.2").await;
    eventually("the shard to be taken again", async || {
        inspector
            .journal
            .leases()
            .leased_shards()
            .await
            .unwrap()
            .len()
            == 4
    })
    .await;
}

#[tokio::test]
async fn only_a_program_that_is_dead_loses_its_leases_to_a_new_one() {
    let world = World::new(&file(ERP)).await;
    let mut first = world.run();
    first.owning("4 of 4").await;
    first.logged("this edge is active").await;
    first.freeze();
    let mut standby = world.edge();
    standby.logged("standing by").await;
    standby.terminate().await;

    first.kill();
    let mut second = world.run();
    second.logged("this edge is active").await;
    second.owning("4 of 4").await;
    let log = second.log();
    assert!(
        !log.contains("standing by") && !log.contains("owning 2 of"),
        "{log}"
    );
}
