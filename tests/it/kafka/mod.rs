//! The Kafka source and target, against a real broker, with Kafka's Java clients on the other side.

mod avro;
mod crashes;
mod messages;
mod offsets;
mod security;
mod target;

use std::ops::Range;

use serde_json::{Value, json};

use crate::sources::rig::{column, journaled};
use crate::support::{Kafka, Topic, World, eventually_some};

/// A world whose source `feed` reads the topic. `more` is the source's other keys.
async fn reading(topic: &Topic, more: &str) -> World {
    let yaml = format!("sources: {{feed: {{kafka: {{{}}}, {more}}}}}", topic.keys());
    World::new(&yaml).await.with_short_timers()
}

async fn new_topic(partitions: usize) -> Topic {
    Kafka::shared().await.topic(partitions).await
}

/// Messages `{n}`, under ten keys.
fn numbered(numbers: Range<usize>) -> Vec<Value> {
    let message = |n| json!({"key": format!("k{}", n % 10), "value": {"n": n}});
    numbers.map(message).collect()
}

/// Each event's `n`, once the journal has this many.
async fn numbers(world: &World, count: usize) -> Vec<usize> {
    serde_json::from_value(column(&journaled(world, count).await, "/fields/n")).unwrap()
}

/// Checks that each number below `count` is there once, and each key's in order.
#[track_caller]
fn assert_each_once_in_order(mut numbers: Vec<usize>, count: usize) {
    numbers.sort_by_key(|n| n % 10);
    let mut expected = Vec::from_iter(0..count);
    expected.sort_by_key(|n| n % 10);
    assert_eq!(numbers, expected);
}

/// Waits for exactly this many cases.
async fn cases(world: &World, count: usize) -> Vec<Value> {
    eventually_some(&format!("{count} cases"), async || {
        let listed = world.handoff(&["hospital", "list", "--json"]).await.stdout;
        let cases: Vec<Value> = serde_json::from_str(&listed).ok()?;
        (cases.len() == count).then_some(cases)
    })
    .await
}

/// Everything that the one loss on record says.
async fn only_loss(world: &World) -> String {
    let losses = world.losses().await;
    assert_eq!(losses.len(), 1, "{losses:?}");
    losses[0].to_string()
}
