//! Publishing platform events.

use serde_json::json;

use super::*;

const TOPIC: &str = "/event/Order_Shipped__e";
const PUBLISH: &str = "transform: '.fields | del(.ERP_Id__c)', window: 16, \
                       retry: {first: 1s, max: 1s}, to: {salesforce: {publish: Order_Shipped__e}}";
/// `CreatedDate`, which comes first, takes this many bytes of a payload.
const TIME_BYTES: usize = 6;

#[tokio::test]
async fn a_payload_is_what_the_org_itself_would_have_published() {
    let (world, _handoff) = running(PUBLISH).await;
    let fields = json!({
        "Order_Number__c": 7, "Account_Id__c": "Ærø", "Quantity__c": 2, "Express__c": true,
        "Due__c": "1969-03-01", "Shipped_At__c": "2026-03-01T09:30:00.250+01:00",
    });
    for fields in [fields, json!({"Quantity__c": null})] {
        world.sim.publish(TOPIC, fields.clone(), None).unwrap();
        deliver(&world, [fields]).await;
    }
    let published = world.sim.published(TOPIC);
    assert_eq!(published.len(), 4);
    for pair in published.chunks(2) {
        assert_eq!(pair[0].1[TIME_BYTES..], pair[1].1[TIME_BYTES..]);
    }
    assert_eq!(world.sim.api_calls(), 0);
}

#[tokio::test]
async fn each_event_has_its_own_result_and_large_ones_are_split_over_requests() {
    let world = with_queue(&yaml(PUBLISH)).await;
    world
        .sim
        .faults(|faults| faults.fail_events_with = Some("unlucky".into()));
    let large = |n| json!({"ERP_Id__c": n, "Order_Number__c": "x".repeat(700_000)});
    let bad = [
        json!({"ERP_Id__c": "typo", "Order__c": "1"}),
        json!({"ERP_Id__c": "type", "Due__c": "soon"}),
        json!({"ERP_Id__c": "size", "Order_Number__c": "x".repeat(1_000_001)}),
        json!({"ERP_Id__c": "luck", "Order_Number__c": "unlucky"}),
    ];
    backlog(&world, (0..8).map(large).chain(bad)).await;
    let _worker = world.worker();
    Inspector::new(&world).await.drained().await;
    let failed = cases(&world, 4).await;
    assert_case(&failed["typo"], "PERMANENT_ERROR", "no field Order__c");
    assert_case(&failed["type"], "PERMANENT_ERROR", "Due__c must be a date");
    assert_case(&failed["size"], "PERMANENT_ERROR", "over 1 MB");
    assert_case(
        &failed["luck"],
        "RETRYABLE_ERROR",
        "did not store this event",
    );
    world.sim.faults(|faults| faults.fail_events_with = None);
    cases(&world, 3).await;
    assert_eq!(world.sim.published(TOPIC).len(), 9);
}

#[tokio::test]
async fn a_repeat_has_the_same_id_whether_or_not_the_bus_drops_it() {
    for (drop_repeated_events, kept) in [(false, 2), (true, 1)] {
        let (world, _handoff) = running(PUBLISH).await;
        world
            .sim
            .faults(|faults| faults.drop_repeated_events = drop_repeated_events);
        deliver(&world, [json!({"Order_Number__c": "1"})]).await;
        let replay = ["replay", "--route", "in", "--since", "1h", "--yes"];
        world.handoff(&replay).await.success();
        let calls = || world.sim.calls(handoff_sim::Call::Publish);
        eventually("the repeat", async || calls() == 2).await;
        let published = world.sim.published(TOPIC);
        assert_eq!(
            (published.len(), &published[0].0),
            (kept, &published[kept - 1].0)
        );
        Inspector::new(&world).await.drained().await;
        cases(&world, 0).await;
    }
}

#[tokio::test]
async fn a_route_that_would_read_its_own_events_is_refused() {
    let yaml = format!(
        "sources: {{shipped: {{topic: {TOPIC}}}}}\nroutes: {{again: {{from: [shipped], {PUBLISH}}}}}"
    );
    let world = World::new(&yaml).await;
    world
        .handoff(&["check"])
        .await
        .fails(2, "would read what it publishes");
}
