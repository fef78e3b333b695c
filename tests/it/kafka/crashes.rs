//! kill -9 of the broker and of Handoff. Tests that stop a broker have one of their own.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::process::Command;

use serde_json::{Value, json};

use super::target::{numbers_in, relaying};
use super::{assert_each_once_in_order, new_topic, numbered, numbers, reading};
use crate::sources::rig::column;
use crate::support::{Kafka, Process, Proxy, Topic, World, eventually};

fn start_through(proxy: &Proxy, world: &World, program: &str) -> Process {
    let yaml = fs::read_to_string(world.dir.path().join("handoff.yaml")).unwrap();
    let file = world.write("held.yaml", &yaml.replace(&world.nats.url(), &proxy.url()));
    Process::spawn(world.command(program).arg("-c").arg(file))
}

#[tokio::test]
async fn a_broker_that_is_killed_at_each_step_loses_nothing_and_repeats_nothing() {
    let kafka = Kafka::start().await;
    let (from, to) = (kafka.topic(3).await, kafka.topic(3).await);
    let keys = format!("{}, timeout: 2m", to.keys());
    let world = relaying(&from, &keys, "transform: .fields").await;

    // Messages have been fetched and not yet journaled.
    let proxy = Proxy::start(&world.nats, |subject| subject.starts_with("crm.journal.")).await;
    from.send(numbered(0..300)).await;
    let mut edge = start_through(&proxy, &world, "handoff-edge");
    eventually("the first write", async || proxy.is_holding()).await;
    kafka.kill();
    // They are journaled, and can be neither committed to the group nor delivered.
    proxy.release();
    numbers(&world, 1).await;
    let _worker = world.worker();
    edge.logged("cannot reach Kafka").await;
    let status = world.handoff(&["status"]).await.stdout;
    assert!(status.contains("cannot reach Kafka"), "{status}");
    kafka.restart().await;

    // Writes are in flight, in both directions.
    from.send(numbered(300..1000)).await;
    eventually("some deliveries", async || to.written().await > 310).await;
    kafka.restart().await;
    from.send(numbered(1000..1010)).await;

    assert_each_once_in_order(numbers(&world, 1010).await, 1010);
    assert_each_once_in_order(numbers_in(&to.read(1010).await), 1010);
    from.has_no_lag("crm-feed").await;
    assert_eq!(world.losses().await.len(), 0);
}

#[tokio::test]
async fn a_broker_that_hangs_past_the_timeout_is_reported_and_heals() {
    let kafka = Kafka::start().await;
    let (from, to) = (new_topic(1).await, kafka.topic(1).await);
    let keys = format!("{}, timeout: 1s", to.keys());
    let world = relaying(&from, &keys, "transform: .fields").await;
    let back = reading(&to, "").await;
    let (mut handoff, mut reader) = (world.run(), back.edge());
    from.send(numbered(0..10)).await;
    numbers(&back, 10).await;

    kafka.set_frozen(true);
    from.send(numbered(10..40)).await;
    handoff.logged("route out: ").await;
    reader.logged("source feed: ").await;
    kafka.set_frozen(false);

    let has_all = async || first_copies(&to.read(0).await).len() == 40;
    eventually("every message", has_all).await;
    let messages = to.read(0).await;
    assert_each_once_in_order(first_copies(&messages), 40);
    assert_eq!(
        numbers(&back, messages.len()).await[..messages.len()],
        numbers_in(&messages)
    );
}

/// The numbers without their repeats, each of which must have its first copy's key and directly
/// follow it among its key's messages.
fn first_copies(messages: &[Value]) -> Vec<usize> {
    let mut last_of_key = HashMap::new();
    let is_first = |message: &&Value| {
        let event = &message["headers"]["Idempotency-Key"];
        last_of_key
            .insert(message["key"].to_string(), event.clone())
            .as_ref()
            != Some(event)
    };
    numbers_in(&Vec::from_iter(messages.iter().filter(is_first).cloned()))
}

#[tokio::test]
async fn a_worker_that_is_killed_before_its_ack_repeats_only_that_message_under_the_same_key() {
    let (from, to) = (new_topic(1).await, new_topic(3).await);
    let keys = format!("{}, timeout: 2s", to.keys());
    let world = relaying(&from, &keys, "transform: .fields").await;
    from.send(numbered(0..100)).await;
    let _edge = world.edge();
    numbers(&world, 100).await;
    for step in [1, 7, 20] {
        let mut acks = 0;
        let proxy = Proxy::start(&world.nats, move |subject| {
            acks += usize::from(subject.starts_with("$JS.ACK."));
            acks == step
        })
        .await;
        let mut worker = start_through(&proxy, &world, "handoff-worker");
        eventually("the chosen ack", async || proxy.is_holding()).await;
        worker.kill();
        world.expire_leases("shard.>").await;
    }
    let _worker = world.worker();
    eventually("every message", async || {
        first_copies(&to.read(0).await).len() >= 100
    })
    .await;
    let messages = to.read(0).await;
    assert!(messages.len() > 100);
    assert_each_once_in_order(first_copies(&messages), 100);
}

/// Copies the broker's data as it is now.
async fn back_up(kafka: &Kafka) {
    kafka.set_frozen(true);
    let mut copy = Command::new("cp");
    copy.arg("-R")
        .args([kafka.file("data"), kafka.file("copy")]);
    Process::run(&mut copy).await.success();
    kafka.set_frozen(false);
}

/// Starts the broker again from that copy.
async fn restore(kafka: &Kafka) {
    kafka.kill();
    fs::remove_dir_all(kafka.file("data")).unwrap();
    fs::rename(kafka.file("copy"), kafka.file("data")).unwrap();
    kafka.restart().await;
}

#[tokio::test]
async fn a_rewind_leaves_no_old_value_on_top_of_a_newer_one() {
    let kafka = Kafka::start().await;
    let topic = kafka.topic(1).await;
    let world = reading(&topic, "start: latest").await;
    let of_one_key = |numbers: Range<usize>| {
        Vec::from_iter(numbers.map(|n| json!({"key": "k", "value": {"n": n}})))
    };
    topic.send(of_one_key(0..1)).await;
    let mut edge = world.edge();
    topic.has_no_lag("crm-feed").await;
    topic.send(of_one_key(1..2)).await;
    back_up(&kafka).await;
    topic.send(of_one_key(2..3)).await;
    assert_eq!(numbers(&world, 2).await, [1, 2]);
    edge.terminate().await;

    restore(&kafka).await;
    let _edge = world.edge();
    // The first message was never journaled, and would otherwise be the key's last.
    let numbers = numbers(&world, 4).await;
    assert_eq!(numbers, [1, 2, 0, 1]);
}

#[tokio::test]
async fn a_broker_that_is_restored_from_an_older_copy_is_read_again_without_repeats() {
    let kafka = Kafka::start().await;
    let (shorter, longer) = (kafka.topic(1).await, kafka.topic(1).await);
    let world = reading(&shorter, "").await;
    world.configure(&format!(
        "sources: {{shorter: {{kafka: {{{}}}}}, longer: {{kafka: {{{}}}}}}}",
        shorter.keys(),
        longer.keys()
    ));
    let send = async |topic: &Topic, numbers| topic.send(numbered(numbers)).await;
    tokio::join!(send(&shorter, 0..3), send(&longer, 100..103));
    back_up(&kafka).await;
    tokio::join!(send(&shorter, 3..6), send(&longer, 103..106));
    let mut edge = world.edge();
    numbers(&world, 12).await;
    edge.terminate().await;

    restore(&kafka).await;
    tokio::join!(send(&shorter, 6..7), send(&longer, 106..111));
    let _edge = world.edge();
    shorter.has_no_lag("crm-shorter").await;
    longer.has_no_lag("crm-longer").await;
    let mut numbers = numbers(&world, 18).await;
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter((0..7).chain(100..111)));
    let losses = column(&world.losses().await, "/cause").to_string();
    assert_eq!(
        losses.matches("goes back to offset 0").count(),
        2,
        "{losses}"
    );
}
