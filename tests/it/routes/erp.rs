//! `examples/erp-sync`, as it is shipped.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use handoff_sim::{CLIENT_ID, CLIENT_SECRET, Call};
use serde_json::{Value, json};

use super::{account, calls, cases, drained, existing, written};
use crate::support::{Process, Received, Receiver, Reply, World, eventually, repository};

#[derive(Default)]
struct Erp {
    /// By path, such as `/customers/c1`.
    records: BTreeMap<String, Value>,
    polls: usize,
    created: usize,
}

impl Erp {
    fn answer(&mut self, request: &Received) -> Reply {
        let path = request.path.as_str();
        let body = request.json.clone();
        if path == "/token" {
            return Reply::ok().json(
                json!({"access_token": "erp-token", "token_type": "Bearer", "expires_in": 3600}),
            );
        }
        if request.header("authorization") != Some("Bearer erp-token") {
            return Reply::status(401);
        }
        if body["name"] == "Bad" {
            return Reply::status(422).body("the name Bad is taken");
        }
        match (request.method.as_str(), path.strip_prefix("/tasks/")) {
            ("GET", Some(id)) => {
                self.polls += 1;
                Reply::ok().json(if self.polls < 2 {
                    json!({"state": "running"})
                } else {
                    json!({"state": "done", "orderId": id})
                })
            }
            ("POST", _) => {
                self.created += 1;
                let id = format!("{}{}", &path[1..2], self.created);
                self.records.insert(format!("{path}/{id}"), body);
                Reply::status(201).json(if path == "/orders" {
                    json!({"taskId": id})
                } else {
                    json!({"id": id})
                })
            }
            ("PATCH", _) if self.records.contains_key(path) => {
                self.records.insert(path.to_owned(), body);
                Reply::status(204)
            }
            ("DELETE", _) if self.records.remove(path).is_some() => Reply::status(204),
            _ => Reply::status(404),
        }
    }
}

/// The example, running, with its ERP and its chat channel.
async fn example() -> (World, Process, Arc<Mutex<Erp>>, Receiver) {
    let world = World::new("").await;
    let chat = Receiver::start().await;
    world.write(
        "handoff.yaml",
        &std::fs::read_to_string(repository().join("examples/erp-sync/handoff.yaml")).unwrap(),
    );
    let erp = Arc::new(Mutex::new(Erp::default()));
    let answering = erp.clone();
    world
        .receiver
        .respond(move |request| answering.lock().unwrap().answer(request));
    let handoff = Process::spawn(world.command("handoff").arg("run").envs([
        ("SF_LOGIN_URL", world.sim.login_url()),
        ("SF_PUBSUB_URL", world.sim.pubsub_url()),
        ("SF_CLIENT_ID", CLIENT_ID.to_owned()),
        ("SF_CLIENT_SECRET", CLIENT_SECRET.to_owned()),
        ("CHAT_WEBHOOK_URL", chat.url()),
        ("ERP_URL", world.receiver.url()),
        ("ERP_CLIENT_ID", "handoff".to_owned()),
        ("ERP_CLIENT_SECRET", "erp-secret".to_owned()),
    ]));
    world.subscribed(1).await;
    (world, handoff, erp, chat)
}

#[tokio::test]
async fn the_example_keeps_an_erp_in_step() {
    let (world, _handoff, erp, chat) = example().await;
    let record = |path: &str| erp.lock().unwrap().records.get(path).cloned();

    let product = world
        .sim
        .create("Product2", json!({"Name": "Anvil", "ProductCode": "ANV-1"}))
        .unwrap();
    let acme = account(&world, "Acme");
    let deal = world
        .sim
        .create(
            "Opportunity",
            json!({"AccountId": acme, "Name": "Deal", "Amount": 12.5}),
        )
        .unwrap();
    let line = json!({"OpportunityId": deal, "Product2Id": product, "Quantity": 2});
    let line = world.sim.create("OpportunityLineItem", line).unwrap();
    assert_eq!(written(&world, &acme, "ERP_Id__c").await, "c1");
    assert_eq!(written(&world, &deal, "ERP_Id__c").await, "o2");
    assert_eq!(written(&world, &line, "ERP_Id__c").await, "l3");
    assert_eq!(
        record("/orders/o2").unwrap(),
        json!({"customer": "c1", "name": "Deal", "amount": 12.5})
    );
    assert_eq!(
        record("/lines/l3").unwrap(),
        json!({"order": "o2", "sku": "ANV-1", "quantity": 2.0})
    );

    world.sim.update(&acme, json!({"Name": "Bad"})).unwrap();
    assert_eq!(
        written(&world, &acme, "ERP_Error__c").await,
        "HTTP 422 Unprocessable Entity: the name Bad is taken"
    );
    let said = |text: &str| {
        chat.accepted()
            .iter()
            .any(|message| message["text"].as_str().unwrap().contains(text))
    };
    eventually("the chat to hear of the case", async || {
        said("Route customers: 1 case opened: HTTP 422")
    })
    .await;
    assert!(!said("Bad"), "a notification holds a field value");

    world
        .sim
        .update(&acme, json!({"Name": "Acme Ltd"}))
        .unwrap();
    world.sim.delete(&line).unwrap();
    eventually("the error to be cleared", async || {
        world
            .sim
            .record(&acme)
            .unwrap()
            .get("ERP_Error__c")
            .is_none_or(Value::is_null)
    })
    .await;
    eventually("the line to be deleted", async || {
        record("/lines/l3").is_none()
    })
    .await;
    assert_eq!(record("/customers/c1").unwrap()["name"], "Acme Ltd");
    assert_eq!(erp.lock().unwrap().records.len(), 2);
    // Three ids, one error and its clearing.
    assert_eq!(world.sim.calls(Call::Update), 5);

    for (id, route) in [(&acme, "customers"), (&line, "lines")] {
        let history = world
            .handoff(&["events", "show", id, "--json"])
            .await
            .json();
        let statuses = history["events"][0]["routes"].as_array().unwrap();
        let created = statuses.iter().find(|it| it["route"] == route).unwrap();
        // A line that had to wait for its order was a case meanwhile.
        let status = created["status"].as_str().unwrap();
        assert!(["SUCCEEDED", "RESOLVED"].contains(&status), "{created}");
    }
}

#[tokio::test]
async fn the_examples_own_test_passes_without_secrets_or_servers() {
    let mut command = std::process::Command::new(World::program("handoff"));
    command
        .current_dir(repository().join("examples/erp-sync"))
        .args(["transform", "customers"]);
    let request = Process::run(command.args([
        "--event",
        "tests/account.json",
        "--expect",
        "tests/account.expected.json",
    ]))
    .await
    .json();
    assert_eq!(request["method"], "POST");
}

/// Puts a record in the ERP, and in the org with its id, as if from before Handoff.
fn adopted(world: &World, erp: &Mutex<Erp>, object: &str, path: &str) -> String {
    erp.lock()
        .unwrap()
        .records
        .insert(path.to_owned(), json!({"name": "untouched"}));
    existing(world, object, json!({"ERP_Id__c": path.rsplit('/').next()}))
}

async fn linked(world: &World, id: &str, to: &str) {
    eventually(&format!("a link to {to}"), async || {
        world.sim.record(id).unwrap().get("ERP_Id__c") == Some(&json!(to))
    })
    .await;
}

#[tokio::test]
async fn a_line_that_never_passed_through_is_deleted_but_not_by_deleting_its_clone() {
    let (world, _handoff, erp, _chat) = example().await;
    let line = adopted(&world, &erp, "OpportunityLineItem", "/lines/old");
    let clone = existing(&world, "OpportunityLineItem", json!({"ERP_Id__c": "old"}));
    world.sim.delete(&clone).unwrap();
    drained(&world).await;
    assert!(calls(&world).is_empty());
    world.sim.delete(&line).unwrap();
    eventually("the line to be deleted", async || {
        erp.lock().unwrap().records.is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_clone_is_a_case_until_its_id_is_cleared() {
    let (world, _handoff, erp, _chat) = example().await;
    let original = adopted(&world, &erp, "Account", "/customers/old");
    let clone = world
        .sim
        .create("Account", json!({"Name": "Clone", "ERP_Id__c": "old"}))
        .unwrap();
    let error = written(&world, &clone, "ERP_Error__c").await.to_string();
    assert!(
        error.contains("the same ERP_Id__c") && error.contains(&original),
        "{error}"
    );
    cases(&world, "permanent_error", 1).await;
    let order = world
        .sim
        .create("Opportunity", json!({"AccountId": clone, "Name": "Deal"}))
        .unwrap();
    cases(&world, "retryable_error", 1).await;

    world
        .sim
        .update(&clone, json!({"ERP_Id__c": null}))
        .unwrap();
    linked(&world, &order, "o2").await;
    let records = erp.lock().unwrap().records.clone();
    assert_eq!(records["/customers/old"]["name"], "untouched");
    assert_eq!(records["/customers/c1"]["name"], "Clone");
    assert_eq!(records["/orders/o2"]["customer"], "c1");
}

#[tokio::test]
async fn a_customer_is_created_again_when_the_erp_loses_it_and_follows_a_corrected_id() {
    let (world, _handoff, erp, _chat) = example().await;
    let acme = account(&world, "Acme");
    linked(&world, &acme, "c1").await;
    erp.lock().unwrap().records.clear();
    world.sim.update(&acme, json!({"Phone": "1"})).unwrap();
    linked(&world, &acme, "c2").await;

    erp.lock()
        .unwrap()
        .records
        .insert("/customers/c1".to_owned(), json!({}));
    world.sim.update(&acme, json!({"ERP_Id__c": "c1"})).unwrap();
    eventually("the restored customer to be updated", async || {
        erp.lock().unwrap().records["/customers/c1"]["name"] == "Acme"
    })
    .await;
    drained(&world).await;
    assert_eq!(world.sim.record(&acme).unwrap()["ERP_Id__c"], "c1");
}

#[tokio::test]
async fn parents_that_were_never_sent_are_sent_and_an_undeleted_line_returns() {
    let (world, _handoff, erp, _chat) = example().await;
    let acme = existing(&world, "Account", json!({"Name": "Acme"}));
    let deal = existing(
        &world,
        "Opportunity",
        json!({"AccountId": acme, "Name": "Deal"}),
    );
    let line = world
        .sim
        .create(
            "OpportunityLineItem",
            json!({"OpportunityId": deal, "Quantity": 1}),
        )
        .unwrap();
    linked(&world, &line, "l3").await;
    assert_eq!(erp.lock().unwrap().records["/orders/o2"]["customer"], "c1");

    world.sim.delete(&line).unwrap();
    eventually("the line to be deleted", async || {
        erp.lock().unwrap().records.len() == 2
    })
    .await;
    world.sim.undelete(&line).unwrap();
    linked(&world, &line, "l4").await;
    assert_eq!(erp.lock().unwrap().records["/lines/l4"]["order"], "o2");
}

#[tokio::test]
async fn a_restored_record_does_not_write_over_the_one_that_took_its_id() {
    let (world, _handoff, erp, _chat) = example().await;
    let merged = account(&world, "Merged");
    linked(&world, &merged, "c1").await;
    world.sim.delete(&merged).unwrap();
    drained(&world).await;
    world
        .sim
        .create("Account", json!({"Name": "Survivor", "ERP_Id__c": "c1"}))
        .unwrap();
    let name = || erp.lock().unwrap().records["/customers/c1"]["name"].clone();
    eventually("the survivor to take over", async || name() == "Survivor").await;

    world.sim.undelete(&merged).unwrap();
    cases(&world, "permanent_error", 1).await;
    world
        .sim
        .update(&merged, json!({"ERP_Id__c": null}))
        .unwrap();
    linked(&world, &merged, "c2").await;
    assert_eq!(name(), "Survivor");
}
