//! The `salesforce` target, fed from a queue.

mod events;
mod example;
mod faults;
mod records;
mod two_way;

use std::collections::BTreeMap;

use handoff_sim::{Fields, mq};
use serde_json::Value;

use crate::support::{Inspector, Process, World, eventually, eventually_some};

const UPSERT: &str = "to: {salesforce: {object: Invoice__c, upsert: ERP_Id__c}}";
/// Each message is a record, and is ordered with the others of its invoice.
const ERP: &str = "erp: {anypoint_mq: {$MQ, queue: erp}, record_id: ERP_Id__c, key: record}";

/// The route `in`, from the queue. `route` is the inside of a YAML flow mapping.
fn yaml(route: &str) -> String {
    format!("sources: {{{ERP}}}\nroutes: {{in: {{from: [erp], {route}}}}}")
}

async fn with_queue(yaml: &str) -> World {
    let world = World::new(yaml).await;
    let fifo = mq::QueueSettings {
        fifo: true,
        ..Default::default()
    };
    world.sim.mq().create_queue("erp", fifo);
    world
}

async fn running(route: &str) -> (World, Process) {
    let world = with_queue(&yaml(route)).await;
    let handoff = world.run();
    (world, handoff)
}

fn send(world: &World, messages: impl IntoIterator<Item = Value>) {
    for message in messages {
        let message = mq::Message::new(message);
        world.sim.mq().publish("erp", message).unwrap();
    }
}

async fn journaled(world: &World) {
    let held = || world.sim.mq().counts("erp").unwrap().held;
    eventually("the queue to empty", async || held() == 0).await;
}

/// Journals the messages before any worker runs, so that they are in flight together.
async fn backlog(world: &World, messages: impl IntoIterator<Item = Value>) {
    send(world, messages);
    let mut edge = world.edge();
    journaled(world).await;
    edge.terminate().await;
}

/// Sends the messages, and waits until the routes have finished with them.
async fn deliver(world: &World, messages: impl IntoIterator<Item = Value>) {
    send(world, messages);
    journaled(world).await;
    Inspector::new(world).await.drained().await;
}

/// The org's invoices, by external id.
fn invoices(world: &World) -> BTreeMap<String, Fields> {
    let records = world.sim.records("Invoice__c").unwrap().into_values();
    let keyed = records.map(|it| (it["ERP_Id__c"].as_str().unwrap().to_owned(), it));
    keyed.collect()
}

/// Waits until a field of an invoice has this value.
async fn shows(world: &World, key: &str, field: &str, value: impl Into<Value>) {
    let value = value.into();
    eventually(&format!("{field} of {key} to be {value}"), async || {
        invoices(world).get(key).and_then(|it| it.get(field)) == Some(&value)
    })
    .await;
}

/// Waits for exactly this many open cases, and gives them by their keys.
async fn cases(world: &World, count: usize) -> BTreeMap<String, Value> {
    let what = format!("{count} cases");
    let listed = eventually_some(&what, async || {
        let listed = world.handoff(&["hospital", "list", "--json"]).await.stdout;
        let listed = serde_json::from_str::<Vec<Value>>(&listed).ok();
        listed.filter(|cases| cases.len() == count)
    });
    let key = |case: &Value| case["sequenceKey"].as_str().unwrap().to_owned();
    listed.await.into_iter().map(|it| (key(&it), it)).collect()
}

#[track_caller]
fn assert_case(case: &Value, state: &str, error: &str) {
    let says_it = case["error"].as_str().unwrap().contains(error);
    assert!(case["state"] == state && says_it, "{case:#}");
}
