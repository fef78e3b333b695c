//! A NATS node that is away when a consumer is reset keeps that consumer's old position.

use serde_json::{Value, json};

use crate::support::{Nats, Process, World, eventually};

/// The second lot is enough for a snapshot, and has fewer events than the first.
const LOTS: [usize; 2] = [3000, 2500];

fn file(window: u32) -> String {
    format!(
        "journal: {{shards: 1}}\n\
         sources: {{accounts: {{topic: /data/AccountChangeEvent, start: earliest}}}}\n\
         routes: {{erp: {{from: [accounts], window: {window}, to: {{http: {{url: $RECEIVER}}}}}}}}"
    )
}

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
    /// It is gone before the node is back, so the next worker must mend.
    ResetsAndStops,
}

/// Delivers the first lot, and the second without n2. Gives the edge and the second lot's worker.
async fn deliver_while_a_node_is_away(window: u32) -> (World, Process, Process) {
    let mut world = World::with(Default::default(), Nats::cluster().await, &file(64)).await;
    let edge = world.edge();
    let mut worker = world.worker();
    deliver(&world, LOTS[0]).await;
    worker.terminate().await;

    world.nats.nodes[2].process.terminate().await;
    // A node that has just started does not leave ten seconds between snapshots.
    for node in &mut world.nats.nodes[..2] {
        node.process.terminate().await;
        node.restart().await;
    }
    world.configure(&file(window));
    let worker = world.worker();
    deliver(&world, LOTS[1]).await;
    (world, edge, worker)
}

async fn nothing_is_repeated(successor: Successor) {
    let window = match successor {
        Successor::Resumes => 64,
        _ => 63,
    };
    let (mut world, _edge, mut worker) = deliver_while_a_node_is_away(window).await;
    if matches!(successor, Successor::Resumes | Successor::ResetsAndStops) {
        worker.terminate().await;
    }
    if successor == Successor::ResetsAndStops {
        worker = world.worker();
    }
    world.nats.nodes[2].restart().await;
    if matches!(
        successor,
        Successor::ResetsAndMends | Successor::ResetsAndStops
    ) {
        eventually("a claim that reaches every replica", async || {
            // A node that is starting can answer with a blank state.
            let sent = info(&world).await["delivered"].take();
            sent["consumer_seq"] == 0 && sent["stream_seq"].as_u64() > Some(0)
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
async fn a_replica_that_missed_a_reset_is_mended_by_the_next_owner() {
    nothing_is_repeated(Successor::ResetsAndStops).await;
}

#[tokio::test]
async fn a_replica_that_leads_before_it_is_mended_is_warned_of() {
    let (mut world, _edge, mut worker) = deliver_while_a_node_is_away(63).await;
    worker.terminate().await;
    world.nats.nodes[2].restart().await;
    lead(&world, "n2").await;
    world.worker().logged("NATS node n2 was away").await;
}

#[tokio::test]
async fn a_replay_is_refused_while_a_node_is_away() {
    let mut world = World::with(Default::default(), Nats::cluster().await, &file(1)).await;
    let _programs = (world.edge(), world.worker());
    deliver(&world, 3).await;
    world.nats.nodes[2].process.terminate().await;
    let replay = ["replay", "--route", "erp", "--all", "--yes"];
    eventually("the others to notice", async || {
        let replicas = info(&world).await["cluster"]["replicas"].to_string();
        replicas.contains(r#""offline":true"#)
    })
    .await;
    let refused = world.handoff(&replay).await;
    refused.fails(1, "NATS node n2 is away");
    deliver(&world, 1).await;
    assert_eq!(world.receiver.accepted().len(), 4);

    world.nats.nodes[2].restart().await;
    eventually("the replay", async || {
        world.handoff(&replay).await.code == Some(0)
    })
    .await;
    world.receiver.wait_for(8).await;
}

#[tokio::test]
async fn a_takeover_leaves_nothing_for_a_replica_to_miss() {
    nothing_is_repeated(Successor::Resumes).await;
}

#[tokio::test]
async fn a_takeover_without_a_reset_begins_with_what_was_in_flight() {
    let mut world = World::with(Default::default(), Nats::cluster().await, &file(8)).await;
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
