//! All that can happen to a topic's offsets under a source.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{assert_each_once_in_order, new_topic, numbered, numbers, only_loss, reading};
use crate::sources::rig::{journal, position};
use crate::support::{Kafka, Topic, eventually};

async fn send_in_transaction(topic: &Topic, messages: Vec<Value>) {
    let request = json!({"messages": messages, "transaction": true});
    topic.ask("send", request).await;
}

#[tokio::test]
async fn it_waits_for_a_missing_topic_and_follows_added_partitions() {
    let topic = Kafka::shared().await.missing_topic();
    let world = reading(&topic, "").await;
    let checked = world.handoff(&["check"]).await;
    assert!(
        checked.code == Some(1) && checked.stdout.contains("does not exist"),
        "{checked:?}"
    );
    let mut edge = world.edge();
    edge.logged("does not exist").await;
    topic.create(1, json!({})).await;
    topic.send(numbered(0..20)).await;
    numbers(&world, 20).await;

    topic.ask("grow", json!({"partitions": 4})).await;
    let has_grown = async || topic.ask("ends", json!({})).await.as_array().unwrap().len() == 4;
    eventually("the new partitions", has_grown).await;
    topic.send(numbered(20..60)).await;
    assert_each_once_in_order(numbers(&world, 60).await, 60);
    edge.logged("has gained 3 partitions").await;
    topic.has_no_lag("crm-feed").await;
    assert_eq!(world.losses().await.len(), 0);
}

#[tokio::test]
async fn latest_begins_when_the_source_did_even_if_kafka_did_not_answer_then() {
    let topic = new_topic(2).await;
    topic.send(numbered(0..10)).await;
    let world = reading(&topic, "").await;
    let keys = topic.keys_as("limited");
    world.configure(&format!(
        "sources: {{feed: {{kafka: {{{keys}}}, start: latest}}}}"
    ));
    let mut edge = world.edge();
    edge.logged("ACLs do not allow").await;
    topic.send(numbered(10..11)).await;
    topic.set_forbidden(false).await;
    numbers(&world, 1).await;
    topic.send(numbered(20..21)).await;
    assert_eq!(numbers(&world, 2).await, [10, 20]);
}

#[tokio::test]
async fn only_committed_messages_are_read_and_an_open_transaction_is_reported() {
    let topic = new_topic(1).await;
    let world = reading(&topic, "").await;
    let mut edge = world.edge();
    send_in_transaction(&topic, numbered(0..2)).await;
    topic.ask("finish", json!({"commit": true})).await;
    send_in_transaction(&topic, numbered(100..103)).await;
    topic.send(numbered(2..3)).await;
    edge.logged("partition 0 waits at offset 3 for an open transaction")
        .await;
    let status = world.handoff(&["status"]).await.stdout;
    assert!(status.contains("open transaction"), "{status}");
    assert_eq!(numbers(&world, 2).await, [0, 1]);

    topic.ask("finish", json!({"commit": false})).await;
    edge.logged("partitions: recovered").await;
    // The last offset is the abort's marker.
    topic.has_no_lag("crm-feed").await;
    edge.terminate().await;
    topic
        .ask("expire", json!({"before": topic.written().await}))
        .await;
    topic.send(numbered(3..4)).await;
    let _edge = world.edge();
    assert_eq!(numbers(&world, 4).await, [0, 1, 2, 3]);
    assert_eq!(world.losses().await.len(), 0);
}

#[tokio::test]
async fn offsets_that_expire_unread_are_reported_and_earlier_ones_are_not() {
    let topic = new_topic(1).await;
    topic.send(numbered(0..5)).await;
    topic.ask("expire", json!({"before": 3})).await;
    let world = reading(&topic, "").await;
    let mut edge = world.edge();
    numbers(&world, 2).await;
    edge.terminate().await;

    topic.send(numbered(5..12)).await;
    topic.ask("expire", json!({"before": 10})).await;
    let _edge = world.edge();
    assert_eq!(numbers(&world, 4).await, [3, 4, 10, 11]);
    let loss = only_loss(&world).await;
    assert!(
        loss.contains("offsets 5 to 9 of partition 0") && loss.contains(r#""events":5"#),
        "{loss}"
    );
}

/// The new topic begins with the same messages at the same times, so only its id tells it apart.
async fn a_recreated_topic_is_read_from_its_start(is_edge_stopped: bool, new_length: usize) {
    let dated = |count| {
        numbered(0..count).into_iter().map(|mut message| {
            message["time"] = 1_000_000_000_000_i64.into();
            message
        })
    };
    let topic = Kafka::shared().await.missing_topic();
    let for_ever = json!({"retention.ms": -1});
    topic.create(1, for_ever.clone()).await;
    topic.send(dated(5)).await;
    let world = reading(&topic, "").await;
    let mut edge = world.edge();
    numbers(&world, 5).await;
    match is_edge_stopped {
        true => drop(edge.terminate().await),
        false => edge.freeze(),
    }
    topic.ask("delete", json!({})).await;
    topic.create(1, for_ever).await;
    topic.send(dated(new_length)).await;
    let _next_edge = is_edge_stopped.then(|| world.edge());
    if !is_edge_stopped {
        edge.thaw();
    }
    let expected = Vec::from_iter((0..5).chain(0..new_length));
    assert_eq!(numbers(&world, expected.len()).await, expected);
    assert!(only_loss(&world).await.contains("deleted and made again"));
    topic.has_no_lag("crm-feed").await;
}

#[tokio::test]
async fn a_topic_that_is_recreated_shorter_is_read_from_its_start() {
    a_recreated_topic_is_read_from_its_start(true, 2).await;
}

#[tokio::test]
async fn a_topic_that_is_recreated_longer_is_read_from_its_start() {
    a_recreated_topic_is_read_from_its_start(true, 9).await;
}

#[tokio::test]
async fn a_topic_that_is_recreated_under_a_running_edge_is_read_from_its_start() {
    a_recreated_topic_is_read_from_its_start(false, 9).await;
}

/// Stops the source for long enough to be behind, while compaction removes the last message that it
/// read and some that it has not. Gives the losses that it then reports.
async fn losses_to_compaction(tombstone_life_ms: u64) -> Vec<Value> {
    let topic = Kafka::shared().await.missing_topic();
    let settings = json!({
        "cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0,
        "delete.retention.ms": tombstone_life_ms,
    });
    topic.create(1, settings).await;
    let keyed = |n: usize| json!({"key": "same", "value": {"n": n}});
    topic.send([keyed(0)]).await;
    let world = reading(&topic, "").await;
    let mut edge = world.edge();
    numbers(&world, 1).await;
    edge.terminate().await;

    topic.send([keyed(1), keyed(2)]).await;
    let caught_up = position(&world).await["kafka"]["caughtUp"].take();
    let caught_up: Timestamp = serde_json::from_value(caught_up).unwrap();
    eventually("compaction, and the source to be behind", async || {
        // A segment is compacted only once a later one has begun.
        topic
            .send([json!({"key": "filler", "value": {"n": 9}})])
            .await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        Timestamp::now() > caught_up + Duration::from_secs(14)
            && topic.read(0).await[0]["offset"] == 2
    })
    .await;
    let _edge = world.edge();
    topic.has_no_lag("crm-feed").await;
    assert_eq!(numbers(&world, 3).await[..3], [0, 2, 9]);
    assert!(journal(&world).await.len() < topic.written().await);
    world.losses().await
}

#[tokio::test]
async fn compaction_is_no_loss_until_tombstones_may_have_gone() {
    let (kept, gone) = tokio::join!(losses_to_compaction(3_600_000), losses_to_compaction(1000));
    assert_eq!(kept.len(), 0, "{kept:?}");
    assert_eq!(gone.len(), 1, "{gone:?}");
    assert!(
        gone[0].to_string().contains("any tombstones of topic"),
        "{gone:?}"
    );
}
