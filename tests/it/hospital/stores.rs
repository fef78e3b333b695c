//! Cases through the loss or the restoring of what NATS stores.

use std::future::ready;

use futures_util::StreamExt;

use super::*;

async fn remake(world: &World, handoff: &mut Process, stream: &str) -> Process {
    assert!(handoff.terminate().await.success());
    world
        .nats
        .jetstream()
        .await
        .delete_stream(stream)
        .await
        .unwrap();
    world
        .handoff(&["stores", "remake", "--yes"])
        .await
        .success();
    world.run()
}

#[tokio::test]
async fn an_event_that_was_parked_after_the_copy_is_parked_again_when_the_server_is_restored() {
    let mut world = World::new(&file("")).await.with_short_timers();
    let _edge = world.edge();
    let _worker = world.worker();
    let a = create(&world, 1);
    arrived(&world, &[1]).await;
    refuse(&world, 503, |_| true);
    update(&world, &a, 2);
    eventually("the change to be journaled", async || {
        !tries(&world, 2).is_empty()
    })
    .await;
    world.nats.nodes[0].back_up().await;
    refuse(&world, 422, |number| number == 2);
    cases(&world, "permanent_error", 1).await;
    // A copy is known to be older by its leases, so one must have been renewed since.
    let leases = world
        .nats
        .jetstream()
        .await
        .get_key_value("crm-leases")
        .await
        .unwrap();
    let mut keys = leases
        .keys()
        .await
        .unwrap()
        .map(Result::unwrap)
        .filter(|key| ready(key.starts_with("shard.session")));
    let session = keys.next().await.unwrap();
    let revision = async || {
        leases
            .entry(&session)
            .await
            .unwrap()
            .map(|entry| entry.revision)
    };
    for _ in 0..2 {
        let before = revision().await;
        eventually("a renewal", async || revision().await > before).await;
    }

    world.nats.nodes[0].restore().await;
    cases(&world, "permanent_error", 1).await;
}

#[tokio::test]
async fn a_key_stays_held_when_its_journal_is_replaced() {
    let mut blocked = Blocked::new().await;
    let world = &blocked.world;
    world.sim.expire_events(0);
    let _handoff = remake(world, &mut blocked.handoff, "crm-journal").await;
    eventually("the record to be reconciled", async || {
        parked(world).await >= 3
    })
    .await;
    assert_eq!(tries(world, 3).len(), 0);

    mend(world);
    hospital(world, "retry --all --yes").await.success();
    eventually("the release", async || parked(world).await == 0).await;
    let of_a = world
        .receiver
        .accepted()
        .into_iter()
        .filter(|event| event["recordId"] == *blocked.a);
    let numbers: Vec<u64> = of_a.map(|event| number(&event)).collect();
    // The lost journal and the expired replay id may each cause a reconcile of its own.
    assert!(
        matches!(numbers[..], [1, 2, 3, 3] | [1, 2, 3, 3, 3]),
        "{numbers:?}"
    );
}

#[tokio::test]
async fn a_new_hospital_stream_does_not_use_a_case_s_id_again() {
    let mut blocked = Blocked::new().await;
    let _handoff = remake(&blocked.world, &mut blocked.handoff, "crm-hospital").await;
    create(&blocked.world, 2);
    cases(&blocked.world, "permanent_error", 2).await;
}

#[tokio::test]
async fn a_park_that_keeps_failing_is_reported() {
    let world = World::new(&file("")).await;
    let mut handoff = world.run();
    world.subscribed(1).await;
    let jetstream = world.nats.jetstream().await;
    let mut settings = jetstream
        .get_stream("crm-hospital")
        .await
        .unwrap()
        .cached_info()
        .config
        .clone();
    settings.max_message_size = 300;
    jetstream.update_stream(settings).await.unwrap();
    story(&world);
    handoff.logged("route erp, shard 0: ").await;
}
