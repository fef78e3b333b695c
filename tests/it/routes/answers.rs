//! `remember`, tasks and writeback: nothing that follows the target's answer asks it again.

use handoff_sim::{Call, Change};
use serde_json::json;

use super::{account, calls, cases, configured, running, start, written};
use crate::support::{Received, Reply, World, eventually};

const UPSERT: &str = "to: {http: {url: $RECEIVER/new, requests: [{when: $remembered.id, method: PATCH, url: '$RECEIVER/{{ $remembered.id }}'}]}}";
const TASK: &str = "task: {id: .task, url: '$RECEIVER/tasks/{{ .taskId }}', succeeded: .done, failed: .broken, every: 100ms";

fn posts(world: &World) -> usize {
    calls(world)
        .iter()
        .filter(|call| call.starts_with("POST"))
        .count()
}

fn with_id(_: &Received) -> Reply {
    Reply::ok().json(json!({"id": "c1"}))
}

#[tokio::test]
async fn a_kill_during_writeback_makes_no_second_customer() {
    let route = format!(
        "{UPSERT}, remember: {{values: {{id: .id}}}}, writeback: {{on_success: {{ERP_Id__c: $remembered.id}}}}"
    );
    let world = configured(&route, "").await.with_short_timers();
    let mut handoff = start(&world).await;
    world.receiver.respond(with_id);
    world.sim.faults(|faults| faults.rest_outage = true);
    let id = account(&world, "Acme");
    handoff.logged("breaker open").await;
    handoff.kill();
    world.sim.faults(|faults| faults.rest_outage = false);
    let _handoff = world.run();
    assert_eq!(written(&world, &id, "ERP_Id__c").await, "c1");
    assert_eq!(calls(&world), ["POST /new", "PATCH /c1"]);
}

#[tokio::test]
async fn a_refused_writeback_is_retried_without_the_delivery_and_spares_its_batch() {
    let (world, _handoff) = running(
        "to: {http: {url: $RECEIVER}}, writeback: {on_success: {ERP_Id__c: .id}}",
        "",
    )
    .await;
    world.receiver.respond(with_id);
    let ids: Vec<String> = (0..12)
        .map(|_| {
            world
                .sim
                .commit(Change::create("Account", json!({"Name": "a"})).silent())
                .unwrap()
        })
        .collect();
    world.sim.faults(|faults| {
        faults
            .write_errors
            .insert(ids[0].clone(), "FIELD_CUSTOM_VALIDATION_EXCEPTION".into())
    });
    world
        .sim
        .transaction(
            ids.iter()
                .map(|id| Change::update(id, json!({"Name": "b"}))),
        )
        .unwrap();
    assert_eq!(
        cases(&world, "permanent_error", 1).await[0]["stage"],
        "writeback"
    );
    world.sim.faults(|faults| faults.write_errors.clear());
    world
        .handoff(&["hospital", "retry", "--all", "--yes"])
        .await
        .success();
    for id in &ids {
        assert_eq!(written(&world, id, "ERP_Id__c").await, "c1");
    }
    assert_eq!(posts(&world), 12);
    assert!(world.sim.calls(Call::Update) < 12);
}

#[tokio::test]
async fn routes_that_write_the_time_back_do_not_feed_each_other() {
    let route = |name, field| {
        format!(
            "  {name}: {{from: [all], to: {{http: {{url: $RECEIVER/{name}}}}}, writeback: {{on_success: {{{field}: now | tostring}}}}}}\n"
        )
    };
    let routes = route("a", "Phone") + &route("b", "Website");
    let world = World::new(&format!(
        "sources: {{all: {{topic: /data/AccountChangeEvent}}}}\nroutes:\n{routes}"
    ))
    .await;
    let _handoff = world.run();
    world.subscribed(1).await;
    let id = account(&world, "Acme");
    world.receiver.wait_for(4).await;
    // This comes behind whatever a loop would have sent.
    world.sim.delete(&id).unwrap();
    eventually("both deletes", async || {
        world
            .receiver
            .accepted()
            .iter()
            .filter(|event| event["changeType"] == "DELETE")
            .count()
            == 2
    })
    .await;
    for (path, other) in [("/a", "Website"), ("/b", "Phone")] {
        let seen: Vec<Received> = world
            .receiver
            .requests()
            .into_iter()
            .filter(|request| request.path == path)
            .collect();
        assert_eq!(seen.len(), 3);
        assert!(
            seen[1].json["changed"]
                .as_array()
                .unwrap()
                .contains(&json!(other))
        );
    }
    assert_eq!(world.sim.history().len(), 4);
}

#[tokio::test]
async fn seeds_and_parents_are_known_without_a_delivery() {
    let route = format!(
        "{UPSERT}, transform: '{{parent: $parent.id}}', remember: {{values: {{id: .id}}, seed: {{id: ERP_Id__c}}}}"
    );
    let source = "{topic: /data/ChangeEvents, key: {Opportunity: AccountId}}";
    let world = World::new(&format!(
        "sources: {{all: {source}}}\nroutes: {{erp: {{from: [all], {route}}}}}"
    ))
    .await;
    world.receiver.respond(|request| {
        if request.path == "/new" {
            with_id(request)
        } else {
            Reply::status(204)
        }
    });
    let _handoff = world.run();
    world.subscribed(1).await;
    let old = world
        .sim
        .commit(Change::create("Account", json!({"Name": "Old", "ERP_Id__c": "c0"})).silent())
        .unwrap();
    world.sim.update(&old, json!({"Name": "Older"})).unwrap();
    world
        .sim
        .create("Opportunity", json!({"Name": "Deal", "AccountId": old}))
        .unwrap();
    assert_eq!(
        world.receiver.wait_for(2).await,
        [json!({"parent": null}), json!({"parent": "c0"})]
    );
    assert_eq!(calls(&world), ["PATCH /c0", "POST /new"]);
}

#[tokio::test]
async fn an_answer_without_the_id_stops_the_key_under_any_policy() {
    let (world, _handoff) = running(
        &format!("{UPSERT}, remember: {{values: {{id: .id}}}}, on_failure: skip"),
        "",
    )
    .await;
    world
        .receiver
        .respond(|_| Reply::ok().body("<html>created</html>"));
    let id = account(&world, "Acme");
    world.sim.update(&id, json!({"Name": "Acme Ltd"})).unwrap();
    eventually("the update to wait", async || {
        cases(&world, "manual_review", 1).await[0]["parkedBehind"] == 1
    })
    .await;
    assert_eq!(calls(&world), ["POST /new"]);
}

/// Answers a create with the task `t/1`, and a poll with `status`.
fn with_task(world: &World, status: serde_json::Value) {
    world.receiver.respond(
        move |request| match request.json["fields"]["Name"].as_str() {
            Some("slow") => Reply::status(202).json(json!({"task": "t/1"})),
            Some(_) => Reply::ok(),
            None => Reply::ok().json(status.clone()),
        },
    );
}

#[tokio::test]
async fn a_task_holds_its_key_but_not_its_shard_and_survives_a_kill() {
    let writeback = "writeback: {on_success: {ERP_Id__c: 'if . then [.status, .taskId, .data.done, .attempts > 1] | tojson else \"direct\" end'}}";
    let world = configured(
        &format!("to: {{http: {{url: $RECEIVER, {TASK}}}}}}}, {writeback}"),
        "",
    )
    .await
    .with_short_timers();
    world.write(
        "handoff.yaml",
        &std::fs::read_to_string(world.dir.path().join("handoff.yaml"))
            .unwrap()
            .replace("shards: 8", "shards: 1"),
    );
    with_task(&world, json!({}));
    let mut handoff = world.run();
    world.subscribed(1).await;
    let slow = account(&world, "slow");
    world.sim.update(&slow, json!({"Name": "later"})).unwrap();
    assert_eq!(
        written(&world, &account(&world, "other"), "ERP_Id__c").await,
        "direct"
    );
    eventually("a few polls", async || {
        calls(&world)
            .iter()
            .filter(|call| *call == "GET /tasks/t%2F1")
            .count()
            > 2
    })
    .await;
    assert_eq!(posts(&world), 2);

    handoff.kill();
    with_task(&world, json!({"done": 1}));
    let _handoff = world.run();
    eventually("the change behind the task", async || {
        world
            .receiver
            .accepted()
            .iter()
            .any(|event| event["fields"]["Name"] == "later")
    })
    .await;
    assert_eq!(
        world
            .receiver
            .accepted()
            .iter()
            .filter(|event| event["fields"]["Name"] == "slow")
            .count(),
        1
    );
    assert!(
        json!(world.sim.history())
            .to_string()
            .contains(r#"[\"succeeded\",\"t/1\",1,true]"#)
    );
}

#[tokio::test]
async fn a_task_that_times_out_is_polled_on_and_one_that_fails_is_submitted_again() {
    let route = format!(
        "to: {{http: {{url: $RECEIVER, {TASK}, timeout: 300ms}}}}}}, writeback: {{on_failure: {{ERP_Error__c: .status}}}}"
    );
    let (world, _handoff) = running(&route, "").await;
    with_task(&world, json!({}));
    let id = account(&world, "slow");
    cases(&world, "manual_review", 1).await;
    assert_eq!(written(&world, &id, "ERP_Error__c").await, "timeout");

    with_task(&world, json!({"broken": true}));
    assert_eq!(
        world
            .handoff(&["hospital", "retry", "--all", "--yes"])
            .await
            .code,
        Some(1)
    );
    assert_eq!(
        (posts(&world), written(&world, &id, "ERP_Error__c").await),
        (1, json!("failed"))
    );

    with_task(&world, json!({"done": true}));
    world
        .handoff(&["hospital", "retry", "--all", "--yes"])
        .await
        .success();
    cases(&world, "resolved", 1).await;
    assert_eq!(posts(&world), 2);
}

#[tokio::test]
async fn with_ids_an_answer_that_echoes_the_record_is_not_stored_and_its_writeback_still_resumes() {
    const VALUE: &str = "078-05-1120";
    let route = format!(
        "{UPSERT}, remember: {{values: {{id: .id}}}}, writeback: {{on_success: {{ERP_Id__c: .id}}}}"
    );
    let source = "{topic: /data/AccountChangeEvent, payload: ids, start: earliest}";
    let world = World::new(&format!(
        "sources: {{all: {source}}}\nroutes: {{erp: {{from: [all], {route}}}}}"
    ))
    .await;
    world.receiver.respond(|request| {
        let id = (request.json["fields"]["Name"] == "known").then_some("c1");
        Reply::ok().json(json!({"id": id, "echo": request.json}))
    });
    let create = |name| {
        world
            .sim
            .create("Account", json!({"Name": name, "SSN__c": VALUE}))
            .unwrap()
    };
    let known = create("known");
    create("nameless");
    world.sim.faults(|faults| {
        faults
            .write_errors
            .insert(known.clone(), "FIELD_CUSTOM_VALIDATION_EXCEPTION".into())
    });
    let _handoff = world.run();
    let case = cases(&world, "permanent_error", 1).await[0]["id"].to_string();
    assert!(
        cases(&world, "manual_review", 1).await[0]["error"]
            .as_str()
            .unwrap()
            .ends_with("a retry sends it again")
    );
    assert!(!world.nats.nodes[0].has_on_disk(VALUE).await);

    world.sim.faults(|faults| faults.write_errors.clear());
    world.handoff(&["hospital", "retry", &case]).await.success();
    assert_eq!(
        (
            written(&world, &known, "ERP_Id__c").await,
            calls(&world).len()
        ),
        (json!("c1"), 2)
    );
}

#[tokio::test]
async fn an_answer_that_is_nested_too_deeply_to_store_costs_only_its_key() {
    let (world, _handoff) =
        running(&format!("{UPSERT}, remember: {{values: {{id: .id}}}}"), "").await;
    world
        .receiver
        .respond(|_| Reply::ok().body(format!("{}1{}", "{\"a\":".repeat(126), "}".repeat(126))));
    account(&world, "Acme");
    cases(&world, "manual_review", 1).await;
}

#[tokio::test]
async fn a_kill_after_a_task_has_succeeded_submits_no_second() {
    let writeback = "writeback: {on_success: {ERP_Id__c: .taskId}}";
    let world = configured(
        &format!("to: {{http: {{url: $RECEIVER, {TASK}}}}}}}, {writeback}"),
        "",
    )
    .await
    .with_short_timers();
    let mut handoff = start(&world).await;
    with_task(&world, json!({"done": true}));
    world.sim.faults(|faults| faults.rest_outage = true);
    let id = account(&world, "slow");
    eventually("the poll", async || calls(&world).len() > 1).await;
    handoff.kill();
    world.sim.faults(|faults| faults.rest_outage = false);
    let _handoff = world.run();
    assert_eq!(
        (written(&world, &id, "ERP_Id__c").await, posts(&world)),
        (json!("t/1"), 1)
    );
    assert!(
        world.receiver.requests()[1]
            .header("handoff-correlation-id")
            .is_some()
    );
}

#[tokio::test]
async fn with_ids_an_outage_after_a_task_has_succeeded_needs_no_operator() {
    let route = format!(
        "to: {{http: {{url: $RECEIVER, {TASK}}}}}}}, writeback: {{on_success: {{ERP_Id__c: .taskId}}}}"
    );
    let (world, mut handoff) = running(&route, "hospital: {payload: ids}").await;
    with_task(&world, json!({"done": true}));
    world.sim.faults(|faults| faults.rest_outage = true);
    let id = account(&world, "slow");
    handoff.logged("breaker open").await;
    world.sim.faults(|faults| faults.rest_outage = false);
    assert_eq!(
        (written(&world, &id, "ERP_Id__c").await, posts(&world)),
        (json!("t/1"), 1)
    );
}

#[tokio::test]
async fn an_answer_with_a_bad_value_gives_its_id_unless_that_is_the_bad_one() {
    let (world, _handoff) = running(
        &format!("{UPSERT}, remember: {{values: {{id: .id}}}}, writeback: {{on_success: {{ERP_Id__c: .id}}}}"),
        "",
    )
    .await;
    world
        .receiver
        .respond(|request| match request.json["fields"]["Name"] == "good" {
            true => Reply::ok().body(r#"{"id": "c1", "name": "cut \ud83d", "score": NaN}"#),
            false => Reply::ok().body(r#"{"id": NaN}"#),
        });
    account(&world, "bad");
    assert_eq!(
        written(&world, &account(&world, "good"), "ERP_Id__c").await,
        "c1"
    );
    cases(&world, "manual_review", 1).await;
}

#[tokio::test]
async fn an_answer_too_large_to_read_is_not_taken_for_a_finished_task() {
    let (world, _handoff) =
        running(&format!("to: {{http: {{url: $RECEIVER, {TASK}}}}}}}"), "").await;
    let answer = json!({"task": "t1", "echo": "x".repeat(300_000)});
    world
        .receiver
        .respond(move |_| Reply::ok().json(answer.clone()));
    account(&world, "Acme");
    cases(&world, "manual_review", 1).await;
}
