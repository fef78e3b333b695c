//! A NATS node that is away when a consumer is reset keeps that consumer's old position.

use serde_json::{Value, json};

use crate::support::{Nats, World, eventually};

/// The second lot is enough for a snapshot, and has fewer events than the first.
const LOTS: [usize; 2] = [3000, 2500];

async fn api(world: &World, verb: &str, body: Value) -> Value {
    let subject = format!("$JS.API.CONSUMER.{verb}.crm-journal.erp-0");
    let client = world.nats.client().await;
    let reply = client.request(subject, body.to_string().into()).await;
    reply.map_or(Value::Null, |reply| {
        serde_json::from_slice(&reply.payload).unwrap()
    })
}

async fn info(world: &World) -> Value {
    api(world, "INFO", json!({})).await
}

async fn lead(world: &World, node: &str) {
    eventually("the node to lead", async || {
        let leader = info(world).await["cluster"]["leader"].take();
        if leader.is_string() && leader != node {
            api(
                world,
                "LEADER.STEPDOWN",
                json!({"placement": {"preferred": node}}),
            )
            .await;
        }
        leader == node
    })
    .await;
}

async fn deliver(world: &World, count: usize) {
    let expected = world.receiver.accepted().len() + count;
    for _ in 0..count {
        world
            .sim
            .create("Account", json!({"Name": "Acme"}))
            .unwrap();
    }
    world.receiver.wait_for(expected).await;
    eventually("the acks", async || {
        let info = info(world).await;
        info["num_pending"] == 0 && info["num_ack_pending"] == 0
    })
    .await;
}

/// What the worker that takes over while a node is away does before that node leads.
#[derive(PartialEq)]
enum Successor {
    /// It needs no reset, and is gone before the node is back.
    Resumes,
    /// These have another window, for which they reset the consumer.
    ResetsAndStays,
    ResetsAndMends,
}

async fn nothing_is_repeated(successor: Successor) {
    let mut file = "journal: {shards: 1}\n\
                sources: {accounts: {topic: /data/AccountChangeEvent, start: earliest}}\n\
                routes: {erp: {from: [accounts], window: 64, to: {http: {url: $RECEIVER}}}}"
        .to_owned();
    let mut world = World::with(Default::default(), Nats::cluster().await, &file).await;
    let _edge = world.edge();
    let mut worker = world.worker();
    deliver(&world, LOTS[0]).await;
    worker.terminate().await;

    world.nats.nodes[2].process.terminate().await;
    // A node that has just started does not leave ten seconds between snapshots.
    for node in &mut world.nats.nodes[..2] {
        node.process.terminate().await;
        node.restart().await;
    }
    if successor != Successor::Resumes {
        file = file.replace("window: 64", "window: 63");
        world.configure(&file);
    }
    let mut worker = world.worker();
    deliver(&world, LOTS[1]).await;
    if successor == Successor::Resumes {
        worker.terminate().await;
    }
    world.nats.nodes[2].restart().await;
    if successor == Successor::ResetsAndMends {
        eventually("a claim that reaches every replica", async || {
            info(&world).await["delivered"]["consumer_seq"] == 0
        })
        .await;
        worker.terminate().await;
    }
    lead(&world, "n2").await;
    let _next = (successor != Successor::ResetsAndStays).then(|| world.worker());

    deliver(&world, 1).await;
    assert_eq!(world.receiver.accepted().len(), LOTS[0] + LOTS[1] + 1);
}

#[tokio::test]
async fn a_replica_that_missed_a_reset_does_not_take_its_route_back() {
    nothing_is_repeated(Successor::ResetsAndStays).await;
}

#[tokio::test]
async fn a_replica_that_missed_a_reset_is_mended_for_the_next_owner() {
    nothing_is_repeated(Successor::ResetsAndMends).await;
}

#[tokio::test]
async fn a_takeover_leaves_nothing_for_a_replica_to_miss() {
    nothing_is_repeated(Successor::Resumes).await;
}

#[tokio::test]
async fn a_takeover_without_a_reset_begins_with_what_was_in_flight() {
    let file = "journal: {shards: 1}\n\
                sources: {accounts: {topic: /data/AccountChangeEvent, start: earliest}}\n\
                routes: {erp: {from: [accounts], window: 8, to: {http: {url: $RECEIVER}}}}";
    let mut world = World::with(Default::default(), Nats::cluster().await, file).await;
    world.receiver.down().await;
    let _edge = world.edge();
    let mut worker = world.worker();
    let id = world.sim.create("Account", json!({"Name": "0"})).unwrap();
    let rename = |number: u32| {
        world
            .sim
            .update(&id, json!({"Name": number.to_string()}))
            .unwrap()
    };
    (1..5).for_each(rename);
    eventually("the events to be in flight", async || {
        info(&world).await["num_ack_pending"] == 5
    })
    .await;
    worker.terminate().await;
    (5..12).for_each(rename);

    world.receiver.up().await;
    let _worker = world.worker();
    let arrived = world.receiver.wait_for(12).await;
    let names = arrived
        .iter()
        .map(|event| event["fields"]["Name"].as_str().unwrap());
    assert_eq!(Vec::from_iter(names).join(" "), "0 1 2 3 4 5 6 7 8 9 10 11");
    let sent = info(&world).await["delivered"]["consumer_seq"].as_u64();
    assert!(sent >= Some(12 + 5), "it was reset");
}
