//! What an operator sees and does: metrics, traces, `status`, `events show`, `replay` and the `nats` CLI.

mod cookbook;
mod events;
mod metrics;
mod replay;
mod status;
mod traces;

use handoff_edge::Janitor;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::{Inspector, Process, Received, Reply, World, eventually_some};

const ACCOUNTS: &str = "accounts: {topic: /data/AccountChangeEvent}";
const ERP: &str = "erp: {from: [accounts], to: {http: {url: $RECEIVER/erp}}}";

/// `routes` is the inside of a YAML flow mapping.
fn yaml(routes: &str) -> String {
    format!("journal: {{shards: 4}}\nsources: {{{ACCOUNTS}}}\nroutes: {{{routes}}}")
}

async fn started(world: &World) -> Process {
    let handoff = world.run();
    world.subscribed(1).await;
    handoff
}

fn account(world: &World, name: &str) -> String {
    world.sim.create("Account", json!({"Name": name})).unwrap()
}

fn rename(world: &World, id: &str, name: &str) {
    world.sim.update(id, json!({"Name": name})).unwrap();
}

fn refuse_bad(request: &Received) -> Reply {
    if request.json["fields"]["Name"] == "bad" {
        Reply::status(422)
    } else {
        Reply::ok()
    }
}

/// Waits for a status that passes a test.
async fn status_when(world: &World, what: &str, test: impl Fn(&Value) -> bool) -> Value {
    eventually_some(what, async || {
        Some(world.handoff(&["status", "--json"]).await.json()).filter(&test)
    })
    .await
}

async fn drained(world: &World) {
    let is_drained = |status: &Value| {
        status["routes"]
            .as_array()
            .unwrap()
            .iter()
            .all(|route| route["backlog"] == 0)
    };
    status_when(world, "the backlog to drain", is_drained).await;
}

fn kinds(status: &Value) -> Vec<&str> {
    status["problems"]
        .as_array()
        .unwrap()
        .iter()
        .map(|problem| problem["kind"].as_str().unwrap())
        .collect()
}

/// Does now what retention would do in a month.
async fn sweep(world: &World) {
    let Inspector {
        config, journal, ..
    } = Inspector::new(world).await;
    let later = Timestamp::now() + SignedDuration::from_hours(30 * 24);
    Janitor::new(&config)
        .unwrap()
        .sweep(&journal, later)
        .await
        .unwrap();
}
