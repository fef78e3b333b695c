//! Handoff beside bare JetStream, with the same server, messages and shards. Linux only, since it reads /proc.
#![allow(clippy::unwrap_used)]

mod bare;
mod camel;
mod commands;
mod connect;
mod console;
mod erase;
mod failover;
mod failures;
mod features;
mod hospital;
mod idle;
mod kafka;
mod metered;
mod rig;
mod scale;
mod speed;
#[path = "../it/support/mod.rs"]
pub mod support;

use clap::Parser;
use serde_json::{Map, Value, json};

use support::World;

const QUICK: [&str; 6] = [
    "capture",
    "drain",
    "mirror",
    "slow_target",
    "latency_p99_ms",
    "binary_mib",
];
const SLOW: &[&str] = &[
    "failures",
    "window_drain",
    "jq_drain",
    "window_jq_drain",
    "window_three_nodes",
    "window_slow_target",
    "window_mirror",
    "window_memory_mib",
    "idle_one_route",
    "idle_thirty_routes",
    "restart_seconds",
    "three_nodes_capture",
    "three_nodes_drain",
    "three_nodes_latency_p99_ms",
    "eight_routes",
    "failover_seconds",
    "three_nodes_failover_seconds",
    "memory_mib",
    "console_ms",
    "backfill",
    "open_cases",
    "many_cases",
    "search_seconds",
    "erase_seconds",
    "mirror_commands",
    "case_commands",
    "anypoint_capture",
    "anypoint_memory_mib",
    "salesforce_upserts",
    "camel",
    "kafka_capture",
    "kafka_drain",
    "window_kafka_drain",
    "kafka_memory_mib",
    "kafka_connect",
];

#[derive(Parser)]
#[command(name = "scripts/bench")]
struct Args {
    /// Fewer events, and only the main measures
    #[arg(long)]
    quick: bool,
    #[arg(long)]
    json: bool,
    /// Only these measures
    #[arg(value_parser = Vec::from_iter(all_measures()))]
    measures: Vec<String>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn all_measures() -> impl Iterator<Item = &'static str> {
    let routes = features::ROUTES.map(|(name, _)| name);
    [&QUICK, SLOW, &routes, &features::SOURCES]
        .concat()
        .into_iter()
}

#[tokio::main]
async fn main() {
    let args = Args::parse();
    let count = if args.quick { QUICK.len() } else { usize::MAX };
    let usual = all_measures().take(count).map(str::to_owned);
    let (events, runs) = if args.quick { (30_000, 1) } else { (60_000, 5) };
    let mut results = Map::new();
    for name in if args.measures.is_empty() {
        usual.collect()
    } else {
        args.measures
    } {
        let result = median(&name, events, runs).await;
        let line = format!(
            "{name:28} {}",
            result
                .to_string()
                .replace(['"', '{', '}'], "")
                .replace(':', " ")
                .replace(',', ", ")
        );
        if args.json {
            eprintln!("{line}")
        } else {
            println!("{line}")
        }
        results.insert(name, result);
    }
    if args.json {
        println!("{:#}", Value::from(results));
    }
}

/// A measure that has a ratio is made several times, and the round with the middle ratio is given, with their range.
async fn median(name: &str, events: usize, runs: usize) -> Value {
    let mut results = vec![measure(name, events).await];
    while results.len() < runs && results[0].get("ratio").is_some() {
        results.push(measure(name, events).await);
    }
    let ratio = |result: &Value| result["ratio"].as_f64().unwrap_or_default();
    results.sort_by(|one, other| ratio(one).total_cmp(&ratio(other)));
    let mut middle = results[results.len() / 2].clone();
    if let [lowest, .., highest] = &results[..] {
        middle["ratios"] = json!([ratio(lowest), ratio(highest)]);
    }
    middle
}

async fn measure(name: &str, events: usize) -> Value {
    match name {
        "capture" => speed::capture(1, events).await,
        "drain" => speed::drain(1, 1, "window: 1", events).await,
        "mirror" => speed::mirror(1, events / 2, 0).await,
        "slow_target" => speed::slow_target(20, 1, events / 4).await,
        "window_drain" => speed::drain(1, 1, "window: 64", events * 2).await,
        "jq_drain" => speed::drain(1, 1, speed::JQ, events).await,
        "window_jq_drain" => {
            speed::drain(1, 1, &format!("window: 64, {}", speed::JQ), events).await
        }
        "window_three_nodes" => speed::drain(3, 1, "window: 64", events / 2).await,
        "window_slow_target" => speed::slow_target(200, 32, events / 2).await,
        "window_mirror" => speed::mirror(64, events / 2, events / 2).await,
        "window_memory_mib" => scale::window_memory().await,
        "idle_one_route" => idle::one_route().await,
        "idle_thirty_routes" => idle::thirty_routes().await,
        "failures" => failures::all().await,
        "restart_seconds" => failover::restart().await,
        "latency_p99_ms" => speed::latency(1, events / 12).await,
        "three_nodes_capture" => speed::capture(3, events / 2).await,
        "three_nodes_drain" => speed::drain(3, 1, "window: 1", events / 12).await,
        "three_nodes_latency_p99_ms" => speed::latency(3, events / 12).await,
        "eight_routes" => speed::drain(1, 8, "window: 1", events / 6).await,
        "failover_seconds" => failover::standby(1).await,
        "three_nodes_failover_seconds" => failover::standby(3).await,
        "memory_mib" => scale::memory(events / 3).await,
        "console_ms" if events < 60_000 => console::pages(5_000, 50_000).await,
        "console_ms" => console::pages(50_000, 1_000_000).await,
        "backfill" => scale::backfill().await,
        "open_cases" => scale::open_cases(events / 2).await,
        "many_cases" => hospital::many_cases(if events < 60_000 { 5_000 } else { 50_000 }).await,
        "search_seconds" => {
            hospital::search(if events < 60_000 { 50_000 } else { 1_000_000 }).await
        }
        "erase_seconds" => erase::seconds(if events < 60_000 { 30_000 } else { 300_000 }).await,
        "anypoint_capture" => metered::anypoint_capture(events / 3).await,
        "anypoint_memory_mib" => metered::anypoint_memory().await,
        "salesforce_upserts" => metered::salesforce_upserts(10_000).await,
        "mirror_commands" => commands::on_a_mirror(events / 6).await,
        "case_commands" => commands::on_cases(events / 30).await,
        _ if name.starts_with("route_") || name.starts_with("source_") => {
            features::rates(name, events / 6).await
        }
        "camel" => camel::capture(events).await,
        "kafka_capture" => kafka::capture(events).await,
        "kafka_drain" => kafka::drain(1, events).await,
        "window_kafka_drain" => kafka::drain(64, events * 2).await,
        "kafka_memory_mib" => kafka::memory(events).await,
        "kafka_connect" => connect::mirror(events, events).await,
        _ => {
            let size = |program| mib(std::fs::metadata(World::program(program)).unwrap().len());
            ["handoff", "handoff-edge", "handoff-worker"]
                .into_iter()
                .map(|program| (program, size(program)))
                .collect()
        }
    }
}

fn rounded(number: f64, places: i32) -> f64 {
    (number * 10_f64.powi(places)).round() / 10_f64.powi(places)
}

fn mib(bytes: u64) -> f64 {
    rounded(bytes as f64 / f64::from(1 << 20), 1)
}

/// Rates are in events a second.
fn beside(handoff: f64, bare: f64) -> Value {
    let places = if bare < 100.0 { 2 } else { 0 };
    json!({"handoff": rounded(handoff, places), "bare": rounded(bare, places), "ratio": rounded(handoff / bare, 2)})
}
