use super::*;
use crate::support::{Inspector, Process, Reply};

fn route(name: &str, more: &str) -> String {
    format!("  {name}: {{from: [accounts], to: {{http: {{url: $RECEIVER/{name}}}}}, {more}}}\n")
}

#[tokio::test]
async fn a_route_that_is_down_holds_up_no_other() {
    let world = World::new(&file(&(route("erp", "") + &route("down", "")))).await;
    world
        .receiver
        .respond(|request| Reply::status(if request.path == "/down" { 503 } else { 200 }));
    let _handoff = world.run();
    burst(&world, 100);
    assert_repeats(&caught_up(&world, "/erp").await, 0);

    world.receiver.respond(|_| Reply::ok());
    assert_repeats(&caught_up(&world, "/down").await, 0);
}

#[tokio::test]
async fn a_route_that_is_added_starts_from_then_unless_it_says_earliest() {
    let world = World::new(&file(
        &(route("erp", "") + &route("late", "enabled: false")),
    ))
    .await;
    let mut handoff = world.run();
    burst(&world, 40);
    caught_up(&world, "/erp").await;
    handoff.terminate().await;

    world.configure(&file(
        &[
            route("erp", ""),
            route("late", ""),
            route("whole", "start: earliest"),
        ]
        .concat(),
    ));
    burst(&world, 60);
    let _handoff = world.run();
    assert_repeats(&caught_up(&world, "/erp").await, 0);
    caught_up(&world, "/whole").await;
    let later: Vec<Value> = world.sim.history()[40..]
        .iter()
        .map(|change| json!(change))
        .collect();
    let tally = async || {
        Some(Tally::new(&later, &accepted_at(&world, "/late"))).filter(|tally| tally.lost() == 0)
    };
    assert_eq!(eventually_some("the later changes", tally).await.others, 0);
}

#[tokio::test]
async fn a_route_that_was_added_keeps_its_backlog_when_the_state_bucket_is_lost() {
    let world = World::new(&file(&route("erp", ""))).await;
    let mut handoff = world.run();
    burst(&world, 1);
    caught_up(&world, "/erp").await;
    handoff.terminate().await;
    world.configure(&file(&(route("erp", "") + &route("late", ""))));
    let mut handoff = world.run();
    world.subscribed(1).await;
    burst(&world, 1);
    eventually("the route to begin", async || {
        !accepted_at(&world, "/late").is_empty()
    })
    .await;
    world.handoff(&["route", "pause", "late"]).await.success();
    burst(&world, 40);
    caught_up(&world, "/erp").await;
    handoff.terminate().await;

    world
        .nats
        .jetstream()
        .await
        .delete_key_value("crm-state")
        .await
        .unwrap();
    world
        .handoff(&["stores", "remake", "--yes"])
        .await
        .success();
    let _handoff = world.run();
    eventually("the backlog", async || {
        accepted_at(&world, "/late").len() == 41
    })
    .await;
    assert_repeats(&caught_up(&world, "/erp").await, 0);
}

#[tokio::test]
async fn a_request_has_its_headers_and_is_sent_again_after_its_timeout() {
    let http = r#"{url: $RECEIVER, timeout: 1s, headers: {X-Api-Key: "${ERP_KEY}"}}"#;
    let world = World::new(&file(&format!(
        "  erp: {{from: [accounts], to: {{http: {http}}}}}"
    )))
    .await;
    let mut delay = Duration::from_secs(600);
    world
        .receiver
        .respond(move |_| Reply::ok().after(std::mem::take(&mut delay)));
    burst(&world, 1);
    let _handoff = Process::spawn(world.command("handoff").arg("run").env("ERP_KEY", "sesame"));

    world.receiver.wait_for(2).await;
    let requests = world.receiver.requests();
    for request in &requests {
        assert_eq!(request.header("x-api-key"), Some("sesame"));
        assert_eq!(request.header("content-type"), Some("application/json"));
        assert_eq!(
            request.header("handoff-event-key"),
            requests[0].json["eventKey"].as_str()
        );
        assert_eq!(
            request.header("idempotency-key"),
            requests[0].header("idempotency-key")
        );
    }
    let sequence = requests[1]
        .header("handoff-sequence")
        .unwrap()
        .parse()
        .unwrap();
    let journal = world.nats.stream("crm-journal").await;
    let journaled = journal.get_raw_message(sequence).await.unwrap().payload;
    assert_eq!(
        serde_json::from_slice::<Value>(&journaled).unwrap(),
        requests[1].json
    );
}

#[tokio::test]
async fn a_deleted_consumer_is_made_again_where_it_was() {
    let world = World::new(&file(ERP)).await;
    let _handoff = world.run();
    let _traffic = traffic(&world);
    flowing(&world).await;

    let journal = world.nats.stream("crm-journal").await;
    for shard in 0..SHARDS {
        journal
            .delete_consumer(&format!("erp-{shard}"))
            .await
            .unwrap();
    }
    assert_repeats(&flowing(&world).await, 0);
}

#[tokio::test]
async fn a_consumer_that_is_reset_under_a_running_worker_replays() {
    let world = World::new(&file(ERP).replace("shards: 4", "shards: 1")).await;
    let _handoff = world.run();
    burst(&world, 30);
    let mut expected = world.receiver.wait_for(30).await;
    let requests = world.receiver.requests();
    let inspector = crate::support::Inspector::new(&world).await;

    // The last event alone is the hard case, since it looks like an ack that was lost.
    for from in [0, 29, 29, 10] {
        let sequence = requests[from]
            .header("handoff-sequence")
            .unwrap()
            .parse()
            .unwrap();
        // An event that is in flight at a reset counts as replayed.
        inspector.drained().await;
        world.nats.reset_consumer("erp-0", sequence).await;
        expected.extend_from_within(from..30);
        assert_eq!(world.receiver.wait_for(expected.len()).await, expected);
    }
}

#[tokio::test]
async fn a_source_that_is_added_to_a_busy_route_begins_only_when_its_workers_know() {
    let world = World::new(&file(ERP)).await;
    let mut edge = world.edge();
    let mut worker = world.worker();
    let _traffic = traffic(&world);
    flowing(&world).await;
    let id = world
        .sim
        .create("Contact", json!({"LastName": "Ng"}))
        .unwrap();
    edge.terminate().await;

    let contacts = "sources: {contacts: {topic: /data/ContactChangeEvent, start: earliest}, ";
    world.configure(
        &file(&ERP.replace("accounts", "accounts, contacts")).replace("sources: {", contacts),
    );
    worker.freeze();
    let mut edge = world.edge();
    edge.logged("once every worker knows that route erp reads it")
        .await;
    worker.thaw();
    eventually("the contact", async || {
        world
            .receiver
            .accepted()
            .iter()
            .any(|event| event["recordId"] == *id)
    })
    .await;
}

#[tokio::test]
async fn a_source_leaves_a_route_only_when_every_program_s_file_agrees() {
    let contacts = "sources: {contacts: {topic: /data/ContactChangeEvent, start: earliest}, ";
    let with_routes = |routes: &str| file(routes).replace("sources: {", contacts);
    let world = World::new(&with_routes(&ERP.replace("accounts", "accounts, contacts"))).await;
    let inspector = Inspector::new(&world).await;
    let mut edge = world.edge();
    world.subscribed(2).await;
    world.configure(&with_routes(ERP));
    let mut standby = world.edge();
    let _worker = world.worker();
    standby.logged("standing by").await;
    world
        .sim
        .create("Contact", json!({"LastName": "Ng"}))
        .unwrap();
    assert_eq!(world.receiver.wait_for(1).await[0]["source"], "contacts");

    edge.terminate().await;
    eventually("the source to leave", async || {
        inspector.journal.routes().list().await.unwrap()[0].sources == ["accounts"]
    })
    .await;
}

#[tokio::test]
async fn an_event_from_a_newer_release_waits_and_says_so() {
    let world = World::new(&file(ERP)).await;
    let mut handoff = world.run();
    world.subscribed(1).await;
    let jetstream = world.nats.jetstream().await;
    jetstream
        .publish("crm.journal.0.accounts.Account", r#"{"v": 2}"#.into())
        .await
        .unwrap()
        .await
        .unwrap();
    handoff
        .logged("a newer Handoff wrote it, in format 2")
        .await;
    let consumer = jetstream
        .get_stream("crm-journal")
        .await
        .unwrap()
        .consumer_info("erp-0")
        .await
        .unwrap();
    assert_eq!(consumer.num_pending + consumer.num_ack_pending as u64, 1);
}

#[tokio::test]
async fn a_renamed_source_is_refused_and_keeps_its_backlog() {
    let world = World::new(&file(ERP)).await;
    let inspector = Inspector::new(&world).await;
    let mut edge = world.edge();
    world.subscribed(1).await;
    world.sim.create("Account", json!({"Name": "a"})).unwrap();
    inspector.wait_for(1).await;
    edge.terminate().await;

    world.configure(&file(ERP).replace("accounts", "customers"));
    let mut renamed = world.run();
    renamed.logged("call it accounts again").await;
    assert_eq!(renamed.exited().await.code(), Some(2));
    world.configure(&file(ERP));
    let _handoff = world.run();
    world.receiver.wait_for(1).await;
}
