//! The Kafka target.

use serde_json::{Value, json};

use super::{assert_each_once_in_order, cases, new_topic, numbered};
use crate::sources::rig::column;
use crate::support::{Kafka, Topic, World};

/// A world whose route `out` takes one topic's messages to another. `more` is the route's other keys.
pub async fn relaying(from: &Topic, to: &str, more: &str) -> World {
    let yaml = format!(
        "journal: {{shards: 4}}\nsources: {{feed: {{kafka: {{{}}}}}}}\n\
         routes: {{out: {{from: [feed], to: {{kafka: {{{to}}}}}, {more}}}}}",
        from.keys()
    );
    World::new(&yaml).await.with_short_timers()
}

pub fn numbers_in(messages: &[Value]) -> Vec<usize> {
    serde_json::from_value(column(messages, "/value/n")).unwrap()
}

#[tokio::test]
async fn a_change_goes_to_its_objects_topic_and_to_the_partition_that_java_would_choose() {
    let kafka = Kafka::shared().await;
    let prefix = kafka.missing_topic().name;
    let accounts = kafka.named(&format!("{prefix}.Account"));
    accounts.create(7, json!({})).await;
    let keys = kafka.named(&format!("{prefix}.{{{{ .entity }}}}")).keys();
    let world = World::new(&format!(
        "sources: {{all: {{topic: /data/ChangeEvents}}}}\n\
         routes: {{lake: {{from: [all], to: {{kafka: {{{keys}}}}}, remember: {{values: {{at: '[.topic, .partition, .offset]'}}}}}}}}"
    ))
    .await
    .with_short_timers();
    assert!(
        world
            .handoff(&["check"])
            .await
            .success()
            .contains("the brokers answer")
    );
    let _handoff = world.run();
    world.subscribed(1).await;
    world
        .sim
        .create("Product2", json!({"Name": "Nail"}))
        .unwrap();
    let create = |n| {
        world
            .sim
            .create("Account", json!({"Name": format!("A{n}")}))
            .unwrap()
    };
    let ids = Vec::from_iter((0..30).map(create));

    let messages = accounts.read(30).await;
    assert_eq!(
        column(&messages, "/partition"),
        column(&messages, "/javaPartition")
    );
    assert_eq!(
        column(&messages, "/key"),
        column(&messages, "/value/recordId")
    );
    let first = messages.iter().find(|it| it["key"] == ids[0]).unwrap();
    let (event, headers) = (&first["value"], &first["headers"]);
    assert_eq!(event["fields"]["Name"], "A0");
    assert_eq!(headers["Handoff-Event-Key"], event["eventKey"]);
    assert_eq!(headers["Handoff-Correlation-Id"], event["correlationId"]);
    assert!(
        headers["Idempotency-Key"]
            .as_str()
            .unwrap()
            .starts_with(event["eventKey"].as_str().unwrap())
    );
    assert!(
        headers["Handoff-Sequence"]
            .as_str()
            .unwrap()
            .parse::<u64>()
            .is_ok()
    );

    // The one topic that is missing holds up only its own events, until it is made.
    let products = kafka.named(&format!("{prefix}.Product2"));
    let error = cases(&world, 1).await[0]["error"].take();
    assert_eq!(error, format!("topic {} does not exist", products.name));
    products.create(1, json!({})).await;
    assert_eq!(products.read(1).await[0]["value"]["fields"]["Name"], "Nail");
    let remembered = world
        .handoff(&["memory", "show", "lake", &ids[0], "--json"])
        .await
        .json();
    let place = json!([accounts.name, first["partition"], first["offset"]]).to_string();
    assert!(remembered.to_string().contains(&place), "{remembered}");
}

#[tokio::test]
async fn a_missing_topic_is_an_outage_and_a_refused_message_is_its_own_case() {
    let from = new_topic(1).await;
    let to = from.kafka.missing_topic();
    let world = relaying(&from, &to.keys(), "transform: .fields, window: 64").await;
    let checked = world.handoff(&["check"]).await;
    assert!(
        checked.code == Some(1) && checked.stdout.contains("does not exist"),
        "{checked:?}"
    );
    let mut messages = numbered(0..200);
    for place in [20, 90, 150] {
        let value = json!({"password": "hunter2", "text": "x".repeat(3000)});
        messages.insert(
            place,
            json!({"key": format!("large{place}"), "value": value}),
        );
    }
    from.send(messages).await;
    let mut handoff = world.run();
    handoff.logged("does not exist").await;
    to.create(1, json!({"max.message.bytes": 2000})).await;

    assert_each_once_in_order(numbers_in(&to.read(200).await), 200);
    let cases = cases(&world, 3).await;
    let shown = world
        .handoff(&["hospital", "show", &cases[0]["id"].to_string(), "--json"])
        .await;
    assert!(shown.success().contains("PRODUCE"));
    for case in cases {
        assert!(
            case["error"].as_str().unwrap().contains("too large"),
            "{case}"
        );
        assert!(
            !case["failedRequest"].to_string().contains("hunter2"),
            "{case}"
        );
    }
}

#[tokio::test]
async fn an_event_cannot_choose_an_unfit_topic_or_one_of_kafkas_own() {
    let (from, to) = (new_topic(1).await, new_topic(1).await);
    let world = relaying(&from, &from.kafka.named("{{ .fields.to }}").keys(), "").await;
    let names = [
        "__consumer_offsets",
        "a b",
        "..",
        &"x".repeat(250),
        &to.name,
    ];
    from.send(names.map(|name| json!({"key": name, "value": {"to": name}})))
        .await;
    let _handoff = world.run();
    assert_eq!(to.read(1).await.len(), 1);
    for case in cases(&world, 4).await {
        assert!(
            case["error"].as_str().unwrap().contains("topic's name"),
            "{case}"
        );
    }
}
