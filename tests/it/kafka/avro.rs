//! Messages that Apache Avro's Java library has written. A test's own server stands in for the registry.

use serde_json::{Value, json};

use super::new_topic;
use crate::sources::rig::{column, journal, journaled};
use crate::support::{Received, Receiver, Reply, World};

const GUID: &str = "0123456789abcdef0123456789abcdef";

fn money() -> Value {
    let amount = json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2});
    json!({"type": "record", "name": "Money", "namespace": "base", "fields": [{"name": "amount", "type": amount}]})
}

fn line() -> Value {
    json!({"type": "record", "name": "Line", "namespace": "shop", "fields": [{"name": "price", "type": "base.Money"}]})
}

fn order() -> Value {
    let logical = |base, name| json!({"type": base, "logicalType": name});
    let fields = [
        ("id", json!("long")),
        ("note", json!(["null", "string"])),
        (
            "state",
            json!({"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}),
        ),
        ("lines", json!({"type": "array", "items": "Line"})),
        ("total", json!(["null", "base.Money"])),
        ("tags", json!({"type": "map", "values": "float"})),
        ("blob", json!("bytes")),
        ("due", logical("int", "date")),
        ("opens", logical("int", "time-millis")),
        ("at", logical("long", "timestamp-micros")),
        ("never", logical("long", "timestamp-millis")),
        ("local", logical("long", "local-timestamp-millis")),
        ("parent", json!(["null", "Order"])),
    ];
    let fields = fields.map(|(name, kind)| json!({"name": name, "type": kind}));
    json!({"type": "record", "name": "Order", "namespace": "shop", "fields": fields})
}

fn key() -> Value {
    json!({"type": "record", "name": "Key", "fields": [{"name": "id", "type": "int"}]})
}

fn registry(request: &Received) -> Reply {
    let schema = |schema: Value, subjects: &[&str]| {
        let reference = |subject| json!({"name": subject, "subject": subject, "version": 1});
        json!({"schema": schema.to_string(), "references": Value::from_iter(subjects.iter().map(reference))})
    };
    if request.header("authorization") != Some("Bearer t0ken") {
        return Reply::status(401);
    }
    Reply::ok().json(match request.path.strip_prefix("/registry").unwrap() {
        "/schemas/ids/1" => schema(order(), &["shop/line", "money"]),
        "/subjects/shop%2Fline/versions/1" => schema(line(), &["money"]),
        "/subjects/money/versions/1" => json!({"schema": money().to_string()}),
        "/schemas/ids/2" | "/schemas/guids/01234567-89ab-cdef-0123-456789abcdef" => {
            schema(key(), &[])
        }
        "/schemas/ids/3" => json!({"schema": "{}", "schemaType": "JSON"}),
        "/schemas/ids/4" => json!({"schema": "message M {}", "schemaType": "PROTOBUF"}),
        _ => {
            return Reply::status(404)
                .json(json!({"error_code": 40403, "message": "Schema not found"}));
        }
    })
}

#[tokio::test]
async fn avro_becomes_json_and_a_registry_that_is_away_makes_no_case() {
    let topic = new_topic(1).await;
    let server = Receiver::start().await;
    let world = World::new(&format!(
        "sources: {{feed: {{kafka: {{{}, schema_registry: {{url: '{}/registry/', auth: {{bearer: t0ken}}}}}}}}}}",
        topic.keys(),
        server.url()
    ))
    .await;
    // In Avro's JSON, each character of a string stands for a byte.
    let datum = json!({
        "id": 9_007_199_254_740_993_i64, "note": {"string": "Grüße"}, "state": "PAID",
        "lines": [{"price": {"amount": "\u{7}\u{c6}"}}], "total": {"base.Money": {"amount": "\u{fb}"}},
        "tags": {"b": 0.1, "a": 2.5}, "blob": "\u{0}\u{ff}", "due": 20_513, "opens": 34_200_500,
        "at": 1_772_357_400_123_456_i64, "never": 253_402_300_799_999_i64, "local": 0, "parent": null,
    });
    let keyed = |prefix: &str| json!({"$hex": prefix, "schemas": [key()], "datum": {"id": 7}});
    let guid = json!({"__value_schema_id": {"$hex": format!("01{GUID}")}});
    topic
        .send([
            json!({"key": keyed("0000000002"), "value": {"$hex": "0000000001", "schemas": [money(), line(), order()], "datum": datum}}),
            json!({"value": keyed(""), "headers": guid}),
            json!({"value": {"$hex": "00000000037b226964223a377d"}}),
            json!({"value": {"id": 7}}),
            json!({"value": {"$hex": "000000000400"}}),
            json!({"value": {"$hex": "000000000900"}}),
            json!({"value": {"$hex": "000000000102"}}),
        ])
        .await;

    // This is what a wrong URL gives.
    server.respond(|_| Reply::status(404));
    let checked = world.handoff(&["check"]).await.stdout;
    assert!(checked.contains("the schema registry at"), "{checked}");
    let mut edge = world.edge();
    edge.logged("HTTP 404").await;
    assert_eq!(journal(&world).await.len(), 0);
    server.respond(registry);

    let events = journaled(&world, 7).await;
    let expected = concat!(
        r#"{"id":9007199254740993,"note":"Grüße","state":"PAID","lines":[{"price":{"amount":19.90}}],"#,
        r#""total":{"amount":-0.05},"tags":{"a":2.5,"b":0.1},"blob":"AP8=","due":"2026-03-01","#,
        r#""opens":"09:30:00.5","at":"2026-03-01T09:30:00.123456Z","never":"9999-12-31T23:59:59.999Z","#,
        r#""local":"1970-01-01T00:00:00","parent":null}"#
    );
    assert_eq!(events[0]["fields"].to_string(), expected, "{}", events[0]);
    assert_eq!(events[0]["sequenceKey"], r#"{"id":7}"#);
    assert_eq!(column(&events[1..4], "/fields/id"), json!([7, 7, 7]));
    let problems = [
        "4 is PROTOBUF",
        "9 is not in the registry",
        "does not fit its Avro schema",
    ];
    for (event, problem) in events[4..].iter().zip(problems) {
        assert!(
            event["problem"].as_str().unwrap().contains(problem),
            "{event}"
        );
    }
    world.handoff(&["check"]).await.success();
}

#[tokio::test]
async fn a_binary_key_stops_nothing_and_an_unreadable_one_deletes_nothing() {
    let topic = new_topic(1).await;
    let server = Receiver::start().await;
    // A real registry takes an id that is no 32-bit integer for a wrong path.
    server.respond(|request| match request.path.ends_with("/4294967295") {
        true => Reply::status(404),
        false => registry(request),
    });
    let world = World::new(&format!(
        "sources: {{feed: {{record_id: .id // $key.id, kafka: {{{}, schema_registry: {{url: '{}/registry/', auth: {{bearer: t0ken}}}}}}}}}}",
        topic.keys(),
        server.url()
    ))
    .await;
    topic
        .send([
            json!({"key": {"$hex": "00ffffffff01"}, "value": {"id": 7}}),
            json!({"key": {"$hex": "000000000400"}}),
            json!({"key": {"$hex": "00000000020e"}}),
        ])
        .await;
    let _edge = world.edge();
    let events = journaled(&world, 3).await;
    assert_eq!(column(&events, "/recordId"), json!(["7", null, "7"]));
    assert!(events[1]["problem"].as_str().unwrap().contains("PROTOBUF"));
}
