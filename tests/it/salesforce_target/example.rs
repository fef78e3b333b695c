//! `examples/invoices`, as it is shipped.

use handoff_sim::{CLIENT_ID, CLIENT_SECRET};
use serde_json::json;

use super::*;
use crate::sources::rig::Api;
use crate::support::repository;

#[tokio::test]
async fn the_example_keeps_the_orgs_invoices_in_step_with_an_erp() {
    let world = World::new("").await;
    let erp = Api::start().await;
    let file =
        std::fs::read_to_string(repository().join("examples/invoices/handoff.yaml")).unwrap();
    let simulated = format!(
        "salesforce:\n  pubsub_url: {}\n  login_url",
        world.sim.pubsub_url()
    );
    let file = file.replace("salesforce:\n  login_url", &simulated);
    world.write("handoff.yaml", &file.replace("every: 5m", "every: 200ms"));
    let handoff = |command: &str| {
        let mut handoff = world.command("handoff");
        handoff.arg(command).envs([
            ("SF_LOGIN_URL", world.sim.login_url()),
            ("SF_CLIENT_ID", CLIENT_ID.to_owned()),
            ("SF_CLIENT_SECRET", CLIENT_SECRET.to_owned()),
            ("ERP_URL", erp.server.url()),
            ("ERP_TOKEN", "erp-token".to_owned()),
        ]);
        handoff
    };
    let invoice = |id: &str, customer: &str, status: &str| json!({"id": id, "customer": customer, "total": 19.9, "status": status, "due": "2026-04-01"});
    let customer = |key: &str| {
        world
            .sim
            .create("Account", json!({"ERP_Id__c": key}))
            .unwrap()
    };
    let acme = customer("C-42");
    for (id, customer) in [("INV-1", "C-42"), ("INV-2", "C-42"), ("INV-3", "C-7")] {
        erp.put(invoice(id, customer, "open"));
    }
    Process::run(&mut handoff("check")).await.success();
    let _handoff = Process::spawn(&mut handoff("run"));
    shows(&world, "INV-1", "Account__c", acme).await;
    shows(&world, "INV-2", "Due__c", "2026-04-01").await;

    erp.put(invoice("INV-1", "C-42", "paid"));
    erp.put(invoice("INV-2", "C-42", "void"));
    shows(&world, "INV-1", "Status__c", "paid").await;
    eventually("a delete", async || invoices(&world).len() == 1).await;
    shows(&world, "INV-3", "Account__c", customer("C-7")).await;
}

#[tokio::test]
async fn the_examples_own_test_passes_without_secrets_or_servers() {
    let mut command = std::process::Command::new(World::program("handoff"));
    command
        .current_dir(repository().join("examples/invoices"))
        .args(["transform", "invoices", "--event", "tests/invoice.json"])
        .args(["--expect", "tests/invoice.expected.json"]);
    assert_eq!(
        Process::run(&mut command).await.json()["upsert"],
        "ERP_Id__c"
    );
}
