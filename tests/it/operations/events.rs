use std::fs;

use handoff_ops::events::{self, KeptIn, Query};
use handoff_sim::Change;
use serde_json::{Value, json};

use super::{ERP, account, drained, refuse_bad, rename, started, sweep, yaml};
use crate::support::{Inspector, Reply, World, eventually, eventually_some};

/// Waits until a record's or a key's events have these statuses on a route, and gives the events.
async fn shown(world: &World, id: &str, route: &str, expected: &[&str]) -> Vec<Value> {
    eventually_some(&format!("{expected:?} on route {route}"), async || {
        let output = world.handoff(&["events", "show", id, "--json"]).await;
        let events = serde_json::from_str::<Value>(&output.stdout).unwrap()["events"]
            .as_array()
            .unwrap()
            .clone();
        let fates = events
            .iter()
            .flat_map(|event| event["routes"].as_array().unwrap());
        let statuses: Vec<_> = fates
            .filter(|delivery| delivery["route"] == route)
            .map(|delivery| delivery["status"].clone())
            .collect();
        (statuses == expected).then_some(events)
    })
    .await
}

async fn act(world: &World, verb: &str) {
    world
        .handoff(&["hospital", verb, "--all", "--yes", "--reason", "test"])
        .await
        .success();
}

#[tokio::test]
async fn an_event_is_followed_from_the_backlog_through_the_hospital() {
    let mut world = World::new(&yaml(ERP)).await;
    world.receiver.respond(refuse_bad);
    let _edge = world.edge();
    world.subscribed(1).await;
    let id = account(&world, "first");
    for name in ["bad", "third"].iter() {
        rename(&world, &id, name);
    }
    account(&world, "another");
    shown(&world, &id[..15], "erp", &["READY"; 3]).await;
    world.receiver.down().await;
    let _worker = world.worker();
    shown(&world, &id, "erp", &["PROCESSING", "READY", "READY"]).await;
    world.receiver.up().await;
    shown(
        &world,
        &id,
        "erp",
        &["SUCCEEDED", "PERMANENT_ERROR", "PARKED"],
    )
    .await;
    act(&world, "discard").await;
    let events = shown(&world, &id, "erp", &["SUCCEEDED", "DISCARDED", "SUCCEEDED"]).await;
    shown(
        &world,
        events[2]["eventKey"].as_str().unwrap(),
        "erp",
        &["SUCCEEDED"],
    )
    .await;

    let sequence = events[1]["sequence"].to_string();
    let request = world
        .handoff(&["transform", "erp", "--seq", &sequence])
        .await
        .json();
    assert_eq!(request["body"]["fields"]["Name"], "bad");
    let newest = world
        .handoff(&["events", "show", &id, "--limit", "2"])
        .await;
    assert!(
        newest.stdout.starts_with(&format!("seq {sequence} ")) && newest.stderr.contains("--limit"),
        "{newest:?}"
    );
    assert!(!newest.stdout.contains("third"));
    assert_eq!(
        world
            .handoff(&["events", "show", "001000000000000"])
            .await
            .code,
        Some(1)
    );

    rename(&world, &id, "bad");
    shown(
        &world,
        &id,
        "erp",
        &["SUCCEEDED", "DISCARDED", "SUCCEEDED", "PERMANENT_ERROR"],
    )
    .await;
    act(&world, "skip").await;
    world.configure(&format!("{}\nhospital: {{keep_closed: 1s}}", yaml(ERP)));
    shown(
        &world,
        &id,
        "erp",
        &["DONE", "DISCARDED", "DONE", "SKIPPED"],
    )
    .await;
}

#[tokio::test]
async fn collapsed_events_have_not_succeeded_and_their_replacement_leads_to_the_case() {
    let world = World::new(&yaml(ERP)).await;
    world.receiver.respond(refuse_bad);
    let _handoff = started(&world).await;
    let id = account(&world, "bad");
    rename(&world, &id, "mended");
    let events = shown(&world, &id, "erp", &["PERMANENT_ERROR", "PARKED"]).await;
    act(&world, "collapse").await;
    let replacement = world.receiver.wait_for(1).await[0]["eventKey"].clone();
    shown(&world, &id, "erp", &["RESOLVED", "COLLAPSED"]).await;
    rename(&world, &id, "afterwards");
    shown(&world, &id, "erp", &["RESOLVED", "COLLAPSED", "SUCCEEDED"]).await;
    let original = shown(&world, replacement.as_str().unwrap(), "erp", &["RESOLVED"]).await;
    assert_ne!(original[0]["eventKey"], replacement);
    assert_eq!(
        (&original[0]["eventKey"], &original[0]["keptIn"]),
        (&events[0]["eventKey"], &json!("journal"))
    );
}

#[tokio::test]
async fn what_a_route_was_never_sent_has_not_succeeded() {
    let route = |name: &str, more: &str| {
        format!("{name}: {{from: [accounts], to: {{http: {{url: $RECEIVER}}}}, {more}}}")
    };
    let mut routes = vec![
        route("erp", "writeback: {on_success: {ERP_Id__c: .id}}"),
        route("creates", "when: '.changeType == \"CREATE\"'"),
        route("contacts", "entities: [Contact]"),
        route(
            "memory",
            "when: $remembered.id, remember: {values: {id: .id}}",
        ),
    ];
    let file = |routes: &[String]| {
        yaml(&routes.join(", ")).replace(
            "AccountChangeEvent",
            "ChangeEvents, objects: [Account, Contact]",
        )
    };
    let world = World::new(&file(&routes)).await;
    world
        .receiver
        .respond(|_| Reply::ok().json(json!({"id": "c1"})));
    let mut handoff = started(&world).await;
    let id = account(&world, "Acme");
    shown(&world, &id, "erp", &["SUCCEEDED", "FILTERED"]).await;
    world
        .sim
        .commit(Change::update(&id, json!({"Name": "b"})).gap())
        .unwrap();
    shown(
        &world,
        &id,
        "creates",
        &["SUCCEEDED", "FILTERED", "FILTERED"],
    )
    .await;
    shown(&world, &id, "contacts", &["FILTERED"; 3]).await;
    shown(&world, &id, "memory", &["DONE"; 3]).await;

    handoff.terminate().await;
    routes.push(route("late", "start: backfill"));
    world.configure(&file(&routes));
    let _handoff = world.run();
    shown(
        &world,
        &id,
        "late",
        &["BEFORE_ROUTE", "BEFORE_ROUTE", "BEFORE_ROUTE", "SUCCEEDED"],
    )
    .await;
    shown(
        &world,
        &id,
        "erp",
        &["SUCCEEDED", "FILTERED", "SUCCEEDED", "FILTERED"],
    )
    .await;
}

#[tokio::test]
async fn a_child_is_found_in_its_parents_shard_and_then_in_the_archive() {
    let file = |key: &str| {
        let source = format!("accounts: {{topic: /data/ChangeEvents, key: {key}}}");
        format!(
            "journal: {{shards: 32, archive: archive}}\nsources: {{{source}}}\nroutes: {{{ERP}}}"
        )
    };
    let world = World::new(&file("{Contact: AccountId}")).await;
    world.receiver.respond(|request| {
        Reply::status(if request.json["changeType"] == "UPDATE" {
            422
        } else {
            200
        })
    });
    let _handoff = started(&world).await;
    let parent = account(&world, "Acme");
    let shard = |id: &str| handoff_core::keys::shard(id, 32);
    let mut children = (0..9).map(|_| {
        world
            .sim
            .create("Contact", json!({"LastName": "a", "AccountId": parent}))
            .unwrap()
    });
    let child = children
        .find(|child| shard(child) != shard(&parent))
        .unwrap();
    world.sim.update(&child, json!({"LastName": "b"})).unwrap();
    shown(&world, &child, "erp", &["SUCCEEDED", "PERMANENT_ERROR"]).await;

    // By another rule it is looked for in another shard, which shows that the rest are not read.
    world.configure(&file("record"));
    assert_eq!(
        world.handoff(&["events", "show", &child]).await.code,
        Some(1)
    );
    assert!(
        world
            .handoff(&["events", "show", &child, "--all-shards"])
            .await
            .success()
            .contains("SUCCEEDED")
    );
    world.configure(&file("{Contact: AccountId}"));

    drained(&world).await;
    sweep(&world).await;
    let events = shown(&world, &child, "erp", &["SUCCEEDED", "PERMANENT_ERROR"]).await;
    assert_eq!(
        [&events[0]["keptIn"], &events[1]["keptIn"]],
        ["archive", "hospital"]
    );
    act(&world, "discard").await;
    shown(&world, &child, "erp", &["SUCCEEDED", "DISCARDED"]).await;
    fs::remove_dir_all(world.dir.path().join("archive")).unwrap();
    let said = async || world.handoff(&["events", "show", &child]).await;
    eventually("the parked event to go", async || {
        said().await.stdout.contains("only in a case")
    })
    .await;
    assert!(said().await.stderr.contains("archive cannot be read"));
}

#[tokio::test]
async fn a_change_of_filter_or_key_does_not_rewrite_history() {
    let file = |key: &str, when: &str| {
        format!(
            "sources: {{accounts: {{topic: /data/AccountChangeEvent, key: {key}}}}}
routes: {{erp: {{from: [accounts], when: '{when}', to: {{http: {{url: $RECEIVER}}}}}}}}"
        )
    };
    let world = World::new(&file("record", "false")).await;
    let mut handoff = started(&world).await;
    let shard = |key: &str| handoff_core::keys::shard(key, 32);
    let mut ids = (0..9).map(|_| account(&world, "Acme"));
    let id = ids.find(|id| shard(id) != shard("accounts")).unwrap();
    shown(&world, &id, "erp", &["FILTERED"]).await;
    drained(&world).await;
    handoff.terminate().await;

    world.configure(&file("global", "true"));
    let _handoff = world.run();
    rename(&world, &id, "Acme 2");
    shown(&world, &id, "erp", &["DONE", "SUCCEEDED"]).await;
}

#[tokio::test]
async fn a_correlation_id_finds_its_events_in_every_shard() {
    let world = World::new(&yaml(ERP)).await;
    world.receiver.respond(refuse_bad);
    let _handoff = started(&world).await;
    let names = ["a", "b", "bad", "c", "d", "e"];
    let ids = names.map(|name| account(&world, name));
    let created = shown(&world, &ids[2], "erp", &["PERMANENT_ERROR"]).await;
    let transaction = created[0]["correlationId"].as_str().unwrap();
    assert_eq!(
        shown(&world, transaction, "erp", &["PERMANENT_ERROR"]).await,
        created
    );

    let run = world
        .handoff(&["reconcile", "--all", "--yes", "--json"])
        .await
        .json();
    let run = run[0]["run"].as_str().unwrap();
    let mut expected = ["SUCCEEDED"; 6];
    expected[2] = "PARKED";
    let rows = shown(&world, run, "erp", &expected).await;
    assert_eq!(
        rows[2]["routes"][0]["case"],
        created[0]["routes"][0]["case"]
    );

    let Inspector {
        config, journal, ..
    } = Inspector::new(&world).await;
    let query = Query {
        text: run.to_owned(),
        all_shards: false,
        limit: 2,
    };
    let mut steps = Vec::new();
    let history = events::show(&config, &journal, &query, |step| steps.push(step)).await;
    assert!(history.unwrap().has_more);
    steps.retain(|step| step.searching == KeptIn::Journal);
    assert!(
        steps.len() > 6 && steps.is_sorted_by_key(|step| step.fraction),
        "{steps:?}"
    );
}

#[tokio::test]
async fn a_route_that_reads_its_records_is_judged_by_what_it_found() {
    let route = |name: &str, when: &str| {
        format!(
            "{name}: {{from: [accounts], record: current, when: '{when}', to: {{http: {{url: $RECEIVER/{name}}}}}}}"
        )
    };
    let routes = [
        route("live", r#".changeType != "DELETE""#),
        route("gone", r#".changeType == "DELETE""#),
        route(
            "named",
            r#".fields.Name == "Acme" and .changeType == "CREATE""#,
        ),
    ];
    let world = World::new(&yaml(&routes.join(", "))).await;
    let _edge = world.edge();
    world.subscribed(1).await;
    let mut worker = world.worker();
    let id = account(&world, "Acme");
    rename(&world, &id, "Acme 2");
    shown(&world, &id, "named", &["DONE", "FILTERED"]).await;
    drained(&world).await;
    worker.terminate().await;

    // The next worker finds the record deleted when it comes to this update.
    rename(&world, &id, "Acme 3");
    world.sim.delete(&id).unwrap();
    let _worker = world.worker();
    shown(
        &world,
        &id,
        "live",
        &["SUCCEEDED", "SUCCEEDED", "FILTERED", "FILTERED"],
    )
    .await;
    shown(
        &world,
        &id,
        "gone",
        &["FILTERED", "FILTERED", "SUCCEEDED", "SUCCEEDED"],
    )
    .await;
    let requests = world.receiver.requests();
    let sent = |path| requests.iter().filter(|it| it.path == path).count();
    assert_eq!([sent("/live"), sent("/gone")], [2, 2]);
}
