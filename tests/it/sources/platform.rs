use serde_json::{Value, json};

use super::rig::{column, crash, journaled};
use crate::support::{World, samples};

const TOPIC: &str = "/event/Order_Shipped__e";

#[tokio::test]
async fn an_event_published_twice_is_journaled_once_and_a_null_key_joins_the_default_lane() {
    let world = World::new(&format!(
        "sources: {{feed: {{topic: {TOPIC}, start: earliest, key: Account_Id__c, record_id: Order_Number__c, \
         exclude: [quantity__c]}}}}"
    ))
    .await;
    let publish = |id: &str, account: Value| {
        let fields = json!({"Order_Number__c": format!("order {id}"), "Account_Id__c": account, "Quantity__c": 5});
        world.sim.publish(TOPIC, fields, Some(id)).unwrap();
    };
    for (id, account) in [
        ("a", json!("acme")),
        ("b", Value::Null),
        ("b", Value::Null),
        ("a", json!("acme")),
    ] {
        publish(id, account);
    }
    world
        .sim
        .inject(TOPIC, &world.sim.schema(TOPIC).unwrap(), b"\xff");
    let _edge = world.edge();
    journaled(&world, 3).await;
    publish("a", json!("acme"));
    publish("c", json!("acme"));

    let mut events = journaled(&world, 4).await;
    let broken = events.remove(2);
    assert_eq!(
        (&broken["incomplete"], &broken["sequenceKey"]),
        (&json!("undecodable"), &broken["eventKey"])
    );
    assert_eq!(column(&events, "/correlationId"), json!(["a", "b", "c"]));
    assert_eq!(
        column(&events, "/sequenceKey"),
        json!(["acme", "feed", "acme"])
    );
    assert_eq!(
        column(&events, "/recordId"),
        json!(["order a", "order b", "order c"])
    );
    assert_eq!(
        column(&events, "/fields/Quantity__c"),
        json!([null, null, null])
    );
    assert_eq!(
        events[0]["commitTimestamp"],
        events[0]["fields"]["CreatedDate"]
    );
}

#[tokio::test]
async fn expired_events_are_reported_and_the_rest_still_arrive() {
    let world = World::new(&format!(
        "sources: {{feed: {{topic: {TOPIC}, start: earliest}}}}"
    ))
    .await;
    let publish = |ids: &[&str]| {
        for id in ids {
            world.sim.publish(TOPIC, json!({}), Some(id)).unwrap();
        }
    };
    publish(&["a", "b"]);
    let mut edge = world.edge();
    journaled(&world, 2).await;
    crash(&world, &mut edge).await;
    publish(&["lost", "c"]);
    world.sim.expire_events(1);

    let mut edge = world.edge();
    edge.logged("platform events cannot be reconciled").await;
    assert_eq!(
        column(&journaled(&world, 3).await, "/correlationId"),
        json!(["a", "b", "c"])
    );
}

#[tokio::test]
async fn a_captured_event_is_delivered_as_expected() {
    let Some(sample) = samples().map(|samples| samples.join("platform-event-dates")) else {
        return;
    };
    let topic = "/event/ESF_Sandbox_Date_Event__e";
    let world = World::new(&format!(
        "sources: {{feed: {{topic: {topic}, start: earliest}}}}\nroutes: {{out: {{from: [feed], to: {{http: {{url: $RECEIVER}}}}}}}}"
    ))
    .await;
    let read = |name| std::fs::read(sample.join(name)).unwrap();
    world.sim.inject(
        topic,
        &String::from_utf8(read("schema.avsc")).unwrap(),
        &read("payload.bin"),
    );
    let _handoff = world.run();
    let event = world.receiver.wait_for(1).await.remove(0);
    let found = json!([{"entity": event["entity"], "changeType": event["changeType"], "fields": event["fields"]}]);
    assert_eq!(
        found,
        serde_json::from_slice::<Value>(&read("expected.json")).unwrap()
    );
    assert_eq!(event["sequenceKey"], "feed");
}
