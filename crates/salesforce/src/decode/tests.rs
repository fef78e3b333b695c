use std::path::PathBuf;

use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use handoff_core::time;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

const ID: &str = "a00xx0000000001AAA";

fn schema_json() -> String {
    let optional =
        |name: &str, kind: Value| json!({"name": name, "type": ["null", kind], "default": null});
    let long = |name: &str, doc: &str| json!({"name": name, "type": ["null", "long"], "doc": doc, "default": null});
    let record =
        |name: &str, fields: Vec<Value>| json!({"type": "record", "name": name, "fields": fields});
    let texts = json!({"type": "array", "items": "string"});
    let types = json!({"type": "enum", "name": "ChangeType", "symbols": ["UPDATE", "GAP_OVERFLOW", "SNAPSHOT"]});
    let header = json!({
        "entityName": "string", "recordIds": texts, "changeType": types, "changeOrigin": "string",
        "transactionKey": "string", "sequenceNumber": "int", "commitTimestamp": "long", "commitNumber": "long",
        "commitUser": "string", "nulledFields": texts, "diffFields": texts, "changedFields": texts,
    });
    let header = header
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, kind)| json!({"name": name, "type": kind}));
    let place = ["Latitude", "XyzEncoded", "Longitude"].map(|part| optional(part, json!("double")));
    let fields = vec![
        json!({"name": HEADER, "type": record(HEADER, header.collect())}),
        optional("Notes__c", json!("string")),
        optional("Site__c", record("Location", place.into())),
        long("Opens__c", "Data:TimeOnly:00Nxx"),
        long("Born__c", "Data:DateOnly"),
        optional("Seen__c", json!("long")),
    ];
    record("Shop__ChangeEvent", fields).to_string()
}

/// Encoded by a library that shares nothing with the reader under test.
fn payload(header: Value, body: Value) -> Vec<u8> {
    let mut event = json!({HEADER: {
        "entityName": "Shop__c", "recordIds": [ID], "changeType": "UPDATE", "changeOrigin": "", "transactionKey": "t",
        "sequenceNumber": 2, "commitTimestamp": 1000, "commitNumber": i64::MAX, "commitUser": "u",
        "nulledFields": [], "diffFields": [], "changedFields": [],
    }});
    event[HEADER]
        .as_object_mut()
        .unwrap()
        .extend(header.as_object().unwrap().clone());
    event
        .as_object_mut()
        .unwrap()
        .extend(body.as_object().unwrap().clone());
    let schema = Schema::parse_str(&schema_json()).unwrap();
    let event = Avro::try_from(event).unwrap().resolve(&schema).unwrap();
    GenericDatumWriter::builder(&schema)
        .build()
        .unwrap()
        .write_value_to_vec(event)
        .unwrap()
}

fn change(schema: &EventSchema, payload: &[u8]) -> Result<ChangeEvent, DecodeError> {
    match schema.decode(payload)? {
        Decoded::Change(event) => Ok(event),
        other => panic!("{other:?}"),
    }
}

fn decode(header: Value, body: Value) -> Result<ChangeEvent, DecodeError> {
    change(
        &EventSchema::parse(&schema_json()).unwrap(),
        &payload(header, body),
    )
}

#[test]
fn a_diff_is_never_a_value() {
    let header = json!({"diffFields": ["0x02"], "changedFields": ["0x02"]});
    let event = decode(header, json!({"Notes__c": "--- \n+++ abc\n"})).unwrap();
    assert!(event.fields.is_empty());
    assert_eq!(
        (event.diffed, event.changed),
        (vec!["Notes__c".to_owned()], vec!["Notes__c".to_owned()])
    );
    assert_eq!((event.sequence, event.commit_number), (2, i64::MAX));
}

#[test]
fn a_compound_is_cleared_whole_or_part_by_part() {
    let whole = decode(
        json!({"nulledFields": ["0x04"], "changedFields": ["0x04"]}),
        json!({}),
    )
    .unwrap();
    assert_eq!(
        Value::from(whole.fields),
        json!({"Site__Latitude__s": null, "Site__Longitude__s": null})
    );
    assert_eq!(whole.changed, ["Site__Latitude__s", "Site__Longitude__s"]);
    let part = decode(
        json!({"nulledFields": ["0x04", "2-0x06"]}),
        json!({"Site__c": {"Latitude": 1.5}}),
    )
    .unwrap();
    assert_eq!(
        Value::from(part.fields),
        json!({"Site__Latitude__s": 1.5, "Site__Longitude__s": null})
    );
}

#[test]
fn longs_are_typed_by_doc_or_else_by_describe() {
    let mut schema = EventSchema::parse(&schema_json()).unwrap();
    assert_eq!(
        (schema.entity(), schema.has_untyped_fields()),
        ("Shop__c", true)
    );
    schema.take_types_from(&crate::rest::tests::describe(
        json!([{"name": "Seen__c", "type": "datetime"}]),
    ));
    let body = json!({"Opens__c": 34_200_005, "Born__c": -86_400_000, "Seen__c": 1500});
    let expected = json!({"Opens__c": "09:30:00.005Z", "Born__c": "1969-12-31", "Seen__c": "1970-01-01T00:00:01.500Z"});
    assert_eq!(
        Value::from(change(&schema, &payload(json!({}), body)).unwrap().fields),
        expected
    );
}

#[test]
fn placeholders_are_not_records() {
    let overflow = json!({"recordIds": ["000000000000000AAA"], "changeType": "GAP_OVERFLOW"});
    for (header, resync) in [
        (overflow, Resync::Overflow),
        (json!({"recordIds": ["a00*"]}), Resync::Wildcard),
    ] {
        let event = decode(header, json!({})).unwrap();
        assert_eq!((event.record_ids.len(), event.resync), (0, Some(resync)));
    }
    let snapshot = decode(json!({"changeType": "SNAPSHOT"}), json!({})).unwrap();
    assert_eq!(snapshot.kind, ChangeKind::Unknown("SNAPSHOT".into()));
}

#[test]
fn implausible_headers_are_refused_without_quoting_them() {
    for header in [
        json!({"recordIds": ["private"]}),
        json!({"recordIds": []}),
        json!({"entityName": "private.>"}),
        json!({"nulledFields": ["private"]}),
        json!({"nulledFields": ["0x40"]}),
        json!({"changedFields": ["1-0x01"]}),
        json!({"diffFields": ["9-0x01"]}),
        json!({"commitTimestamp": i64::MAX}),
    ] {
        assert!(
            !decode(header, json!({}))
                .unwrap_err()
                .to_string()
                .contains("private")
        );
    }
}

#[test]
fn a_count_cannot_outrun_the_payload() {
    let nulls = r#"{"type":"record","name":"A__e","fields":[{"name":"N","type":{"type":"array","items":"null"}}]}"#;
    let endless = [0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f, 0];
    let error = EventSchema::parse(nulls)
        .unwrap()
        .decode(&endless)
        .unwrap_err();
    assert_eq!(error.to_string(), "N: a list claims too many items");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 64, ..Default::default() })]

    #[test]
    fn damaged_payloads_fail_or_stay_small(notes: String, damage in prop::collection::vec(any::<u8>(), 1..12)) {
        let schema = EventSchema::parse(&schema_json()).unwrap();
        let header = json!({"changedFields": ["0x0a", "2-0x01"]});
        let whole = payload(header, json!({"Notes__c": notes, "Site__c": {"Latitude": 0.5}, "Opens__c": 1}));
        prop_assert_eq!(&change(&schema, &whole).unwrap().fields["Notes__c"], &json!(notes));
        let huge_length = [0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
        for at in 0..whole.len() {
            prop_assert!(schema.decode(&whole[..at]).is_err());
            for damage in [&damage[..1], &damage[..], &huge_length[..]] {
                let damaged = [&whole[..at], damage, &whole[at + 1..]].concat();
                if let Ok(event) = change(&schema, &damaged) {
                    prop_assert!(event.fields.values().filter_map(Value::as_str).all(|text| text.len() < damaged.len()));
                    prop_assert!(event.record_ids.iter().all(|id| id.len() == 18));
                }
            }
        }
    }
}

fn samples(folder: &str) -> Vec<PathBuf> {
    let Some(root) = std::env::var_os("HANDOFF_SAMPLES") else {
        eprintln!("skipped: HANDOFF_SAMPLES is not set");
        return Vec::new();
    };
    let entries = PathBuf::from(root)
        .join(folder)
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let is_sample = |path: &PathBuf| {
        path.join("payload.bin").exists() || path.extension() == Some("avsc".as_ref())
    };
    let samples: Vec<_> = entries.filter(is_sample).collect();
    assert!(!samples.is_empty());
    samples
}

fn schema_at(path: PathBuf) -> EventSchema {
    EventSchema::parse(&std::fs::read_to_string(path).unwrap()).unwrap()
}

#[test]
fn real_schemas_parse_and_need_no_describe() {
    for path in samples("schemas") {
        assert!(!schema_at(path).has_untyped_fields());
    }
}

#[test]
fn real_events_yield_what_is_expected() {
    for sample in samples("") {
        let read = |name| std::fs::read(sample.join(name)).unwrap();
        let envelopes: Vec<Value> = match schema_at(sample.join("schema.avsc"))
            .decode(&read("payload.bin"))
            .unwrap()
        {
            Decoded::Platform { entity, fields } => {
                vec![json!({"entity": entity, "changeType": "EVENT", "fields": fields})]
            }
            Decoded::Change(mut event) => {
                event.changed.sort();
                let envelope = |id| {
                    json!({
                        "entity": event.entity, "recordId": id, "changeType": format!("{:?}", event.kind).to_uppercase(),
                        "commitTimestamp": time::format(event.commit_time), "changed": event.changed, "fields": event.fields,
                    })
                };
                event.record_ids.iter().map(envelope).collect()
            }
        };
        assert_eq!(
            envelopes,
            serde_json::from_slice::<Vec<Value>>(&read("expected.json")).unwrap(),
            "{sample:?}"
        );
    }
}
