//! Stores that are damaged, missing, full or limited.

mod hospital;
mod journal;
mod limits;
mod own_server;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{
    Damage, Inspector, Nats, Process, Reply, World, eventually, eventually_some, stream_folder,
};

const ACCOUNTS: &str = "journal: {shards: 2}\n\
    sources: {accounts: {topic: /data/AccountChangeEvent, start: earliest}}\n\
    routes: {erp: {from: [accounts], to: {http: {url: $RECEIVER}}}}\n";
const JOBS: &str = "journal: {shards: 2}\nsources: {jobs: {queue: {stream: JOBS}}}\n\
    routes: {erp: {from: [jobs], to: {http: {url: $RECEIVER}}}}\n";

/// The text by which a test finds an event, in the store's files too.
fn name(number: usize) -> String {
    format!("name-{number}-")
}

fn create(world: &World, number: usize) -> String {
    let fields = json!({"Name": name(number)});
    world.sim.create("Account", fields).unwrap()
}

/// Makes the stream `JOBS`, if it is not there, and sends it messages with this much padding.
async fn send_jobs(world: &World, numbers: std::ops::Range<usize>, padding: usize) {
    let jetstream = world.nats.jetstream().await;
    let config = async_nats::jetstream::stream::Config {
        name: "JOBS".into(),
        subjects: vec!["jobs".into()],
        ..Default::default()
    };
    jetstream.get_or_create_stream(config).await.unwrap();
    for number in numbers {
        let message = json!({"Name": name(number), "padding": "x".repeat(padding)});
        let job = json!({"recordType": "Job", "message": message}).to_string();
        let sent = jetstream.publish("jobs", job.into()).await.unwrap();
        sent.await.unwrap();
    }
}

/// The names that the target has accepted, in order.
fn delivered(world: &World) -> Vec<String> {
    let name = |event: &Value| Some(event["fields"]["Name"].as_str()?.to_owned());
    world.receiver.accepted().iter().filter_map(name).collect()
}

async fn delivers(world: &World, numbers: std::ops::Range<usize>) {
    let wanted: BTreeSet<String> = numbers.map(name).collect();
    eventually("every name", async || {
        wanted.is_subset(&delivered(world).into_iter().collect())
    })
    .await;
}

/// Stops the server in good order, damages a stream where it has `text`, and starts it again.
async fn damage(world: &mut World, stream: &str, damage: Damage, text: &str) {
    let node = &mut world.nats.nodes[0];
    node.process.terminate().await;
    assert!(damage.strike(&stream_folder(&node.store(), stream), text));
    node.restart().await;
}

async fn first_loss(world: &World) -> Value {
    eventually_some("a loss", async || world.losses().await.into_iter().next()).await
}

async fn remake(world: &World) -> String {
    let remade = world.handoff(&["stores", "remake", "--yes"]).await;
    remade.success()
}
