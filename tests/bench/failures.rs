//! How soon bad events are told from a bad target, with the real timers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::rig;
use crate::rounded;
use crate::speed::{self, HTTP};
use crate::support::{Reply, World};

const MINUTE: Duration = Duration::from_secs(60);

pub async fn all() -> Value {
    let (bad_gateway, unavailable, healthy, outage) = tokio::join!(
        seconds_to_case(502),
        seconds_to_case(503),
        seconds_past_bad_records(),
        calls_in_an_outage(),
    );
    json!({
        "case_for_502_seconds": bad_gateway,
        "case_for_503_seconds": unavailable,
        "past_1000_bad_seconds": healthy,
        "outage_calls_a_second": outage,
    })
}

fn number(event: &Value) -> u64 {
    event["fields"]["NumberOfEmployees"].as_u64().unwrap()
}

fn seconds_since_first_call(world: &World) -> f64 {
    rounded(
        world.receiver.requests()[0].arrived.elapsed().as_secs_f64(),
        1,
    )
}

/// One record always gets this status, and 200 others are accepted.
async fn seconds_to_case(status: u16) -> f64 {
    let world = speed::backlog(1, 1, HTTP, 201).await;
    world.receiver.respond(move |request| {
        Reply::status(if number(&request.json) == 0 {
            status
        } else {
            200
        })
    });
    let cases = rig::stream(&world, "KV_crm-cases").await;
    let _worker = world.worker();
    rig::rate(1, async || {
        cases.get_info().await.unwrap().state.messages as usize
    })
    .await;
    seconds_since_first_call(&world)
}

/// 1,000 records always get 500, and 640 healthy ones follow them.
async fn seconds_past_bad_records() -> f64 {
    let world = speed::backlog(1, 1, HTTP, 1640).await;
    let accepted = Arc::new(AtomicUsize::new(0));
    let counted = accepted.clone();
    world.receiver.respond(move |request| {
        if number(&request.json) < 1000 {
            return Reply::status(500);
        }
        counted.fetch_add(1, Relaxed);
        Reply::ok()
    });
    let _worker = world.worker();
    rig::rate(640, async || accepted.load(Relaxed)).await;
    seconds_since_first_call(&world)
}

/// Every call gets 500. Gives the rate in the first minute, and in the second.
async fn calls_in_an_outage() -> [f64; 2] {
    let world = speed::backlog(1, 1, HTTP, 3000).await;
    world.receiver.respond(|_| Reply::status(500));
    let _worker = world.worker();
    let calls = world.receiver.request_counter("/");
    rig::rate(1, async || calls()).await;
    tokio::time::sleep(2 * MINUTE).await;
    let times: Vec<Instant> = world
        .receiver
        .requests()
        .iter()
        .map(|request| request.arrived)
        .collect();
    [0, 1].map(|minute| {
        let is_within = |time: &&Instant| (**time - times[0]).as_secs() / 60 == minute;
        rounded(times.iter().filter(is_within).count() as f64 / 60.0, 1)
    })
}
