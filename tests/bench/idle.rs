//! What an installation costs while nothing happens.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use crate::rig::{self, STDOUT};
use crate::rounded;
use crate::support::World;

const SETTLE: Duration = Duration::from_secs(15);
const WATCH: Duration = Duration::from_secs(60);
/// Linux reports processor time in hundredths of a second.
const TICKS_A_SECOND: f64 = 100.0;

pub async fn one_route() -> Value {
    watch(&rig::world(1, 1, STDOUT, "earliest").await, 1).await
}

pub async fn thirty_routes() -> Value {
    let world = rig::world(1, 0, STDOUT, "earliest").await;
    let mut yaml = "sources:\n".to_owned();
    for source in 0..50 {
        yaml += &format!("  s{source}: {{topic: /data/AccountChangeEvent}}\n");
    }
    yaml += "routes:\n";
    for route in 0..30 {
        let other = 30 + route % 20;
        yaml += &format!("  r{route}: {{from: [s{route}, s{other}], to: {STDOUT}}}\n");
    }
    world.configure(&yaml);
    watch(&world, 50).await
}

/// `handoff run` and its server together.
async fn watch(world: &World, sources: usize) -> Value {
    let handoff = world.run();
    handoff.owning("32 of 32").await;
    world.subscribed(sources).await;
    tokio::time::sleep(SETTLE).await;
    let server = world.nats.nodes[0].process.id();
    let read = || {
        let written = bytes_written(handoff.id()) + bytes_written(server);
        [written, ticks(handoff.id()), ticks(server)]
    };
    let before = read();
    tokio::time::sleep(WATCH).await;
    let after = read();
    let rate = |index: usize| (after[index] - before[index]) as f64 / WATCH.as_secs_f64();
    let percent = |index| rounded(100.0 * rate(index) / TICKS_A_SECOND, 1);
    json!({
        "disk_gib_a_day": rounded(rate(0) * 86_400.0 / f64::from(1 << 30), 2),
        "handoff_percent_of_a_core": percent(1),
        "server_percent_of_a_core": percent(2),
    })
}

fn bytes_written(process: u32) -> u64 {
    let io = fs::read_to_string(format!("/proc/{process}/io")).unwrap();
    let count = io
        .lines()
        .find_map(|line| line.strip_prefix("write_bytes: "));
    count.unwrap().parse().unwrap()
}

/// The processor time that a process has used, in its own code and in the kernel.
fn ticks(process: u32) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    fields
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<u64>().unwrap())
        .sum()
}
