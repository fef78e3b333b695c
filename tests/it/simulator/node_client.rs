//! A Pub/Sub client that we did not write reads the simulator's events.

use std::process::Command;

use handoff_sim::{Change, Kind, Options, Sim};
use serde_json::{Value, json};

use crate::support::{Process, repository, samples};

fn tls_org() -> Sim {
    Sim::start(Options {
        tls: true,
        ..Options::default()
    })
    .unwrap()
}

/// The payloads of a topic's first `count` events, with the bitmaps turned into names, and each event's `replayId`.
async fn read(sim: &Sim, topic: &str, count: usize, publish: Option<Value>) -> Vec<Value> {
    let job = json!({
        "instanceUrl": sim.login_url(),
        "endpoint": sim.pubsub_url().replace("https://127.0.0.1", "localhost"),
        "accessToken": sim.issue_token(),
        "organizationId": sim.org_id(),
        "topic": topic,
        "count": count,
        "publish": publish,
    });
    let mut node = Command::new("node");
    node.arg("read-events.js")
        .arg(job.to_string())
        .current_dir(repository().join("tests/node"));
    serde_json::from_value(Process::run(&mut node).await.json()).unwrap()
}

fn headers(events: &[Value], field: &str) -> Value {
    events
        .iter()
        .map(|event| event["ChangeEventHeader"][field].clone())
        .collect()
}

#[tokio::test]
async fn it_reads_a_records_life_across_a_schema_change() {
    let sim = tls_org();
    let fields = json!({"Name": "Åre 🏔", "BillingStreet": "1 Main", "Website": "a.example", "Description": "a\nb\nc"});
    let id = sim.create("Account", fields).unwrap();
    let update = json!({"BillingStreet": null, "BillingCity": "Oslo", "Website": null, "AnnualRevenue": 1.5});
    sim.update(&id, update).unwrap();
    sim.add_field("Account", "Tier__c", Kind::Integer).unwrap();
    sim.update(&id, json!({"Tier__c": -300, "Phone": "1"}))
        .unwrap();
    sim.commit(Change::update(&id, json!({"Description": "a\nB\nc"})).diff())
        .unwrap();
    sim.commit(Change::update(&id, json!({"Phone": "2"})).silent())
        .unwrap();
    sim.commit(Change::update(&id, json!({"Phone": "3"})).gap())
        .unwrap();
    sim.delete(&id).unwrap();
    sim.undelete(&id).unwrap();
    sim.overflow("Account").unwrap();
    sim.wildcard("Account").unwrap();

    let events = read(&sim, "/data/AccountChangeEvent", 9, None).await;

    let types = [
        "CREATE",
        "UPDATE",
        "UPDATE",
        "UPDATE",
        "GAP_UPDATE",
        "DELETE",
        "UNDELETE",
        "GAP_OVERFLOW",
        "UPDATE",
    ];
    assert_eq!(headers(&events, "changeType"), json!(types));
    assert_eq!(
        headers(&events[6..], "recordIds"),
        json!([[id], ["000000000000000AAA"], ["001*"]])
    );
    assert_eq!(events[0]["Name"], "Åre 🏔");
    assert_eq!(events[1]["BillingAddress"]["City"], "Oslo");
    assert_eq!(events[1]["AnnualRevenue"], 1.5);
    assert_eq!(
        headers(&events[1..3], "nulledFields"),
        json!([["Website", "BillingAddress.Street"], []])
    );
    let first = [
        "Website",
        "AnnualRevenue",
        "LastModifiedDate",
        "BillingAddress.Street",
        "BillingAddress.City",
    ];
    assert_eq!(
        headers(&events[1..3], "changedFields"),
        json!([first, ["Tier__c", "Phone", "LastModifiedDate"]])
    );
    assert_eq!(events[2]["Tier__c"], -300);
    assert_eq!(
        headers(&events[3..4], "diffFields"),
        json!([["Description"]])
    );
    assert!(
        events[3]["Description"]
            .as_str()
            .unwrap()
            .ends_with("@@ -2,1 +2,1 @@\n-b\n+B")
    );
    assert_eq!(
        (&events[4]["Phone"], &events[6]["Phone"]),
        (&Value::Null, &json!("3"))
    );
}

#[tokio::test]
async fn it_reads_several_objects_and_every_kind_of_field() {
    let sim = tls_org();
    sim.create(
        "Contact",
        json!({"FirstName": "Test", "LastName": "Contact", "Email": "a@example.com"}),
    )
    .unwrap();
    let site = json!({
        "Position__Latitude__s": 1.5, "Position__Longitude__s": 2.5, "Address__City__s": "Oslo", "Active__c": true,
        "Opened__c": "1970-01-02", "Opens_At__c": "00:01:00.000Z", "Inspected__c": "1970-01-01T01:00:01+01:00",
    });
    let id = sim.create("Site__c", site).unwrap();
    sim.update(&id, json!({"Position__Latitude__s": 3.5}))
        .unwrap();
    sim.hide_field("Contact", "Email", true).unwrap();

    let events = read(&sim, "/data/ChangeEvents", 3, None).await;

    assert_eq!(
        events[0]["Name"],
        json!({"Salutation": null, "FirstName": "Test", "LastName": "Contact"})
    );
    assert_eq!(events[0]["Email"], Value::Null);
    assert_eq!(events[1]["Address__c"]["City"], "Oslo");
    let values =
        ["Active__c", "Opened__c", "Opens_At__c", "Inspected__c"].map(|name| &events[1][name]);
    assert_eq!(json!(values), json!([true, 86_400_000, 60_000, 1000]));
    assert_eq!(
        events[2]["Position__c"],
        json!({"Latitude": 3.5, "Longitude": 2.5})
    );
}

#[tokio::test]
async fn enrichment_splits_a_merged_event_under_one_replay_id() {
    let sim = tls_org();
    sim.define_channel("/data/Sales__chn", &[("Account", &["Name"])]);
    let ids = ["A", "B"].map(|name| {
        sim.commit(Change::create("Account", json!({"Name": name})).silent())
            .unwrap()
    });
    sim.create("Contact", json!({"LastName": "Elsewhere"}))
        .unwrap();
    sim.commit(Change::update(&ids[0], json!({"Rating": "Hot"})).and(&ids[1]))
        .unwrap();

    let merged = read(&sim, "/data/AccountChangeEvent", 1, None).await;
    let split = read(&sim, "/data/Sales__chn", 2, None).await;

    assert_eq!(headers(&merged, "recordIds"), json!([ids]));
    assert_eq!(headers(&split, "recordIds"), json!([[ids[0]], [ids[1]]]));
    assert_eq!(
        (&split[0]["Name"], &split[1]["Name"]),
        (&json!("A"), &json!("B"))
    );
    assert_eq!(split[0]["replayId"], split[1]["replayId"]);
}

#[tokio::test]
async fn it_publishes_and_reads_more_platform_events_than_one_credit_covers() {
    let sim = tls_org();
    let topic = "/event/Order_Shipped__e";
    for quantity in 0..250 {
        sim.publish(topic, json!({"Quantity__c": quantity}), None)
            .unwrap();
    }
    let own = json!({"CreatedDate": 1, "CreatedById": "005xx0000000001AAA", "Quantity__c": {"double": 250}});

    let events = read(&sim, topic, 251, Some(own)).await;

    let quantities: Vec<_> = events
        .iter()
        .map(|event| event["Quantity__c"].as_u64().unwrap())
        .collect();
    assert_eq!(quantities, Vec::from_iter(0..=250));
}

#[tokio::test]
async fn it_reads_the_captured_events() {
    let Some(samples) = samples() else { return };
    let sim = tls_org();
    let mut published = sim.publish_samples(&samples).unwrap();
    published.retain(|sample| sample.topic == "/data/AccountChangeEvent");
    let ids = published.iter().map(|sample| {
        let expected = std::fs::read(sample.folder.join("expected.json")).unwrap();
        let envelopes: Vec<Value> = serde_json::from_slice(&expected).unwrap();
        envelopes
            .iter()
            .map(|envelope| envelope["recordId"].clone())
            .collect::<Value>()
    });
    assert!(!published.is_empty());

    let events = read(&sim, "/data/AccountChangeEvent", published.len(), None).await;

    assert_eq!(headers(&events, "recordIds"), ids.collect::<Value>());
}
