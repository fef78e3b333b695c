//! `examples/erp-sync`, as it is shipped.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use handoff_sim::{CLIENT_ID, CLIENT_SECRET, Call};
use serde_json::{Value, json};

use super::{account, written};
use crate::support::{Process, Received, Receiver, Reply, World, eventually, repository};

#[derive(Default)]
struct Erp {
    /// By path, such as `/customers/c1`.
    records: BTreeMap<String, Value>,
    polls: usize,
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
                let id = format!("{}{}", &path[1..2], self.records.len() + 1);
                self.records.insert(format!("{path}/{id}"), body);
                Reply::status(201).json(if path == "/orders" {
                    json!({"taskId": id})
                } else {
                    json!({"id": id})
                })
            }
            ("PATCH", _) if self.records.insert(path.to_owned(), body).is_some() => {
                Reply::status(204)
            }
            ("DELETE", _) if self.records.remove(path).is_some() => Reply::status(204),
            _ => Reply::status(404),
        }
    }
}

#[tokio::test]
async fn the_example_keeps_an_erp_in_step() {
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
    let _handoff = Process::spawn(world.command("handoff").arg("run").envs([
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
