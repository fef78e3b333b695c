//! What operators have decided lasts through a replay.

use super::*;
use crate::support::{Inspector, Proxy};

/// Resets the consumer behind the workers' backs, or runs `handoff replay` after a restart. Gives
/// the changes that the target is then sent, accepted or not.
async fn replay(blocked: &mut Blocked, is_bare: bool) -> Vec<u64> {
    let world = &blocked.world;
    let inspector = Inspector::new(world).await;
    eventually("the hospital to settle", async || {
        parked(world).await == list(world, "--state skipped").await.len()
    })
    .await;
    let before = world.receiver.requests().len();
    if is_bare {
        inspector
            .journal
            .consumers()
            .reset("erp", 0, Some(1))
            .await
            .unwrap();
    } else {
        blocked.handoff.terminate().await;
        blocked.handoff = world.run();
        world
            .handoff(&["replay", "--route", "erp", "--all", "--yes"])
            .await
            .success();
    }
    eventually("the replay's last event", async || {
        world.receiver.requests()[before..]
            .iter()
            .any(|request| number(&request.json) == 11)
    })
    .await;
    world.receiver.requests()[before..]
        .iter()
        .map(|request| number(&request.json))
        .collect()
}

async fn assert_replays(command: &str, expected: &[u64]) {
    let mut blocked = Blocked::new().await;
    blocked.ask(command).await.success();
    for is_bare in [true, false] {
        assert_eq!(
            replay(&mut blocked, is_bare).await,
            expected,
            "{command}, bare: {is_bare}"
        );
    }
}

#[tokio::test]
async fn a_replay_sends_what_took_an_events_place() {
    tokio::join!(
        assert_replays("repair --set NumberOfEmployees=20", &[1, 20, 3, 11]),
        assert_replays("refetch", &[1, 3, 3, 11]),
        assert_replays("collapse", &[1, 3, 3, 11]),
    );
}

#[tokio::test]
async fn a_replay_passes_over_what_was_skipped_or_discarded() {
    tokio::join!(
        assert_replays("skip", &[1, 3, 11]),
        assert_replays("discard --reason wrong", &[1, 3, 11])
    );
}

#[tokio::test]
async fn discarding_a_collapsed_case_discards_what_it_covered() {
    let mut blocked = Blocked::new().await;
    refuse(&blocked.world, 422, |number| (2..=3).contains(&number));
    blocked.ask("collapse").await;
    blocked.ask("discard --reason wrong").await.success();
    assert_eq!(replay(&mut blocked, true).await, [1, 11]);
}

#[tokio::test]
async fn a_reset_while_the_worker_is_cut_off_is_not_taken_for_a_lost_ack() {
    let world = World::new(&file("")).await;
    let inspector = Inspector::new(&world).await;
    let proxy = Proxy::start(&world.nats, |_| false).await;
    world.configure(&format!("{}nats: {{url: '{}'}}", file(""), proxy.url()));
    let mut worker = world.run();
    create(&world, 1);
    arrived(&world, &[1]).await;
    inspector.drained().await;

    worker.freeze();
    proxy.cut().await;
    world.nats.reset_consumer("erp-0", 1).await;
    worker.thaw();
    arrived(&world, &[1, 1]).await;
}

#[tokio::test]
async fn what_stands_in_for_a_wanted_event_is_wanted() {
    let run = async |commands: &[&str]| {
        let world = World::new(&file(r#"when: '.changeType == "CREATE"'"#)).await;
        refuse(&world, 422, |number| number == 1);
        let a = create(&world, 1);
        update(&world, &a, 2);
        let _handoff = world.run();
        let case = cases(&world, "permanent_error", 1).await[0]["id"].to_string();
        for command in commands {
            hospital(&world, &format!("{command} {case}"))
                .await
                .success();
        }
        assert_eq!(arrived(&world, &[2]).await[0]["changeType"], "REFRESH");
    };
    tokio::join!(run(&["collapse"]), run(&["skip", "retry"]));
}

#[tokio::test]
async fn a_replay_across_a_change_of_key_keeps_each_records_order() {
    let keyed = |key: &str| {
        file("")
            .replace("shards: 1", "shards: 8")
            .replace("start: earliest", &format!("start: earliest, key: {key}"))
    };
    let world = World::new(&keyed("record")).await;
    let records: Vec<String> = (0..8).map(|_| create(&world, 1)).collect();
    let mut handoff = world.run();
    world.receiver.wait_for(8).await;
    handoff.terminate().await;
    world.configure(&keyed("global"));
    let _handoff = world.run();
    for id in &records {
        update(&world, id, 2);
    }
    world.receiver.wait_for(16).await;

    // The old events are slow, so the new ones' shard would be done long before the others.
    let old_is_slow = |request: &Received| {
        Duration::from_millis(if number(&request.json) == 1 { 500 } else { 0 })
    };
    world
        .receiver
        .respond(move |request| Reply::ok().after(old_is_slow(request)));
    world
        .handoff(&["replay", "--route", "erp", "--all", "--yes"])
        .await
        .success();
    let replayed: Vec<u64> = world.receiver.wait_for(32).await[16..]
        .iter()
        .map(number)
        .collect();
    assert!(replayed.is_sorted(), "{replayed:?}");

    let some_shards = [
        "replay", "--route", "erp", "--all", "--yes", "--shards", "0",
    ];
    world.handoff(&some_shards).await.fails(2, "key");
}

#[tokio::test]
async fn a_worker_that_gets_its_shard_back_delivers_the_rest_of_a_replay() {
    let world = World::new(&file("").replace("url: $RECEIVER}", "url: $RECEIVER, settle: 0s}"))
        .await
        .with_short_timers();
    let inspector = Inspector::new(&world).await;
    for number in 1..=4 {
        create(&world, number);
    }
    let _edge = world.edge();
    let mut first = world.worker();
    arrived(&world, &[1, 2, 3, 4]).await;
    inspector.drained().await;

    // The first worker reconnects, as it would after a server had lost its acks.
    first.freeze();
    let mut world = world;
    world.nats.nodes[0].process.terminate().await;
    world.nats.nodes[0].restart().await;
    let mut second = world.worker();
    second.owning("1 of 1").await;
    refuse(&world, 503, |number| number == 3);
    inspector
        .journal
        .consumers()
        .reset("erp", 0, Some(1))
        .await
        .unwrap();
    eventually("the replay to stop", async || tries(&world, 3).len() > 1).await;
    second.terminate().await;

    mend(&world);
    first.thaw();
    arrived(&world, &[1, 2, 3, 4, 1, 2, 3, 4]).await;
}
