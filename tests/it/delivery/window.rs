//! A route's `window`: many events of one shard in flight, with each key's order kept.

use super::*;
use crate::support::{Inspector, Reply};

fn windowed(window: usize, http: &str) -> String {
    file(&format!(
        "  erp: {{from: [accounts], window: {window}, to: {{http: {{url: $RECEIVER/erp, settle: 0s, {http}}}}}}}\n"
    ))
}

fn create(world: &World, count: usize, fields: Value) -> Vec<String> {
    (0..count)
        .map(|_| world.sim.create("Account", fields.clone()).unwrap())
        .collect()
}

/// Answers after a time that differs from call to call.
fn jitter(world: &World) {
    let mut random = fastrand::Rng::with_seed(7);
    world
        .receiver
        .respond(move |_| Reply::ok().after(Duration::from_millis(random.u64(..20))));
}

async fn calls(world: &World, count: usize) {
    eventually(&format!("{count} calls"), async || {
        world.receiver.requests().len() >= count
    })
    .await;
}

async fn most_pending(world: &World) -> i64 {
    let journal = world.nats.stream("crm-journal").await;
    journal
        .consumer_info("erp-0")
        .await
        .unwrap()
        .config
        .max_ack_pending
}

#[tokio::test]
async fn a_window_is_full_of_calls_that_outlast_the_ack_wait_and_none_is_repeated() {
    let world = World::new(&windowed(8, "")).await.with_short_timers();
    // The ack wait is a third of 5 seconds. Some shards' windows are full, and some are not.
    world
        .receiver
        .respond(|_| Reply::ok().after(Duration::from_secs(4)));
    create(&world, 30, json!({"Name": "Acme"}));
    let _handoff = world.run();
    assert_repeats(&caught_up(&world, "/erp").await, 0);

    let requests = world.receiver.requests();
    let at_once = requests
        .iter()
        .filter(|request| request.arrived < requests[0].arrived + Duration::from_secs(4));
    assert!(at_once.count() > 2 * SHARDS as usize);
}

#[tokio::test]
async fn the_window_changes_under_a_backlog_with_nothing_repeated_or_out_of_order() {
    let world = World::new(&file(ERP)).await;
    jitter(&world);
    burst(&world, 400);
    for (round, window) in [(1, 1), (2, 64), (3, 3), (4, 1)] {
        if round > 1 {
            world.configure(&windowed(window, ""));
        }
        let mut handoff = world.run();
        burst_of_updates(&world, 40);
        calls(
            &world,
            (world.receiver.requests().len() + 40).min(world.sim.history().len()),
        )
        .await;
        eventually("the consumer to follow", async || {
            most_pending(&world).await == window as i64
        })
        .await;
        handoff.terminate().await;
    }
    let _handoff = world.run();
    assert_repeats(&caught_up(&world, "/erp").await, 0);
}

fn burst_of_updates(world: &World, count: usize) {
    let id = &create(world, 1, json!({"Name": "Busy"}))[0];
    for number in 0..count {
        world
            .sim
            .update(id, json!({"NumberOfEmployees": number}))
            .unwrap();
    }
}

#[tokio::test]
async fn a_killed_worker_repeats_at_most_its_windows_and_reorders_nothing() {
    let world = World::new(&windowed(16, "")).await.with_short_timers();
    jitter(&world);
    burst(&world, 600);
    let _edge = world.edge();
    let mut worker = world.worker();
    calls(&world, 150).await;
    worker.kill();
    let _worker = world.worker();
    assert_repeats(&caught_up(&world, "/erp").await, 16);

    // The tally ignores repeats. Even they must not land on top of a later change.
    let mut newest = HashMap::new();
    for request in world.receiver.requests() {
        let sequence: u64 = request.header("handoff-sequence").unwrap().parse().unwrap();
        assert!(newest.insert(request.json["recordId"].to_string(), sequence) <= Some(sequence));
    }
}

#[tokio::test]
async fn a_stop_repeats_nothing_though_an_earlier_event_is_unfinished() {
    let world = World::new(&windowed(16, "")).await;
    let unlucky = world
        .sim
        .create("Account", json!({"Name": "Unlucky"}))
        .unwrap();
    world.receiver.respond(move |request| {
        Reply::status(if request.json["recordId"] == unlucky {
            503
        } else {
            200
        })
    });
    create(&world, 30, json!({"Name": "Acme"}));
    let mut handoff = world.run();
    world.receiver.wait_for(30).await;
    handoff.terminate().await;

    world.receiver.respond(|_| Reply::ok());
    let _handoff = world.run();
    assert_repeats(&caught_up(&world, "/erp").await, 0);
}

#[tokio::test]
async fn a_reset_with_calls_in_flight_replays_everything() {
    let world = World::new(&windowed(4, "").replace("shards: 4", "shards: 1")).await;
    let inspector = Inspector::new(&world).await;
    world
        .receiver
        .respond(|_| Reply::ok().after(Duration::from_millis(200)));
    let records = create(&world, 30, json!({"Name": "Acme"}));
    let _handoff = world.run();
    calls(&world, 12).await;
    inspector
        .journal
        .consumers()
        .reset("erp", 0, Some(1))
        .await
        .unwrap();
    let replayed = || {
        let requests = world.receiver.requests();
        let first_again = requests.iter().skip(12).position(|request| {
            records[..4]
                .iter()
                .any(|id| request.json["recordId"] == *id)
        });
        first_again.map_or(0, |at| requests.len() - 12 - at)
    };
    eventually("every event to come after the reset", async || {
        replayed() == 30
    })
    .await;
}

#[tokio::test]
async fn large_events_fill_a_window_by_their_bytes() {
    let world = World::new(&windowed(64, "").replace("shards: 4", "shards: 64")).await;
    // A shard's share is 256 KiB. One record's events share a shard, so these all go to one.
    let description = |size: usize| json!({"Name": "Acme", "Description": "x".repeat(size)});
    let id = &create(&world, 1, description(10))[0];
    for size in [30_000, 30_001, 31_000].repeat(6) {
        world.sim.update(id, description(size)).unwrap();
    }
    let inspector = Inspector::new(&world).await;
    let _edge = world.edge();
    inspector.wait_for(19).await;
    let mut held = Some(Reply::ok().after(Duration::from_secs(2)));
    world
        .receiver
        .respond(move |_| held.take().unwrap_or_else(Reply::ok));
    let _worker = world.worker();
    calls(&world, 1).await;
    let journal = inspector.jetstream.get_stream("crm-journal").await.unwrap();
    let consumer = journal
        .consumer_info(format!("erp-{}", keys::shard(id, 64)))
        .await
        .unwrap();
    assert!(
        consumer.num_ack_pending <= 10,
        "{}",
        consumer.num_ack_pending
    );
    assert_eq!(world.receiver.wait_for(19).await.len(), 19);
}

#[tokio::test]
async fn queued_calls_are_not_made_once_the_breaker_is_open() {
    let world = World::new(&windowed(64, "concurrency: 2")).await;
    let inspector = Inspector::new(&world).await;
    create(&world, 200, json!({"Name": "Acme"}));
    let _edge = world.edge();
    inspector.wait_for(200).await;
    world
        .receiver
        .respond(|_| Reply::status(503).after(Duration::from_millis(50)));
    let mut worker = world.worker();
    worker.logged("breaker open").await;
    let at_opening = world.receiver.requests().len();
    calls(&world, at_opening + 1).await;
    worker.terminate().await;
    assert!(
        world.receiver.requests().len() < 25,
        "{}",
        world.receiver.requests().len()
    );

    world.receiver.respond(|_| Reply::ok());
    let _worker = world.worker();
    assert_repeats(&caught_up(&world, "/erp").await, 0);
}

#[tokio::test]
async fn a_window_out_of_range_is_refused() {
    for window in [0, 1025] {
        let world = World::new(&windowed(window, "")).await;
        world
            .handoff(&["check"])
            .await
            .fails(2, "window must be from 1 to 1024");
    }
}

#[tokio::test]
async fn status_suggests_a_window_only_to_a_route_that_waits_for_round_trips() {
    let routes = "  narrow: {from: [accounts], to: {http: {url: $RECEIVER/narrow}}}\n  \
                  wide: {from: [accounts], window: 2, to: {http: {url: $RECEIVER/wide}}}\n";
    let world = World::new(&file(routes)).await;
    world
        .receiver
        .respond(|_| Reply::ok().after(Duration::from_millis(300)));
    create(&world, 1000, json!({"Name": "Acme"}));
    let _handoff = world.run();
    calls(&world, 1).await;
    let suggestions = crate::support::eventually_some("a suggestion", async || {
        let status = world.handoff(&["status", "--json"]).await.json();
        status["suggestions"]
            .as_array()
            .filter(|all| !all.is_empty())
            .cloned()
    })
    .await;
    assert_eq!(suggestions.len(), 1);
    assert_eq!(suggestions[0]["kind"], "limited-by-round-trips");
    assert!(suggestions[0].to_string().contains("Route narrow"));
}
