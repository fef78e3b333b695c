//! `handoff erase`, of few records and of many, in a small journal and in a large one.

use std::time::Instant;

use serde_json::{Map, Value};

use crate::rig::STDOUT;
use crate::support::{Inspector, World};
use crate::{rounded, speed};

/// The seconds that 1, 100 and 1,000 records take, among this many events and among a tenth of them.
pub async fn seconds(most: usize) -> Value {
    let mut results = Map::new();
    for events in [most / 10, most] {
        results.insert(format!("among_{events}"), among(events).await);
    }
    results.into()
}

async fn among(events: usize) -> Value {
    let world = speed::backlog(1, 1, STDOUT, events).await;
    let ids = Vec::from_iter(world.sim.records("Account").unwrap().into_keys());
    let mut results = Map::new();
    for (first, records) in [1, 100, 1000].into_iter().enumerate() {
        // Spread over the journal, and none twice.
        let step = events / 1000;
        let spread = ids.iter().skip(first).step_by(step * (1000 / records));
        let chosen = Vec::from_iter(spread.map(String::as_str).take(records));
        results.insert(records.to_string(), timed(&world, &chosen).await.into());
    }
    results.into()
}

async fn timed(world: &World, ids: &[&str]) -> f64 {
    let Inspector { journal, .. } = Inspector::new(world).await;
    let messages = async || journal.events().usage().await.unwrap().messages;
    let before = messages().await;
    let began = Instant::now();
    // Not `World::handoff`, which gives up sooner than a slow disk would.
    let mut command = world.command("handoff");
    let output = command.args(["erase", "--yes"]).args(ids).output().unwrap();
    let seconds = began.elapsed().as_secs_f64();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(before - messages().await, ids.len() as u64);
    rounded(seconds, 1)
}
