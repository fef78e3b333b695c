//! Runs the whole fleet through seeded faults, and has the checker judge what the targets saw.
#![allow(clippy::unwrap_used)]

mod checker;
mod faults;
mod fleet;
mod flow_checker;
mod flows;
mod link;
#[path = "../it/support/mod.rs"]
pub mod support;
mod target;
mod traffic;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use serde_json::Value;

use checker::{Change, Run, Server, Verdict};
use faults::{Fault, Thing};
use fleet::Fleet;
use flows::Flows;
use support::{Nats, Process};
use traffic::Traffic;

const FAULT_EVERY: Duration = Duration::from_millis(2500);
/// Some faults end within a lease, and some outlast it.
const FAULT_MILLIS: std::ops::Range<u64> = 300..14_000;
/// The other flows get one change for so many to Accounts.
const OTHERS_EVERY: usize = 5;
const FLUSH_EVERY: Duration = Duration::from_millis(500);
const JUDGE_EVERY: Duration = Duration::from_secs(10);
/// With every fault over, nothing may stand still for this long. A breaker's probes can be 30 seconds apart.
const STALLED: Duration = Duration::from_secs(90);

#[derive(Parser)]
#[command(name = "scripts/chaos")]
struct Args {
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many changes the org makes to Accounts. The other sources get a fifth as many between them
    #[arg(long, default_value_t = 10_000)]
    events: usize,
    /// Changes a second
    #[arg(long, default_value_t = 350.0)]
    rate: f64,
    /// Every route's window
    #[arg(long, default_value_t = 1)]
    window: usize,
    /// Leave out the faults that replace changes by a later reading, so that each one must arrive
    #[arg(long)]
    every_change: bool,
    /// One server in place of three, and one fault: it is restored from an older copy of its data
    #[arg(long)]
    restore: bool,
    /// One server in place of three, whose journal and hospital are damaged again and again
    #[arg(long, conflicts_with = "restore")]
    damage: bool,
    /// One server in place of three, which is killed again and again
    #[arg(long, conflicts_with_all = ["restore", "damage"])]
    single: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    let server = match args {
        Args { restore: true, .. } => Server::Restored,
        Args { damage: true, .. } => Server::Damaged,
        Args { single: true, .. } => Server::Crashing,
        _ => Server::Cluster,
    };
    let nats = match server {
        // Programs must not learn of a way round their links.
        Server::Cluster => Nats::cluster_with("no_advertise: true").await,
        _ => Nats::start().await,
    };
    let mut fleet = Fleet::start(nats, args.window, args.seed).await;
    let mut run = Run {
        shards: fleet::SHARDS,
        server,
        window: args.window,
        ..Run::default()
    };
    let faults = storm(&args, &mut fleet, &mut run).await;
    let calm = Instant::now();
    if !args.every_change {
        // The replay must have decisions to honour.
        let collapse = Process::spawn(&mut fleet.command("hospital collapse --all --yes"));
        tokio::time::sleep(JUDGE_EVERY).await;
        drop(collapse);
    }
    let mut verdict = drain(&mut fleet, &mut run, None).await;
    let drained_in = calm.elapsed();
    if verdict.violations.is_empty() && !server.may_lose_data() {
        let seen = run.seen.len();
        Process::run(&mut fleet.command("replay --route erp --all --yes"))
            .await
            .success();
        verdict = drain(&mut fleet, &mut run, Some(seen)).await;
    }
    let Verdict {
        violations,
        repeats,
        superseded,
    } = verdict;
    println!(
        "seed {}: {} changes, {faults} faults, {} deliveries to erp, {repeats} repeats, \
         {} late commits, {superseded} superseded, {} replayed, {} journal and {} hospital losses reported, {} violations, drained in {drained_in:.0?}",
        args.seed,
        run.history.len() + fleet.flows.as_ref().map_or(0, Flows::made),
        run.seen.len(),
        run.late_commits.values().sum::<usize>(),
        run.replayed.len(),
        run.journal_losses,
        run.hospital_losses,
        violations.len(),
    );
    if violations.is_empty() {
        return ExitCode::SUCCESS;
    }
    for violation in violations.iter().take(20) {
        println!("  {violation}");
    }
    let logs = std::env::temp_dir().join(format!("handoff-chaos-{}.log", args.seed));
    let status = Process::run(&mut fleet.command("status")).await.stdout;
    std::fs::write(&logs, fleet.logs() + &status + &violations.join("\n")).unwrap();
    println!("The logs and all violations are in {}", logs.display());
    ExitCode::FAILURE
}

/// Makes every change, under faults, and gives how many there were.
async fn storm(args: &Args, fleet: &mut Fleet, run: &mut Run) -> u32 {
    let mut random = fastrand::Rng::with_seed(args.seed);
    let mut traffic = Traffic::new(args.seed, args.events);
    let began = Instant::now();
    let draw = if args.damage {
        Fault::draw_damage
    } else if args.single {
        Fault::draw_single
    } else {
        |random: &mut _| Fault::draw(random, 3)
    };
    let (mut faults, mut flushed) = (0, began);
    let mut active = Vec::<(Fault, Instant)>::new();
    let third = Duration::from_secs_f64(args.events as f64 / args.rate / 3.0);
    let deadline = began + third * 3 + STALLED;
    while (traffic.made < args.events || !active.is_empty()) && Instant::now() < deadline {
        while traffic.made
            < args
                .events
                .min((began.elapsed().as_secs_f64() * args.rate) as usize)
        {
            fleet.target.lock().unwrap().made += 1;
            traffic.step(&fleet.world.sim);
            if let Some(flows) = &mut fleet.flows
                && traffic.made.is_multiple_of(OTHERS_EVERY)
            {
                flows.step(&fleet.world);
            }
        }
        if let Some(flows) = &mut fleet.flows
            && flushed.elapsed() > FLUSH_EVERY
        {
            flows.flush().await;
            flushed = Instant::now();
        }
        let next = match args.restore {
            true => (faults == 0 && began.elapsed() > third).then_some((Fault::Restore, third)),
            false => (began.elapsed() > FAULT_EVERY * (faults + 1) && traffic.made < args.events)
                .then(|| {
                    (
                        draw(&mut random),
                        Duration::from_millis(random.u64(FAULT_MILLIS)),
                    )
                }),
        };
        if let Some((fault, lasts)) = next
            && active
                .iter()
                .all(|(other, _)| other.thing() != fault.thing())
            && !(args.every_change && fault.supersedes())
        {
            // While a lone server is down, nothing gathers in its stores to be put at risk.
            let lasts = match fault {
                Fault::Damage(..) => Duration::ZERO,
                Fault::Kill(Thing::Node(_)) if args.single => Duration::ZERO,
                _ => lasts,
            };
            eprintln!("{:.3} {fault:?} for {lasts:.1?}", jiff::Timestamp::now());
            fault.begin(fleet, run).await;
            active.push((fault, Instant::now() + lasts));
            faults += 1;
        }
        for (fault, ends) in std::mem::take(&mut active) {
            if Instant::now() < ends || !fault.end(fleet, run).await {
                active.push((fault, ends));
            }
        }
        fleet.commands.retain_mut(Process::is_running);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert!(active.is_empty(), "these never ended: {active:?}");
    faults
}

/// Mends the target, and waits until all is delivered or nothing moves any more. In a replay,
/// `seen_before` says how many requests the target had accepted when it began.
async fn drain(fleet: &mut Fleet, run: &mut Run, seen_before: Option<usize>) -> Verdict {
    fleet.commands.clear();
    fleet.target.lock().unwrap().mended_before = usize::MAX;
    let mut history = fleet.world.sim.history();
    history.retain(|change| change.entity == "Account");
    let history = history.into_iter().map(|change| Change {
        version: change
            .fields
            .get("NumberOfEmployees")
            .and_then(target::version)
            .unwrap_or(0),
        record: change.record_id,
        transaction: change.transaction_key,
    });
    run.history = history.collect();
    let records = fleet.world.sim.records("Account").unwrap().into_iter();
    run.org = records
        .map(|(id, fields)| (id, target::version(&fields["NumberOfEmployees"])))
        .collect();
    let mut moved = Instant::now();
    let mut progress = (0, None);
    let mut paused = vec!["erp", "mirror"];
    loop {
        if let Some(flows) = &mut fleet.flows {
            flows.flush().await;
        }
        // A resume restarts the route's lanes, so it is not repeated once it has worked.
        while let Some(route) = paused.last()
            && Process::run(&mut fleet.command(&format!("route resume {route}")))
                .await
                .code
                == Some(0)
        {
            paused.pop();
        }
        // It would wait for all the events behind the cases.
        let retry = Process::spawn(&mut fleet.command("hospital retry --all --yes --route erp"));
        tokio::time::sleep(JUDGE_EVERY).await;
        drop(retry);
        let left = undelivered(fleet).await;
        run.mirror = fleet.mirror().await;
        let losses = Process::run(&mut fleet.command("losses list --json")).await;
        let mut has_reported_expiry = false;
        if let Ok(mut losses) = serde_json::from_str::<Vec<Value>>(&losses.stdout) {
            let is_expiry =
                |loss: &mut Value| loss["owner"]["name"] == "shipped" && !run.expiries.is_empty();
            has_reported_expiry = losses.extract_if(.., is_expiry).count() > 0;
            let of_journal = |loss: &&Value| loss["owner"]["kind"] != "route";
            run.journal_losses = losses.iter().filter(of_journal).count();
            run.hospital_losses = losses.len() - run.journal_losses;
        }
        let (seen_in_flows, wrong_in_flows) = fleet.judge_flows(has_reported_expiry).await;
        let mut target = fleet.target.lock().unwrap();
        let is_working = target.finish_calls();
        let all_seen = target.seen.len();
        run.seen.clone_from(&target.seen);
        run.replayed = run.seen.split_off(seen_before.unwrap_or(all_seen));
        run.late_commits.clone_from(&target.late_commits);
        run.refused = (0..run.history.len())
            .filter(|number| target.refused.contains(&run.history[*number].transaction))
            .collect();
        run.refused_rows.clone_from(&target.refused_rows);
        drop(target);
        let mut verdict = run.check();
        verdict.violations.extend(wrong_in_flows);
        if std::mem::replace(&mut progress, (all_seen + seen_in_flows, left)) != progress {
            moved = Instant::now();
        }
        if left != Some(0) {
            verdict.violations.insert(
                0,
                format!("{left:?} events are still in the consumers or the hospital"),
            );
        }
        let ended = fleet
            .programs
            .iter_mut()
            .filter_map(|program| (!program.process.is_running()).then(|| program.process.id()));
        verdict
            .violations
            .extend(ended.map(|id| format!("program {id} ended by itself")));
        if verdict.violations.is_empty() && !is_working || moved.elapsed() > STALLED {
            return verdict;
        }
    }
}

async fn undelivered(fleet: &Fleet) -> Option<u64> {
    let consumers = faults::api(fleet, "CONSUMER.LIST.crm-journal", Value::Null).await?;
    // A request that timed out can make a consumer after its name has been given up.
    let mut consumers = consumers["consumers"].as_array()?.clone();
    consumers.retain(|it| {
        it["name"]
            .as_str()
            .is_some_and(|name| !name.contains("-away-"))
    });
    if consumers.len() as u64 != fleet.routes() * fleet::SHARDS {
        return None;
    }
    let waiting = consumers
        .iter()
        .flat_map(|consumer| [&consumer["num_pending"], &consumer["num_ack_pending"]]);
    let hospital = faults::api(
        fleet,
        "STREAM.INFO.crm-hospital",
        serde_json::json!({"subjects_filter": ">"}),
    )
    .await?;
    let parked = hospital["state"]["subjects"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(subject, _)| !subject.ends_with(".owner"));
    parked
        .map(|(_, count)| count.as_u64())
        .chain(waiting.map(Value::as_u64))
        .sum()
}
