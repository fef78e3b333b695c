//! A NATS node that is away when a worker claims a consumer keeps that consumer's old position.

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

async fn nothing_is_repeated(keeps_worker: bool) {
    let file = "journal: {shards: 1}\n\
                sources: {accounts: {topic: /data/AccountChangeEvent, start: earliest}}\n\
                routes: {erp: {from: [accounts], window: 64, to: {http: {url: $RECEIVER}}}}";
    let mut world = World::with(Default::default(), Nats::cluster().await, file).await;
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
    let mut worker = world.worker();
    deliver(&world, LOTS[1]).await;
    world.nats.nodes[2].restart().await;
    if !keeps_worker {
        eventually("a claim that reaches every replica", async || {
            info(&world).await["delivered"]["consumer_seq"] == 0
        })
        .await;
        worker.terminate().await;
    }
    lead(&world, "n2").await;
    let _next = (!keeps_worker).then(|| world.worker());

    deliver(&world, 1).await;
    assert_eq!(world.receiver.accepted().len(), LOTS[0] + LOTS[1] + 1);
}

#[tokio::test]
async fn a_replica_that_missed_a_claim_does_not_take_its_route_back() {
    nothing_is_repeated(true).await;
}

#[tokio::test]
async fn a_replica_that_missed_a_claim_is_mended_for_the_next_owner() {
    nothing_is_repeated(false).await;
}
