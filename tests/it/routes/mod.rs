//! What routes do: jq, lookups, HTTP and NATS targets, tasks, writeback and notifications.

mod answers;
mod completion;
mod erp;
mod links;
mod mapping;
mod replies;
mod reports;
mod targets;

use handoff_sim::Change;
use serde_json::{Value, json};

use crate::support::{Process, World, eventually, eventually_some};

/// A world with the source `accounts` and the route `erp`, running. `route` is the inside of a YAML flow mapping.
async fn running(route: &str, more: &str) -> (World, Process) {
    let world = configured(route, more).await;
    let handoff = start(&world).await;
    (world, handoff)
}

/// Starts `handoff run`, and waits until it would see a change.
async fn start(world: &World) -> Process {
    let handoff = world.run();
    world.subscribed(1).await;
    handoff
}

async fn configured(route: &str, more: &str) -> World {
    let sources = "sources: {accounts: {topic: /data/ChangeEvents}}";
    World::new(&format!(
        "journal: {{shards: 8}}\n{sources}\nroutes: {{erp: {{from: [accounts], {route}}}}}\n{more}"
    ))
    .await
}

fn account(world: &World, name: &str) -> String {
    world.sim.create("Account", json!({"Name": name})).unwrap()
}

/// A record that was in the org before Handoff was.
fn existing(world: &World, object: &str, fields: Value) -> String {
    world
        .sim
        .commit(Change::create(object, fields).silent())
        .unwrap()
}

/// Each request so far, as its method and path.
fn calls(world: &World) -> Vec<String> {
    let requests = world.receiver.requests();
    requests
        .iter()
        .map(|request| format!("{} {}", request.method, request.path))
        .collect()
}

/// Waits until the edge has journaled every change so far, and the routes have finished with them.
async fn drained(world: &World) {
    let marker = world
        .sim
        .create("Product2", json!({"Name": "marker"}))
        .unwrap();
    let is_journaled = async || world.handoff(&["events", "show", &marker]).await.code == Some(0);
    eventually("the marker to be journaled", is_journaled).await;
    eventually("the backlogs to empty", async || {
        let status = world.handoff(&["status", "--json"]).await.stdout;
        let status: Value = serde_json::from_str(&status).unwrap();
        let routes = status["routes"].as_array().unwrap();
        routes
            .iter()
            .all(|route| route["backlog"] == 0 && route["parkedEvents"] == 0)
    })
    .await;
}

/// Waits for exactly this many cases in a state.
async fn cases(world: &World, state: &str, count: usize) -> Vec<Value> {
    eventually_some(&format!("{count} cases in {state}"), async || {
        let listed = world
            .handoff(&["hospital", "list", "--json", "--state", state])
            .await
            .stdout;
        serde_json::from_str::<Vec<Value>>(&listed)
            .ok()
            .filter(|cases| cases.len() == count)
    })
    .await
}

/// Waits until a field of a record in the org is not null, and gives it.
async fn written(world: &World, id: &str, field: &str) -> Value {
    let value = async || {
        world
            .sim
            .record(id)?
            .get(field)
            .filter(|value| !value.is_null())
            .cloned()
    };
    eventually_some(&format!("{field} to be written back"), value).await
}
