//! The Anypoint MQ source and the Salesforce target. Their services bill or ration calls, so those
//! are counted too.

use handoff_sim::mq::{Message, QueueSettings};
use serde_json::{Value, json};

use crate::bare::Bare;
use crate::support::{World, eventually};
use crate::{beside, rig};

/// A queue of wide Accounts, and a route that upserts them.
async fn queue_of(events: usize) -> World {
    let world = World::new(
        "sources: {erp: {anypoint_mq: {$MQ, queue: erp}, key: ERP_Id__c}}\n\
         routes: {r0: {from: [erp], window: 16, transform: .fields,\n  \
         to: {salesforce: {object: Account, upsert: ERP_Id__c}}}}",
    )
    .await;
    let mq = world.sim.mq();
    mq.create_queue("erp", QueueSettings::default());
    for number in 0..events {
        let mut account = rig::fields(number);
        account["ERP_Id__c"] = format!("C-{number}").into();
        mq.publish("erp", Message::new(account)).unwrap();
    }
    world
}

/// The bare client writes batches of 100, where the service gives 10 messages at a time.
pub async fn anypoint_capture(events: usize) -> Value {
    let world = queue_of(events).await;
    let (handoff, peak) = rig::capture(&world, events).await;
    let calls = world.sim.mq().calls();
    let mut result = beside(handoff, Bare::beside(&world).await.capture(events).await);
    result["calls"] = (calls.receives + calls.acks).into();
    result["edge_mib"] = peak.into();
    result
}

/// The edge's peak with full batches of the largest messages that the service takes, and of the
/// largest that Handoff reads.
pub async fn anypoint_memory() -> Value {
    let mut peaks = json!({});
    for (name, bytes) in [("10_mb", 9_999_000), ("4_mib", (4 << 20) - 100)] {
        let world = queue_of(0).await;
        let mq = world.sim.mq();
        for _ in 0..30 {
            let message = Message::new(json!({"Description": "x".repeat(bytes)}));
            mq.publish("erp", message).unwrap();
        }
        let edge = world.edge();
        eventually("an empty queue", async || {
            mq.counts("erp").unwrap().held == 0
        })
        .await;
        peaks[name] = rig::peak_mib(edge.id()).into();
    }
    peaks
}

pub async fn salesforce_upserts(events: usize) -> Value {
    let world = queue_of(events).await;
    rig::capture(&world, events).await;
    let worker = world.worker();
    let rate = rig::rate(events, async || world.sim.changes()).await;
    json!({
        "records": events,
        "handoff": rate.round(),
        "api_calls": world.sim.api_calls(),
        "worker_mib": rig::peak_mib(worker.id()),
    })
}
