//! The org's daily API calls and event deliveries.

use super::*;

const IDS_ONLY: &str = "topic: /data/AccountChangeEvent, payload: ids";

fn create(world: &World, count: usize) {
    let creates = (0..count).map(|_| Change::create("Account", json!({"Name": "a"})));
    world.sim.transaction(creates).unwrap();
}

#[tokio::test]
async fn routes_and_a_records_backlog_share_one_read_which_no_later_event_gets() {
    let route = |name| format!("{name}: {{from: [accounts], to: {{http: {{url: $RECEIVER}}}}}}");
    let routes = format!("routes: {{{}, {}, ", route("second"), route("third"));
    let (world, inspector, _edge) =
        capturing(&source_with(IDS_ONLY).replace("routes: {", &routes)).await;
    let id = &seed(&world, "Account", 1, 1)[0];
    for n in 0..100 {
        world
            .sim
            .update(id, json!({"Phone": n.to_string()}))
            .unwrap();
    }
    inspector.wait_for(100).await;
    let _worker = world.worker();
    world.receiver.wait_for(300).await;
    assert_eq!(world.sim.calls(Call::Retrieve), 1);

    world.sim.update(id, json!({"Phone": "last"})).unwrap();
    let last = &world.receiver.wait_for(303).await[300..];
    assert!(last.iter().all(|event| event["fields"]["Phone"] == "last"));
    assert_eq!(world.sim.calls(Call::Retrieve), 2);
}

#[tokio::test]
async fn past_its_share_a_worker_gathers_its_reads_and_at_the_reserve_it_waits() {
    let world = World::new(&source_with(IDS_ONLY)).await.with_short_timers();
    world.sim.set_api_usage(85_000, 100_000);
    let (inspector, _edge) = start_capture(&world).await;
    create(&world, 200);
    inspector.wait_for(200).await;
    let _worker = world.worker();
    world.receiver.wait_for(200).await;
    assert!(
        world.sim.calls(Call::Retrieve) <= 3,
        "{}",
        world.sim.calls(Call::Retrieve)
    );
    let status =
        status_with_problem(&world, "api-calls-running-out", "gathered into few calls").await;
    assert_eq!(status["usage"]["apiCalls"]["allowed"], 100_000);

    // The worker hears of it from this read.
    world.sim.set_api_usage(98_000, 100_000);
    create(&world, 1);
    world.receiver.wait_for(201).await;
    let reads = world.sim.calls(Call::Retrieve);
    create(&world, 5);
    status_with_problem(&world, "breaker-open", "98% of its daily API calls").await;
    status_with_problem(&world, "api-calls-running-out", "waits").await;
    assert_eq!(world.sim.calls(Call::Retrieve), reads);

    world.sim.set_api_usage(0, 100_000);
    world.receiver.wait_for(206).await;
    inspector.assert_no_cases().await;
}

#[tokio::test]
async fn status_shows_the_days_deliveries_and_warns_before_they_are_spent() {
    let world = World::new(&format!(
        "{ACCOUNTS}\nnotify: {{url: $RECEIVER/notify, format: json, every: 1s}}"
    ))
    .await
    .with_short_timers();
    world.sim.set_deliveries(790, 1000);
    let (_inspector, _edge) = start_capture(&world).await;
    let shown = async || world.handoff(&["status"]).await.stdout;
    eventually("the deliveries", async || {
        shown().await.contains("790 of 1000 event deliveries")
    })
    .await;
    assert!(!shown().await.contains("Capture stops"));

    for _ in 0..10 {
        create(&world, 1);
    }
    let status = status_with_problem(&world, "deliveries-running-out", "800 of its 1000").await;
    assert_eq!(
        status["usage"]["deliveries"],
        json!({"used": 800, "allowed": 1000})
    );
    eventually("a notification", async || {
        world
            .receiver
            .requests()
            .iter()
            .any(|it| it.body.contains("deliveriesRunningOut"))
    })
    .await;
}

#[tokio::test]
async fn the_estimate_allows_for_the_small_pages_of_long_texts() {
    let (world, inspector, _edge) = capturing(ACCOUNTS).await;
    for name in ["Notes__c", "More_Notes__c"] {
        world
            .sim
            .add_field("Account", name, Kind::LongText)
            .unwrap();
    }
    seed(&world, "Account", 2100, 1);
    let plan = world
        .handoff(&["reconcile", "--all", "--dry-run", "--json"])
        .await
        .json();
    let before = world.sim.calls(Call::QueryAll);
    world
        .handoff(&["reconcile", "--all", "--yes"])
        .await
        .success();
    let pages = world.sim.calls(Call::QueryAll) - before;
    let estimate = plan["sources"][0]["apiCalls"].as_u64().unwrap();
    assert!(
        (pages..pages + 4).contains(&estimate),
        "{estimate} for {pages}"
    );
    let finished = inspector.settled("accounts").await.reconciles.finished;
    assert_eq!(
        finished.last().map(|run| (run.reason, run.tally.refreshed)),
        Some((Reason::Operator, 2100))
    );
}
