//! The Kafka source and target, with a real broker on the same machine.

use serde_json::{Value, json};

use crate::bare::Bare;
use crate::rig::{self, SHARDS};
use crate::support::{Kafka, Topic, World, eventually};
use crate::{beside, speed};

const PARTITIONS: usize = 8;

/// Sends the messages in large batches, with this compression.
pub async fn fill(topic: &Topic, compression: &str, messages: impl IntoIterator<Item = Value>) {
    let settings = json!({"compression.type": compression, "batch.size": 262_144, "linger.ms": 20});
    let mut messages = messages.into_iter().peekable();
    while messages.peek().is_some() {
        let some = Value::from_iter(messages.by_ref().take(2000));
        let request = json!({"messages": some, "settings": settings});
        topic.ask("send", request).await;
    }
}

/// `more` is the file's other sections.
async fn reading(topic: &Topic, more: &str) -> World {
    let source = topic.keys();
    World::new(&format!(
        "journal: {{shards: {SHARDS}}}\nsources: {{accounts: {{kafka: {{{source}}}}}}}\n{more}"
    ))
    .await
}

pub async fn capture(events: usize) -> Value {
    let topic = Kafka::at_full_speed().await.topic(PARTITIONS).await;
    let message = |number: usize| json!({"key": number.to_string(), "value": rig::fields(number)});
    fill(&topic, "none", (0..events).map(message)).await;
    let world = reading(&topic, "").await;
    let (handoff, peak) = rig::capture(&world, events).await;
    let mut result = beside(handoff, Bare::beside(&world).await.capture(events).await);
    result["edge_mib"] = peak.into();
    result
}

/// The bare client only takes the messages from NATS, one at a time on each shard.
pub async fn drain(window: usize, events: usize) -> Value {
    let kafka = Kafka::at_full_speed().await;
    let topic = kafka.topic(PARTITIONS).await;
    // The broker's code for writes is slow until it has run for a while.
    let (warm_up, single) = (kafka.topic(PARTITIONS).await, json!({"batch.size": 0}));
    let messages = Value::from_iter((0..events / 3).map(|number| json!({"value": {"n": number}})));
    let request = json!({"messages": messages, "settings": single});
    warm_up.ask("send", request).await;

    let to = format!("{{kafka: {{{}}}}}, window: {window}", topic.keys());
    let world = speed::backlog(1, 1, &to, events).await;
    let worker = world.worker();
    let handoff = speed::acknowledged(&world, events).await;
    eventually("every message", async || topic.written().await == events).await;
    let peak = rig::peak_mib(worker.id());
    drop((worker, topic, warm_up, kafka));
    let bare = Bare::beside(&world).await;
    bare.capture(events).await;
    let mut result = beside(handoff, bare.drain(1, events).await);
    result["worker_mib"] = peak.into();
    result
}

/// The peaks of an edge and a worker that take a backlog from one topic to another. zstd shrinks it
/// many times over, so that each fetch holds far more than it seems to.
pub async fn memory(events: usize) -> Value {
    let kafka = Kafka::at_full_speed().await;
    let mut peaks = json!({});
    for (name, count, bytes) in [("tiny", events * 2, 0), ("30_kb", events / 10, 30_000)] {
        let (from, to) = (kafka.topic(64).await, kafka.topic(PARTITIONS).await);
        let text = "x".repeat(bytes);
        let message = |n: usize| json!({"key": n.to_string(), "value": {"text": text}});
        fill(&from, "zstd", (0..count).map(message)).await;
        let route = format!(
            "{{from: [accounts], start: earliest, window: 1024, to: {{kafka: {{{}}}}}}}",
            to.keys()
        );
        let world = reading(&from, &format!("routes: {{r0: {route}}}")).await;
        let (_, edge) = rig::capture(&world, count).await;
        let worker = world.worker();
        speed::acknowledged(&world, count).await;
        peaks[name] = json!({"edge": edge, "worker": rig::peak_mib(worker.id())});
    }
    peaks
}
