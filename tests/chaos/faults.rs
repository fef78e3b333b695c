//! What can go wrong, and how each ends.

use std::time::{Duration, Instant};

use handoff_sim::StreamError;
use serde_json::Value;

use crate::checker::Run;
use crate::fleet::{EDGES, Fleet, SHARDS, WORKERS};
use crate::link::Condition;
use crate::support::{Damage, Process, stream_folder};
use crate::target::Trouble;

/// Damage strikes the newest change that a stream has, of those this far behind the org's last.
const DAMAGE_BEHIND: usize = 50;
const DAMAGE_REACH: usize = 1500;

/// A thing has one fault at a time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Thing {
    Program(usize),
    Node(usize),
    Database,
    Target,
    Org,
    Journal,
    Operator,
}

#[derive(Clone, Debug)]
pub enum Fault {
    Kill(Thing),
    Freeze(Thing),
    Leave(usize),
    Link(usize, Condition),
    StepDown(String),
    RevokeTokens,
    ExpireEvents,
    RestOutage,
    Target(Trouble),
    FullJournal,
    /// A node can write to no file, and is restarted when that is over.
    FullDisk(usize),
    /// The lone server is stopped, and one of its streams is damaged at a recent change.
    Damage(&'static str, Damage),
    Command(&'static str),
    Pause(&'static str),
    /// The lone server goes back to a copy of its data that is made when the fault begins.
    Restore,
}

impl Fault {
    pub fn draw(random: &mut fastrand::Rng, nodes: usize) -> Self {
        let program = random.usize(..EDGES + WORKERS);
        let node = Thing::Node(random.usize(..nodes));
        match random.u8(..29) {
            0..3 => Self::Kill(Thing::Program(program)),
            3..5 => Self::Kill(node),
            5 => Self::Kill(Thing::Database),
            6..9 => Self::Freeze(Thing::Program(program)),
            9 => Self::Freeze(node),
            10..12 => Self::Leave(program),
            12 => Self::Link(program, Condition::Cut),
            13 => Self::Link(program, Condition::Silent),
            14 => Self::Link(
                program,
                Condition::Slow(Duration::from_millis(random.u64(20..300))),
            ),
            15..18 => {
                let consumer = format!(
                    "CONSUMER.LEADER.STEPDOWN.crm-journal.erp-{}",
                    random.u64(..SHARDS)
                );
                let stream = random.choice([
                    "crm-journal",
                    "crm-hospital",
                    "KV_crm-leases",
                    "KV_crm-cases",
                    "KV_crm-state",
                ]);
                Self::StepDown(if random.u8(..4) == 0 {
                    consumer
                } else {
                    format!("STREAM.LEADER.STEPDOWN.{}", stream.unwrap())
                })
            }
            18 => Self::RevokeTokens,
            19 => Self::ExpireEvents,
            20 => Self::RestOutage,
            21 | 26 => Self::Target(Trouble::Outage(
                random.choice([403, 404, 429, 500, 502, 503]).unwrap(),
            )),
            27 => Self::Target(Trouble::LateCommits),
            22 => Self::FullJournal,
            28 => Self::FullDisk(random.usize(..nodes)),
            23 => Self::Pause(random.choice(["erp", "mirror"]).unwrap()),
            _ => Self::Command(random.choice(["retry", "refetch", "collapse"]).unwrap()),
        }
    }

    /// For a lone server, which has no other copy of what it loses.
    pub fn draw_damage(random: &mut fastrand::Rng) -> Self {
        let damage = random.choice(Damage::ALL).unwrap();
        match random.u8(..8) {
            0..2 => Self::Damage("crm-journal", damage),
            2..4 => Self::Damage("crm-hospital", damage),
            4 => Self::FullDisk(0),
            // These leave events in the stores to be lost.
            5 => Self::Target(Trouble::Outage(503)),
            6 => Self::Pause(random.choice(["erp", "mirror"]).unwrap()),
            _ => Self::Kill(Thing::Program(random.usize(..EDGES + WORKERS))),
        }
    }

    pub fn thing(&self) -> Thing {
        match self {
            Self::Kill(thing) | Self::Freeze(thing) => *thing,
            Self::Leave(program) | Self::Link(program, _) => Thing::Program(*program),
            Self::StepDown(_) | Self::FullJournal => Thing::Journal,
            Self::RevokeTokens | Self::ExpireEvents | Self::RestOutage => Thing::Org,
            Self::Target(_) => Thing::Target,
            Self::Command(_) | Self::Pause(_) => Thing::Operator,
            Self::FullDisk(node) => Thing::Node(*node),
            Self::Restore | Self::Damage(..) => Thing::Node(0),
        }
    }

    /// Whether a worker may be left not knowing if a delivery arrived, or unable to say that it did.
    fn unsettles(&self) -> bool {
        match (self, self.thing()) {
            (Self::Leave(_), _) => false,
            (_, Thing::Program(program)) => program >= EDGES,
            (Self::StepDown(_), _) | (_, Thing::Node(_)) => true,
            _ => false,
        }
    }

    /// Whether a change may then arrive only as part of a later reading of its record.
    pub fn supersedes(&self) -> bool {
        matches!(
            self,
            Self::ExpireEvents | Self::Command("refetch" | "collapse")
        )
    }

    pub async fn begin(&self, fleet: &mut Fleet, run: &mut Run) {
        if self.unsettles() {
            fleet.target.lock().unwrap().unsettling.push(Instant::now());
        }
        let org = &fleet.world.sim;
        match self {
            Self::Kill(Thing::Database) => fleet.postgres.stop(),
            Self::Kill(thing) => process(fleet, *thing).kill(),
            Self::Freeze(thing) => process(fleet, *thing).freeze(),
            Self::Leave(program) => fleet.programs[*program]
                .process
                .signal(rustix::process::Signal::TERM),
            Self::Link(program, condition) => fleet.programs[*program].link.set(*condition),
            Self::StepDown(what) => drop(api(fleet, what, Value::Null).await),
            Self::RevokeTokens => {
                org.revoke_tokens();
                org.end_streams(StreamError::Auth);
            }
            Self::ExpireEvents => {
                org.faults(|faults| {
                    faults.refuse_subscriptions = Some(StreamError::ServiceUnavailable)
                });
                org.cut_streams();
            }
            Self::RestOutage => org.faults(|faults| faults.rest_outage = true),
            Self::Target(trouble) => fleet.target.lock().unwrap().trouble = Some(*trouble),
            Self::FullJournal => drop(limit_journal(fleet, 256 << 10).await),
            Self::FullDisk(node) => {
                let id = process(fleet, Thing::Node(*node)).id().to_string();
                let mut limit = std::process::Command::new("prlimit");
                Process::run(limit.args(["--fsize=0", "--pid", &id]))
                    .await
                    .success();
            }
            Self::Damage(stream, damage) => {
                let node = &mut fleet.world.nats.nodes[0];
                node.process.terminate().await;
                let folder = stream_folder(&node.store(), stream);
                let history = fleet.world.sim.history();
                let mut recent = history.iter().rev().skip(DAMAGE_BEHIND).take(DAMAGE_REACH);
                let has_struck =
                    recent.any(|change| damage.strike(&folder, &change.transaction_key));
                if !has_struck {
                    eprintln!("  {stream} has no recent change to damage");
                }
                if has_struck && *stream == "crm-journal" {
                    run.damages.push(history.len());
                }
            }
            Self::Command(verb) => {
                let target = &mut *fleet.target.lock().unwrap();
                target.mended_before = if *verb == "retry" {
                    target.made
                } else {
                    target.mended_before
                };
                let command = Process::spawn(
                    &mut fleet.command(&format!("hospital {verb} --all --yes --wait 10s")),
                );
                fleet.commands.push(command);
            }
            Self::Pause(route) => fleet.commands.push(Process::spawn(
                &mut fleet.command(&format!("route pause {route}")),
            )),
            Self::Restore => fleet.world.nats.nodes[0].back_up().await,
        }
    }

    /// False if it cannot end yet.
    pub async fn end(&self, fleet: &mut Fleet, run: &mut Run) -> bool {
        let org = &fleet.world.sim;
        match self {
            Self::Kill(Thing::Database) => fleet.postgres.restart().await,
            Self::Kill(Thing::Node(node)) | Self::FullDisk(node) => {
                fleet.world.nats.nodes[*node].restart().await
            }
            Self::Damage(..) => fleet.world.nats.nodes[0].restart().await,
            Self::Leave(program) if fleet.programs[*program].process.is_running() => return false,
            Self::Kill(Thing::Program(program)) | Self::Leave(program) => fleet.restart(*program),
            Self::Freeze(thing) => process(fleet, *thing).thaw(),
            Self::Link(program, _) => fleet.programs[*program].link.set(Condition::Clear),
            Self::ExpireEvents => {
                org.expire_events(0);
                run.expiries.push(fleet.target.lock().unwrap().made);
                org.faults(|faults| faults.refuse_subscriptions = None);
            }
            Self::RestOutage => org.faults(|faults| faults.rest_outage = false),
            Self::Target(_) => fleet.target.lock().unwrap().trouble = None,
            Self::FullJournal => return limit_journal(fleet, 1 << 30).await.is_some(),
            Self::Pause(route) => fleet.commands.push(Process::spawn(
                &mut fleet.command(&format!("route resume {route}")),
            )),
            Self::Restore => {
                fleet.world.nats.nodes[0].restore().await;
                run.was_restored = true;
            }
            Self::Kill(_) | Self::StepDown(_) | Self::RevokeTokens | Self::Command(_) => {}
        }
        true
    }
}

fn process(fleet: &mut Fleet, thing: Thing) -> &mut Process {
    match thing {
        Thing::Program(program) => &mut fleet.programs[program].process,
        Thing::Node(node) => &mut fleet.world.nats.nodes[node].process,
        other => panic!("{other:?} is not a process"),
    }
}

/// Lets the journal grow by only this much.
async fn limit_journal(fleet: &Fleet, room: u64) -> Option<Value> {
    let mut info = api(fleet, "STREAM.INFO.crm-journal", Value::Null).await?;
    info["config"]["max_bytes"] = (info["state"]["bytes"].as_u64()? + room).into();
    api(fleet, "STREAM.UPDATE.crm-journal", info["config"].take()).await
}

/// `None` if the servers cannot do it just now.
pub async fn api(fleet: &Fleet, verb: &str, body: Value) -> Option<Value> {
    let call = async {
        let urls: Vec<String> = fleet
            .world
            .nats
            .nodes
            .iter()
            .map(|node| node.url())
            .collect();
        let payload = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let reply = async_nats::connect(urls)
            .await
            .ok()?
            .request(format!("$JS.API.{verb}"), payload.into())
            .await
            .ok()?;
        serde_json::from_slice(&reply.payload)
            .ok()
            .filter(|reply: &Value| reply["error"].is_null())
    };
    tokio::time::timeout(Duration::from_secs(1), call)
        .await
        .ok()?
}
