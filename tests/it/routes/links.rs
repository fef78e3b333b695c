//! Which record in the target a Salesforce record is linked to: `forget_on`, corrected seeds,
//! expiry and `handoff memory`.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use handoff_sim::Change;
use serde_json::{Value, json};

use super::{account, calls, cases, configured, drained, existing, start};
use crate::support::{Process, Reply, World, eventually};

#[derive(Default)]
struct Customers {
    ids: BTreeSet<String>,
    created: usize,
    /// Every call gets 404.
    is_down: bool,
}

type Shared = Arc<Mutex<Customers>>;

/// `remember` is more for that section, and `more` for the route.
async fn customers(remember: &str, more: &str) -> (World, Process, Shared) {
    let url = "url: '$RECEIVER/{{ $remembered.id }}'";
    let requests = format!(
        r#"[{{when: '.changeType == "DELETE"', method: DELETE, {url}}}, {{when: $remembered.id, method: PATCH, {url}}}]"#
    );
    let route = format!(
        "entities: [Account], transform: .fields, to: {{http: {{url: $RECEIVER/new, requests: {requests}}}}}, \
         remember: {{values: {{id: .id}}, {remember}}}, {more}"
    );
    let world = configured(&route, "").await.with_short_timers();
    let shared = Shared::default();
    let answering = shared.clone();
    world.receiver.respond(move |request| {
        let mut erp = answering.lock().unwrap();
        let id = &request.path[1..];
        match request.method.as_str() {
            _ if erp.is_down => Reply::status(404),
            "POST" => {
                erp.created += 1;
                let id = format!("c{}", erp.created);
                erp.ids.insert(id.clone());
                Reply::status(201).json(json!({"id": id}))
            }
            "PATCH" if erp.ids.contains(id) => Reply::status(204),
            "DELETE" if erp.ids.remove(id) => Reply::status(204),
            _ => Reply::status(404),
        }
    });
    let handoff = start(&world).await;
    (world, handoff, shared)
}

async fn remembered(world: &World, id: &str) -> Value {
    let shown = world
        .handoff(&["memory", "show", "erp", id, "--json"])
        .await;
    serde_json::from_str::<Value>(&shown.stdout).unwrap_or_default()["values"]["id"].take()
}

async fn linked(world: &World, id: &str, to: &str) {
    eventually(&format!("a link to {to}"), async || {
        remembered(world, id).await == to
    })
    .await;
}

async fn accounts(world: &World, count: usize) -> Vec<String> {
    let ids = Vec::from_iter((0..count).map(|_| account(world, "Acme")));
    world.receiver.wait_for(count).await;
    ids
}

fn touch(world: &World, ids: &[String]) {
    let phone = json!({"Phone": fastrand::u64(..).to_string()});
    world
        .sim
        .transaction(ids.iter().map(|id| Change::update(id, phone.clone())))
        .unwrap();
}

#[tokio::test]
async fn a_record_that_the_target_has_lost_is_created_whole_under_a_new_key() {
    // Without writeback, the seed field goes on naming the record that is lost.
    let (world, _handoff, erp) = customers("seed: {id: ERP_Id__c}, forget_on: [404]", "").await;
    let ids = [existing(
        &world,
        "Account",
        json!({"Name": "Acme", "ERP_Id__c": "lost"}),
    )];
    touch(&world, &ids);
    linked(&world, &ids[0], "c1").await;
    world
        .handoff(&["reconcile", "--ids", &ids[0], "--yes"])
        .await
        .success();
    assert_eq!(world.receiver.wait_for(2).await[0]["Name"], "Acme");
    assert_eq!(
        calls(&world),
        ["PATCH /lost", "PATCH /lost", "POST /new", "PATCH /c1"]
    );
    let requests = world.receiver.requests();
    let keys = BTreeSet::from_iter(
        requests
            .iter()
            .map(|request| request.header("idempotency-key")),
    );
    assert_eq!((keys.len(), erp.lock().unwrap().created), (4, 1));
    cases(&world, "resolved", 0).await;
}

async fn outage_forgets_nothing(records: usize) {
    let (world, _handoff, erp) = customers("forget_on: [404]", "").await;
    let ids = accounts(&world, records).await;
    erp.lock().unwrap().is_down = true;
    touch(&world, &ids);
    let enough = records + (records + 6).max(4 * records).min(24);
    eventually("several tries", async || calls(&world).len() >= enough).await;
    assert!(remembered(&world, &ids[0]).await.is_string());
    erp.lock().unwrap().is_down = false;
    world.receiver.wait_for(2 * records).await;
    assert_eq!(erp.lock().unwrap().created, records);
}

#[tokio::test]
async fn an_outage_of_404s_forgets_nothing_of_one_record() {
    outage_forgets_nothing(1).await;
}

#[tokio::test]
async fn an_outage_of_404s_forgets_nothing_of_many_records() {
    outage_forgets_nothing(20).await;
}

#[tokio::test]
async fn a_target_that_has_lost_everything_is_filled_again() {
    let (world, _handoff, erp) = customers("forget_on: [404]", "").await;
    let ids = accounts(&world, 12).await;
    erp.lock().unwrap().ids.clear();
    touch(&world, &ids);
    world.receiver.wait_for(24).await;
    assert_eq!(erp.lock().unwrap().created, 24);
}

#[tokio::test]
async fn an_undeleted_record_is_created_again_and_a_deleted_one_expires() {
    let (world, _handoff, _) = customers("keep_deleted: 4s", "").await;
    let [restored, deleted] = [account(&world, "Restored"), account(&world, "Deleted")];
    world.sim.delete(&restored).unwrap();
    world.sim.undelete(&restored).unwrap();
    linked(&world, &restored, "c3").await;
    world.sim.delete(&deleted).unwrap();
    world.receiver.wait_for(5).await;
    eventually("the memory to expire", async || {
        remembered(&world, &deleted).await.is_null()
    })
    .await;
    assert_eq!(remembered(&world, &restored).await, "c3");
}

#[tokio::test]
async fn a_corrected_seed_mends_a_stuck_case_and_a_replay_does_not_undo_it() {
    let writeback = "writeback: {on_success: {ERP_Id__c: $remembered.id}}";
    let (world, _handoff, erp) = customers("seed: {id: ERP_Id__c}", writeback).await;
    erp.lock().unwrap().ids.insert("right".to_owned());
    let id = world
        .sim
        .create("Account", json!({"Name": "Acme", "ERP_Id__c": "wrong"}))
        .unwrap();
    let case = cases(&world, "permanent_error", 1).await[0]["id"].to_string();
    world
        .sim
        .update(&id, json!({"ERP_Id__c": "right"}))
        .unwrap();
    world.handoff(&["hospital", "retry", &case]).await.success();
    drained(&world).await;
    let before = calls(&world).len();
    world
        .handoff(&["replay", "--route", "erp", "--all", "--yes"])
        .await
        .success();
    drained(&world).await;
    assert_eq!(calls(&world)[before - 2..], ["PATCH /right"; 4]);
}

#[tokio::test]
async fn an_operator_shows_sets_and_forgets() {
    let (world, _handoff, erp) = customers("seed: {id: ERP_Id__c}", "").await;
    erp.lock()
        .unwrap()
        .ids
        .extend(["old", "other"].map(str::to_owned));
    let ids = [existing(
        &world,
        "Account",
        json!({"Name": "Acme", "ERP_Id__c": "old"}),
    )];
    let id = &ids[0];
    let memory = async |line: &str| {
        world
            .handoff(&Vec::from_iter(
                ["memory"].into_iter().chain(line.split(' ')),
            ))
            .await
    };
    touch(&world, &ids);
    linked(&world, id, "old").await;

    memory(&format!("set erp {} id=other", &id[..15]))
        .await
        .success();
    world
        .handoff(&["reconcile", "--ids", id, "--yes"])
        .await
        .success();
    world.receiver.wait_for(2).await;
    // The lane's own notes are beside the record's values.
    let listed = memory("show erp --json").await.json();
    assert_eq!(
        listed,
        json!([{"route": "erp", "record": id, "values": {"id": "other"}, "parent": null, "expires": null}])
    );

    memory(&format!("forget erp {id}")).await.success();
    memory(&format!("show erp {id}"))
        .await
        .fails(1, "remembers nothing");
    touch(&world, &ids);
    linked(&world, id, "c1").await;
    assert_eq!(calls(&world), ["PATCH /old", "PATCH /other", "POST /new"]);

    memory(&format!("set erp {id} key=1"))
        .await
        .fails(2, "only id");
    memory(&format!("set erp {id} id="))
        .await
        .fails(2, "memory forget");
    memory("forget erp lane.0.calls")
        .await
        .fails(2, "not a record id");
    memory("forget erp >").await.fails(2, "not a record id");
}

#[tokio::test]
async fn a_create_whose_answer_is_lost_is_repeated_under_its_own_key() {
    let (world, _handoff, _) = customers("forget_on: [404]", "").await;
    let ids = accounts(&world, 1).await;
    let mut creates = 0;
    world.receiver.respond(move |request| {
        creates += usize::from(request.method == "POST");
        match (request.method.as_str(), creates) {
            ("POST", 1) => Reply::status(502),
            ("POST", _) => Reply::ok().json(json!({"id": "again"})),
            _ => Reply::status(404),
        }
    });
    touch(&world, &ids);
    linked(&world, &ids[0], "again").await;
    let requests = world.receiver.requests();
    let keys_of = |method: &str| {
        let sent = requests[1..]
            .iter()
            .filter(|request| request.method == method);
        BTreeSet::from_iter(sent.map(|request| request.header("idempotency-key")))
    };
    assert_eq!(keys_of("POST").len(), 1);
    assert!(keys_of("POST").is_disjoint(&keys_of("PATCH")));
}

#[tokio::test]
async fn forget_on_takes_only_statuses_that_can_mean_a_loss() {
    for (settings, said) in [
        ("remember: {forget_on: [500]}", "500 cannot mean"),
        (
            "remember: {forget_on: [404]}, success_on: [404]",
            "404 is in forget_on",
        ),
    ] {
        let world = configured(&format!("to: {{http: {{url: $RECEIVER}}}}, {settings}"), "").await;
        world.handoff(&["check"]).await.fails(2, said);
    }
}
