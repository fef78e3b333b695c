//! What is stored of a record, and in which lane.

use handoff_sim::Change;
use serde_json::{Value, json};

use super::{minutes_ago, source_with};
use crate::capture::{ACCOUNTS, capturing};
use crate::support::{Inspector, World, eventually};

const NAME: &str = "Zanzibar Holdings";
const SSN: &str = "078-05-1120";

/// Sends both values by every way there is, and gives the deliveries and whether each value is on NATS's disk or logged.
async fn carry(settings: &str) -> (Vec<Value>, [bool; 2]) {
    let (world, inspector, edge) = capturing(&source_with(settings)).await;
    let sim = &world.sim;
    let worker = world.worker();
    let id = sim
        .create(
            "Account",
            json!({"Name": NAME, "SSN__c": SSN, "Phone": "1"}),
        )
        .unwrap();
    sim.update(&id, json!({"SSN__c": format!("{SSN}!"), "Phone": "2"}))
        .unwrap();
    sim.commit(Change::update(&id, json!({"Phone": "3"})).gap())
        .unwrap();
    let topic = "/data/AccountChangeEvent";
    sim.inject(
        topic,
        &sim.schema(topic).unwrap(),
        format!("{NAME} {SSN}").as_bytes(),
    );
    let delivered = world.receiver.wait_for(4).await;
    inspector.drained().await;
    assert!(
        inspector
            .events()
            .await
            .iter()
            .all(|event| event["raw"].is_null())
    );

    let mut found = [false; 2];
    for (found, value) in found.iter_mut().zip([NAME, SSN]) {
        *found = world.nats.nodes[0].has_on_disk(value).await
            || (edge.log() + &worker.log()).contains(value);
    }
    (delivered, found)
}

#[tokio::test]
async fn with_ids_no_value_is_stored_and_all_are_delivered() {
    let (delivered, found) = carry("payload: ids").await;
    assert_eq!(found, [false, false]);
    assert!(
        delivered
            .iter()
            .all(|event| event["fields"]["Name"] == NAME && event["fields"]["SSN__c"].is_string())
    );
}

#[tokio::test]
async fn with_a_list_only_its_values_are_stored_and_all_are_delivered() {
    let (delivered, found) = carry("payload: [name, Phone]").await;
    assert_eq!(found, [true, false]);
    assert!(
        delivered
            .iter()
            .all(|event| event["fields"]["SSN__c"].is_string())
    );
    assert_eq!(delivered[0]["fields"]["Phone"], "1");
}

#[tokio::test]
async fn an_excluded_field_is_neither_stored_nor_delivered() {
    let (delivered, found) = carry("exclude: [ssn__c]").await;
    assert_eq!(found, [true, false]);
    assert!(!json!(delivered).to_string().contains("SSN__c"));
}

const ORDERS: &str = "
journal: {shards: 4}
sources: {accounts: {topic: /data/ChangeEvents, key: {OpportunityLineItem: OpportunityId}}}
routes: {erp: {from: [accounts], to: {http: {url: $RECEIVER}}}}";

#[tokio::test]
async fn a_record_that_changes_parent_under_a_backlog_stays_in_its_first_lane() {
    let (world, inspector, mut edge) = capturing(ORDERS).await;
    let sim = &world.sim;
    let [first, second] =
        ["a", "b"].map(|name| sim.create("Opportunity", json!({"Name": name})).unwrap());
    let item = sim
        .create(
            "OpportunityLineItem",
            json!({"OpportunityId": first, "Quantity": 1}),
        )
        .unwrap();
    sim.update(&item, json!({"OpportunityId": second, "Quantity": 2}))
        .unwrap();
    inspector.wait_for(4).await;
    assert!(edge.terminate().await.success());
    assert!(sim.queries().is_empty(), "the events had the parent");

    let old = sim
        .seed(
            "OpportunityLineItem",
            31,
            json!({"OpportunityId": second}),
            minutes_ago(600),
        )
        .unwrap();
    let orphan = sim
        .create("OpportunityLineItem", json!({"Quantity": 1}))
        .unwrap();
    sim.update(&item, json!({"Quantity": 3})).unwrap();
    sim.transaction([Change::delete(&old[30]), Change::purge(&old[30])])
        .unwrap();
    let update = Change::update(&old[0], json!({"Quantity": 9}));
    sim.commit(old[1..30].iter().fold(update, |update, id| update.and(id)))
        .unwrap();
    let _edge = world.edge();
    let _worker = world.worker();

    let delivered = world.receiver.wait_for(37).await;
    let of = |id: &str, key: &str| -> Vec<Value> {
        delivered
            .iter()
            .filter(|event| event["recordId"] == id)
            .map(|event| event.pointer(key).unwrap().clone())
            .collect()
    };
    assert_eq!(of(&item, "/sequenceKey"), [first.as_str(); 3]);
    assert_eq!(of(&item, "/fields/Quantity"), [1.0, 2.0, 3.0]);
    assert!(
        old[..30]
            .iter()
            .chain([&second])
            .all(|id| of(id, "/sequenceKey") == [second.as_str()])
    );
    assert!(
        [&orphan, &old[30]]
            .iter()
            .all(|id| of(id, "/sequenceKey") == [id.as_str()])
    );
    assert!(
        sim.queries().len() <= 3,
        "look-ups are batched: {:?}",
        sim.queries()
    );
}

#[tokio::test]
async fn a_changed_key_waits_for_the_backlog() {
    let (world, _, mut edge) = capturing(ACCOUNTS).await;
    let inspector = Inspector::new(&world).await;
    let create = |world: &World| world.sim.create("Account", json!({}));
    let id = create(&world).unwrap();
    inspector.wait_for(1).await;
    assert!(edge.terminate().await.success());
    world.configure(&source_with("key: global"));
    create(&world).unwrap();
    let _edge = world.edge();
    inspector
        .problem("its key has changed while route erp")
        .await;
    assert_eq!(inspector.events().await.len(), 1);

    let _worker = world.worker();
    eventually("both events", async || world.receiver.accepted().len() == 2).await;
    let lanes: Vec<Value> = world
        .receiver
        .accepted()
        .iter()
        .map(|event| event["sequenceKey"].clone())
        .collect();
    assert_eq!(lanes, [id.as_str(), "accounts"]);
}

#[tokio::test]
async fn a_misspelt_exclusion_stops_its_source_before_anything_is_stored() {
    let on_any_object =
        |settings| source_with(settings).replace("AccountChangeEvent", "ChangeEvents");
    let polled =
        "sources: {accounts: {poll: {object: Account}, start: backfill, exclude: [Social__c]}}";
    for (file, rest_is_down, saying) in [
        (
            source_with("start: earliest, exclude: [SSN]"),
            false,
            "write SSN__c",
        ),
        (
            source_with("start: earliest, exclude: [SNN__c]"),
            true,
            "write SSN__c",
        ),
        (
            source_with("start: backfill, exclude: [Phone, Social__c]"),
            false,
            "no field of Account",
        ),
        (
            on_any_object("start: earliest, exclude: [SNN__c]"),
            false,
            "write SSN__c",
        ),
        (polled.to_owned(), false, "no field of Account"),
    ] {
        let world = World::new(&file).await;
        world.sim.create("Account", json!({"SSN__c": SSN})).unwrap();
        world.sim.faults(|faults| faults.rest_outage = rest_is_down);
        let inspector = Inspector::new(&world).await;
        let _edge = world.edge();
        inspector.problem(saying).await;
        assert!(inspector.events().await.is_empty(), "{file}");
        assert!(!world.nats.nodes[0].has_on_disk(SSN).await, "{file}");
    }
}

#[tokio::test]
async fn an_event_schema_vouches_for_an_excluded_name_and_the_events_that_waited_follow() {
    let settings = "start: earliest, exclude: [SSN__c], exclude_if_present: [Phone, Later__c]";
    let file = source_with(settings).replace("AccountChangeEvent", "ChangeEvents");
    let world = World::new(&file).await;
    world
        .sim
        .create("Contact", json!({"LastName": "Ng"}))
        .unwrap();
    let inspector = Inspector::new(&world).await;
    let _edge = world.edge();
    inspector.problem("no field of Contact").await;
    world.sim.faults(|faults| faults.rest_outage = true);
    let account = json!({"Name": NAME, "SSN__c": SSN, "Phone": "555-0100"});
    world.sim.create("Account", account).unwrap();
    let events = inspector.wait_for(2).await;
    assert_eq!(
        [&events[0]["entity"], &events[1]["entity"]],
        ["Contact", "Account"]
    );
    for value in [SSN, "555-0100"] {
        assert!(!world.nats.nodes[0].has_on_disk(value).await);
    }
}

#[tokio::test]
async fn an_excluded_field_that_is_later_hidden_is_not_taken_for_a_slip() {
    let world = World::new(&source_with("exclude: [SSN__c]")).await;
    world
        .sim
        .add_field("Account", "SIN__c", handoff_sim::Kind::Text)
        .unwrap();
    let inspector = Inspector::new(&world).await;
    let mut edge = world.edge();
    inspector.settled("accounts").await;
    assert!(edge.terminate().await.success());
    world.sim.hide_field("Account", "SSN__c", true).unwrap();
    world.sim.create("Account", json!({"Name": NAME})).unwrap();
    let _edge = world.edge();
    inspector.wait_for(1).await;
}
