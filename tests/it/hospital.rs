//! One bad record costs one record. Each change sets `NumberOfEmployees`, by which these tests know it.

mod bulk;
mod catching_up;
mod commands;
mod crashes;
mod evidence;
mod limits;
mod policies;
mod rename;
mod replays;
mod retries;
mod routes;
mod stores;
mod unknown;

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Output, Process, Received, Reply, World, eventually, eventually_some};

/// One shard, so that whatever is held up is in the way of everything else. `more` goes into the route.
fn file(more: &str) -> String {
    format!(
        "journal: {{shards: 1}}\nsources: {{accounts: {{topic: /data/AccountChangeEvent, start: earliest}}}}\n\
         routes:\n  erp: {{from: [accounts], to: {{http: {{url: $RECEIVER}}}}, {more}}}\n"
    )
}

fn number(event: &Value) -> u64 {
    event["fields"]["NumberOfEmployees"].as_u64().unwrap()
}

fn create(world: &World, number: u64) -> String {
    world
        .sim
        .create(
            "Account",
            json!({"Name": "Acme", "NumberOfEmployees": number}),
        )
        .unwrap()
}

fn update(world: &World, id: &str, number: u64) {
    world
        .sim
        .update(id, json!({"NumberOfEmployees": number}))
        .unwrap();
}

fn refuse(world: &World, status: u16, is_bad: impl Fn(u64) -> bool + Send + 'static) {
    let refusal = move |number| Reply::status(status).body(format!("{number} is no good"));
    world.receiver.respond(move |request| {
        Some(number(&request.json))
            .filter(|n| is_bad(*n))
            .map_or_else(Reply::ok, refusal)
    });
}

fn mend(world: &World) {
    world.receiver.respond(|_| Reply::ok());
}

fn tries(world: &World, wanted: u64) -> Vec<Received> {
    world
        .receiver
        .requests()
        .into_iter()
        .filter(|request| number(&request.json) == wanted)
        .collect()
}

/// Waits for as many events as expected, and checks that they are the ones.
async fn arrived(world: &World, expected: &[u64]) -> Vec<Value> {
    let accepted = world.receiver.wait_for(expected.len()).await;
    assert_eq!(accepted.iter().map(number).collect::<Vec<_>>(), expected);
    accepted
}

/// The first call gets this status and a `Retry-After`. A slow machine can only lengthen the wait.
async fn assert_honours_retry_after(status: u16, seconds: u64) {
    let world = World::new(&file("")).await;
    let mut refusal = Some(Reply::status(status).header("retry-after", &seconds.to_string()));
    world
        .receiver
        .respond(move |_| refusal.take().unwrap_or_else(Reply::ok));
    create(&world, 1);
    let _handoff = world.run();
    arrived(&world, &[1]).await;
    let requests = world.receiver.requests();
    assert!(requests[1].arrived - requests[0].arrived >= Duration::from_secs(seconds));
}

async fn hospital(world: &World, line: &str) -> Output {
    world
        .handoff(
            &["hospital"]
                .into_iter()
                .chain(line.split(' '))
                .collect::<Vec<_>>(),
        )
        .await
}

async fn list(world: &World, filters: &str) -> Vec<Value> {
    serde_json::from_value(
        hospital(world, format!("list --json {filters}").trim())
            .await
            .json(),
    )
    .unwrap()
}

/// Waits until exactly this many cases are in the state.
async fn cases(world: &World, state: &str, count: usize) -> Vec<Value> {
    let listed = async || {
        let stdout = hospital(world, &format!("list --json --state {state}"))
            .await
            .stdout;
        serde_json::from_str::<Vec<Value>>(&stdout)
            .ok()
            .filter(|cases| cases.len() == count)
    };
    eventually_some(&format!("{count} cases in {state}"), listed).await
}

async fn parked(world: &World) -> usize {
    let subjects = world.nats.subjects("crm-hospital", ">").await;
    subjects
        .iter()
        .filter(|(subject, _)| !subject.ends_with(".owner"))
        .map(|(_, count)| count)
        .sum()
}

/// Record A has had changes 1, 2 and 3, of which the target refuses 2. Record B's change, 11, has gone past them.
struct Blocked {
    world: World,
    handoff: Process,
    a: String,
    case: String,
}

impl Blocked {
    async fn new() -> Self {
        let world = World::new(&file("")).await;
        let a = story(&world);
        let handoff = world.run();
        arrived(&world, &[1, 11]).await;
        let case = cases(&world, "permanent_error", 1).await[0]["id"].to_string();
        Self {
            world,
            handoff,
            a,
            case,
        }
    }

    async fn ask(&self, line: &str) -> Output {
        hospital(&self.world, &format!("{line} {}", self.case)).await
    }
}

fn story(world: &World) -> String {
    refuse(world, 422, |number| number == 2);
    let a = create(world, 1);
    update(world, &a, 2);
    update(world, &a, 3);
    create(world, 11);
    a
}
