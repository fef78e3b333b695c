//! What routes do: jq, lookups, HTTP and NATS targets, tasks, writeback and notifications.

mod answers;
mod erp;
mod mapping;
mod targets;

use serde_json::{Value, json};

use crate::support::{Process, World, eventually_some};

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
