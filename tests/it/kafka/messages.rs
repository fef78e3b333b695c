//! What a source makes of messages.

use serde_json::{Value, json};

use super::{assert_each_once_in_order, cases, new_topic, numbered, numbers, reading};
use crate::sources::rig::{column, journal, journaled};
use crate::support::{Reply, World};

const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[tokio::test]
async fn a_message_becomes_an_event_ordered_by_its_key_or_its_partition() {
    let topic = new_topic(2).await;
    let headers = json!({"Correlation-ID": "c-1", "traceparent": TRACE, "empty": null});
    let long_key = json!({"$hex": "0000000000000105"});
    let messages = [
        json!({"key": "C-42", "value": r#"{"total": 19.90}"#, "headers": headers, "time": 1_772_357_400_123_i64}),
        json!({"value": {"n": 1}}),
        json!({"key": "", "value": "\u{feff}{\"n\": 2}\r\n"}),
        json!({"key": r#"{ "id": 5 }"#, "value": {}}),
        json!({"key": long_key, "value": {}}),
    ];
    topic
        .send(messages.map(|mut message| {
            message["partition"] = 1.into();
            message
        }))
        .await;
    let world = reading(&topic, "").await;
    let checked = world.handoff(&["check"]).await.success();
    assert!(
        checked.contains("has 2 partitions, with up to 5 messages"),
        "{checked}"
    );

    let _edge = world.edge();
    let events = journaled(&world, 5).await;
    let keys = json!(["C-42", "feed:1", "feed:1", r#"{"id":5}"#, "AAAAAAAAAQU="]);
    assert_eq!(column(&events, "/sequenceKey"), keys);
    assert_eq!(events[2]["fields"], json!({"n": 2}));
    let first = &events[0];
    assert_eq!(first["fields"].to_string(), r#"{"total":19.90}"#);
    assert_eq!(first["entity"], topic.name);
    assert_eq!(first["topic"], format!("kafka:{}", topic.name));
    assert_eq!(first["changeType"], "EVENT");
    assert_eq!(first["correlationId"], "c-1");
    assert_eq!(first["commitTimestamp"], "2026-03-01T09:30:00.123Z");
    let stream = world.nats.stream("crm-journal").await;
    let stored = stream.get_first_raw_message_by_subject("crm.journal.>", 1);
    let stored = stored.await.unwrap();
    assert_eq!(stored.headers.get("traceparent").unwrap().as_str(), TRACE);

    topic.has_no_lag("crm-feed").await;
    let status = world.handoff(&["status", "--json"]).await.stdout;
    let status: Value = serde_json::from_str(&status).unwrap();
    assert_eq!(status["sources"][0]["state"], "capturing");
}

#[tokio::test]
async fn the_usual_keys_apply_and_see_the_key_the_headers_and_the_place() {
    let topic = new_topic(1).await;
    let message = |id, ssn| {
        json!({
            "key": {"region": "eu", "ssn": ssn}, "headers": {"Type": "Order"},
            "value": {"id": id, "after": {"customer": "C-1", "ssn": ssn}},
        })
    };
    let more = "entity: $headers.type, id: .id, key: customer, exclude: [ssn], \
                fields: '.after + {at: [$partition, $offset], key: $key}'";
    let world = reading(&topic, more).await;
    topic
        .send([json!({"value": {"after": {}}, "headers": {"type": "Bare"}})])
        .await;
    let mut edge = world.edge();
    edge.logged("exclude names ssn").await;
    assert_eq!(journal(&world).await.len(), 0);

    topic
        .send([message(1, "a"), message(1, "b"), message(2, "c")])
        .await;
    let events = journaled(&world, 3).await;
    assert_eq!(
        column(&events, "/entity"),
        json!(["Bare", "Order", "Order"])
    );
    assert_eq!(
        column(&events, "/sequenceKey"),
        json!(["feed", "C-1", "C-1"])
    );
    let fields = json!({"customer": "C-1", "at": [0, 3], "key": {"region": "eu"}});
    assert_eq!(events[2]["fields"], fields);
}

#[tokio::test]
async fn a_tombstone_is_a_delete_and_an_unreadable_message_is_a_case_of_its_own() {
    let topic = new_topic(1).await;
    let world = World::new(&format!(
        "sources: {{feed: {{kafka: {{{}}}, record_id: $key, id: $key, entity: '.type | ascii_upcase'}}}}
routes: {{out: {{from: [feed], to: {{http: {{url: $RECEIVER}}}}}}}}",
        topic.keys()
    ))
    .await;
    world
        .receiver
        .respond(|request| match request.json["recordId"] == "refused" {
            true => Reply::status(400),
            false => Reply::ok(),
        });
    topic
        .send([
            json!({"key": "a", "value": "not JSON"}),
            json!({"key": "a", "value": ""}),
            json!({"key": "a", "value": {"$hex": "000000000702"}}),
            json!({"key": "a", "value": {"type": "order"}}),
            json!({"key": "a"}),
            json!({"key": "refused"}),
        ])
        .await;
    let _handoff = world.run();

    let events = world.receiver.wait_for(2).await;
    assert_eq!(column(&events, "/changeType"), json!(["EVENT", "DELETE"]));
    assert_eq!(column(&events, "/entity"), json!(["ORDER", topic.name]));
    assert_eq!(column(&events, "/recordId"), json!(["a", "a"]));
    assert_eq!(events[1]["fields"], json!({"key": "a"}));
    let cases = cases(&world, 4).await;
    let errors = column(&cases, "/error").to_string();
    assert_eq!(errors.matches("is not JSON").count(), 2, "{errors}");
    assert!(errors.contains("needs a schema_registry"), "{errors}");

    // Salesforce has no such record to read in the tombstone's place.
    let refused = cases.iter().find(|case| case["recordId"] == "refused");
    let id = refused.unwrap()["id"].to_string();
    let refetched = world.handoff(&["hospital", "refetch", &id]).await;
    assert_ne!(refetched.code, Some(0), "{refetched:?}");
    assert!(format!("{refetched:?}").contains("record"), "{refetched:?}");
}

#[tokio::test]
async fn every_codec_is_read_and_so_is_a_batch_larger_than_a_fetch() {
    let topic = new_topic(3).await;
    for (index, codec) in ["gzip", "snappy", "lz4", "zstd"].into_iter().enumerate() {
        let messages = numbered(index * 50..(index + 1) * 50);
        let request = json!({"messages": messages, "settings": {"compression.type": codec}});
        topic.ask("send", request).await;
    }
    let large = json!({"key": "k0", "value": {"n": 200, "text": "x".repeat(900_000)}});
    topic
        .send([large].into_iter().chain(numbered(201..210)))
        .await;
    let world = reading(&topic, "").await;
    let _edge = world.edge();
    assert_each_once_in_order(numbers(&world, 210).await, 210);
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_with_their_line() {
    let world = World::new("").await;
    let source = |keys: &str| format!("sources:\n  feed: {{kafka: {{{keys}}}}}");
    let target = |topic: &str| {
        source("brokers: ['127.0.0.1:1'], topic: t")
            + &format!(
                "\nroutes: {{out: {{from: [feed], to: {{kafka: {{brokers: ['127.0.0.1:1'], topic: '{topic}'}}}}}}}}"
            )
    };
    world.write("empty.pem", "");
    let with = |keys: &str| source(&format!("brokers: ['127.0.0.1:1'], topic: t, {keys}"));
    for (yaml, complaint) in [
        (source("brokers: [], topic: t"), "at least one broker"),
        (
            source("brokers: ['ssl://127.0.0.1:1'], topic: t"),
            "host:port",
        ),
        (
            source("brokers: ['127.0.0.1:1'], topic: 'a b'"),
            "not a Kafka topic",
        ),
        (with("ca_file: empty.pem"), "not a PEM file"),
        (with("ca_file: empty.pem, tls: false"), "need TLS"),
        (with("key_file: empty.pem"), "go together"),
        (
            with("sasl: {mechanism: GSSAPI, user: a, password: b}"),
            "SCRAM-SHA-512",
        ),
        (with("grop: g"), "grop"),
        (target("a/{{ .entity }}"), "a topic's name is"),
        (target("t"), "go round for ever"),
    ] {
        world.configure(&yaml);
        let refused = world.handoff(&["check"]).await.fails(2, complaint);
        assert!(refused.stderr.contains("handoff.yaml:"), "{refused:?}");
    }
}
