//! An org with events as wide as real ones, and ways to time what becomes of them.

use std::process::Stdio;
use std::time::{Duration, Instant};

use async_nats::jetstream::stream::Stream;
use futures_util::TryStreamExt;
use handoff_sim::{Change, Kind, Options};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use crate::support::{Nats, World, eventually_some, repository};

pub const SHARDS: usize = 32;
pub const STDOUT: &str = "{stdout: {}}";
/// No measure runs for longer.
const LONGEST: Duration = Duration::from_secs(600);

/// A world whose routes `r0`, `r1`… each go `to` a target. Account has 90 fields, as in the captured events.
pub async fn world(nodes: usize, routes: usize, to: &str, start: &str) -> World {
    let routes: Vec<String> = (0..routes)
        .map(|route| format!("r{route}: {{from: [accounts], start: earliest, to: {to}}}"))
        .collect();
    let yaml = format!(
        "journal: {{shards: {SHARDS}}}\nroutes: {{{}}}\n\
         sources: {{accounts: {{topic: /data/AccountChangeEvent, start: {start}, reconcile: 0}}}}",
        routes.join(", ")
    );
    let nats = if nodes == 1 {
        Nats::start().await
    } else {
        Nats::cluster().await
    };
    let world = World::with(Options::default(), nats, &yaml).await;
    for extra in 0..68 {
        world
            .sim
            .add_field("Account", &format!("Extra_{extra}__c"), Kind::Text)
            .unwrap();
    }
    world
}

/// With the four audit fields, the sixteen of a captured CREATE.
pub fn fields(number: usize) -> Value {
    json!({
        "Name": format!("Account {number}"), "Type": "Customer - Direct", "Industry": "Electronics", "Rating": "Warm",
        "BillingCountry": "United States", "BillingCity": "Springfield", "ShippingCountry": "United States",
        "Phone": "5550100100", "Website": "https://www.example.com", "OwnerId": "005xx0000000001AAA",
        "AnnualRevenue": 139_000_000.5, "NumberOfEmployees": number,
    })
}

pub fn create(world: &World, numbers: std::ops::Range<usize>) {
    for number in numbers {
        drop(
            world
                .sim
                .commit(Change::create("Account", fields(number)))
                .unwrap(),
        );
    }
}

/// Spreads the updates evenly among the creates. Each changes two fields of some earlier record.
pub fn create_and_update(world: &World, creates: usize, updates: usize) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut records = Vec::new();
    for number in 0..creates {
        records.push(world.sim.create("Account", fields(number)).unwrap());
        for update in number * updates / creates..(number + 1) * updates / creates {
            let record = &records[random.usize(..records.len())];
            let changed = json!({"Phone": format!("555{update:07}"), "AnnualRevenue": update});
            world.sim.update(record, changed).unwrap();
        }
    }
}

/// Gathers the jars of a peer in `tests/bench`. If that fails, gives what to show in place of a result.
pub fn fetch_peer(name: &str) -> Result<(), Value> {
    let pom = format!("tests/bench/{name}/pom.xml");
    let mut maven = std::process::Command::new("mvn");
    maven.args(["-q", "-f", &pom, "package"]);
    match maven.current_dir(repository()).output() {
        Ok(output) if output.status.success() => Ok(()),
        _ => Err(format!("not measured: `mvn -f {pom} package` must work first").into()),
    }
}

pub async fn stream(world: &World, name: &str) -> Stream {
    let jetstream = world.nats.jetstream().await;
    eventually_some("the stream", async || jetstream.get_stream(name).await.ok()).await
}

pub async fn stored(stream: &Stream, filter: &str) -> usize {
    let subjects = stream.info_with_subjects(filter).await.unwrap();
    subjects
        .try_fold(0, async |sum, (_, count)| Ok(sum + count))
        .await
        .unwrap()
}

/// Waits until `count` reaches `total`. The rate is from a tenth to four fifths of the way, which leaves out
/// starting up, and the tail in which most shards are done.
pub async fn rate(total: usize, mut count: impl AsyncFnMut() -> usize) -> f64 {
    let began = Instant::now();
    let mut samples = Vec::new();
    while samples.last().is_none_or(|(_, done)| *done < total) {
        assert!(
            began.elapsed() < LONGEST,
            "only {:?} of {total} were done",
            samples.last()
        );
        tokio::time::sleep(Duration::from_millis(40)).await;
        let done = count().await;
        samples.push((Instant::now(), done));
    }
    let from = samples
        .iter()
        .find(|(_, done)| *done >= total / 10)
        .unwrap();
    let to = samples
        .iter()
        .find(|(_, done)| *done >= total * 4 / 5)
        .unwrap();
    (to.1 - from.1) as f64 / (to.0 - from.0).as_secs_f64()
}

/// Runs an edge until the journal has this many events. Gives its rate and its peak memory.
pub async fn capture(world: &World, events: usize) -> (f64, f64) {
    let mut edge = world.edge();
    let journal = stream(world, "crm-journal").await;
    let rate = rate(events, async || stored(&journal, "crm.journal.>").await).await;
    let peak = peak_mib(edge.id());
    edge.terminate().await;
    (rate, peak)
}

/// A program whose stdout is read through a pipe.
pub fn piped(world: &World, program: &str) -> (Child, Lines<BufReader<ChildStdout>>) {
    let mut command = tokio::process::Command::from(world.command(program));
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let lines = BufReader::with_capacity(1 << 16, child.stdout.take().unwrap()).lines();
    (child, lines)
}

pub fn peak_mib(process: u32) -> f64 {
    peak_while_running(process).unwrap()
}

/// `None` once the process has exited.
pub fn peak_while_running(process: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    let kib: u64 = line.trim().trim_end_matches(" kB").parse().unwrap();
    Some(crate::mib(kib << 10))
}

/// Sends 500 a second, and gives the 99th percentile of the time until each is received, in milliseconds. The first
/// tenth is a warm-up.
pub async fn p99(
    events: usize,
    mut send: impl AsyncFnMut(usize),
    mut receive: impl AsyncFnMut() -> usize,
) -> f64 {
    let mut sent = Vec::new();
    let mut received = vec![Instant::now(); events];
    let sending = async {
        let mut ticks = tokio::time::interval(Duration::from_millis(2));
        for number in 0..events {
            ticks.tick().await;
            sent.push(Instant::now());
            send(number).await;
        }
    };
    let receiving = async {
        for _ in 0..events {
            let number = receive().await;
            received[number] = Instant::now();
        }
    };
    tokio::time::timeout(LONGEST, async { tokio::join!(sending, receiving) })
        .await
        .unwrap();
    let mut waits: Vec<Duration> = sent
        .iter()
        .zip(received)
        .skip(events / 10)
        .map(|(sent, received)| received - *sent)
        .collect();
    waits.sort_unstable();
    waits[waits.len() * 99 / 100].as_secs_f64() * 1000.0
}
