//! What can go wrong, and how each ends.

use std::collections::VecDeque;
use std::path::Path;
use std::time::{Duration, Instant};

use handoff_sim::StreamError;
use serde_json::Value;

use crate::checker::Run;
use crate::fleet::{EDGES, Fleet, SHARDS, WORKERS};
use crate::flows::Flows;
use crate::link::Condition;
use crate::support::{Damage, Kafka, Process, blocks, stream_folder};
use crate::target::Trouble;

/// Damage strikes up to this many events before a stream's last, where they may be undelivered.
const DAMAGE_BEHIND: usize = 50;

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
    Kafka,
    AnypointMq,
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
    /// The org carries out some writes, and their replies are lost.
    LostReplies,
    Mq(MqTrouble),
    Reload(usize),
    /// Of a record that has no events. That restarts every lane, and rewrites the buckets under them.
    Erase,
    /// Takes the route to another name, and back.
    Rename(&'static str),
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

/// How Anypoint MQ refuses calls.
#[derive(Clone, Copy, Debug)]
pub enum MqTrouble {
    Outage,
    AckOutage,
    OverQuota,
    NoScope,
}

impl Fault {
    pub fn draw(random: &mut fastrand::Rng, nodes: usize) -> Self {
        let program = random.usize(..EDGES + WORKERS);
        let node = Thing::Node(random.usize(..nodes));
        match random.u8(..38) {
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
            29 => Self::Kill(Thing::Kafka),
            30 => Self::Freeze(Thing::Kafka),
            31 => Self::Mq(
                random
                    .choice([
                        MqTrouble::Outage,
                        MqTrouble::AckOutage,
                        MqTrouble::OverQuota,
                        MqTrouble::NoScope,
                    ])
                    .unwrap(),
            ),
            32 => Self::LostReplies,
            33..35 => Self::Reload(program),
            35 => Self::Erase,
            36..38 => Self::Rename(random.choice(["erp", "mirror", "jobs"]).unwrap()),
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

    /// The same, with a crash in place of each damage.
    pub fn draw_single(random: &mut fastrand::Rng) -> Self {
        match Self::draw_damage(random) {
            Self::Damage(..) => Self::Kill(Thing::Node(0)),
            other => other,
        }
    }

    pub fn thing(&self) -> Thing {
        match self {
            Self::Kill(thing) | Self::Freeze(thing) => *thing,
            Self::Leave(program) | Self::Reload(program) | Self::Link(program, _) => {
                Thing::Program(*program)
            }
            Self::StepDown(_) | Self::FullJournal => Thing::Journal,
            Self::RevokeTokens | Self::ExpireEvents | Self::RestOutage | Self::LostReplies => {
                Thing::Org
            }
            Self::Mq(_) => Thing::AnypointMq,
            Self::Target(_) => Thing::Target,
            Self::Command(_) | Self::Pause(_) | Self::Erase | Self::Rename(_) => Thing::Operator,
            Self::FullDisk(node) => Thing::Node(*node),
            Self::Restore | Self::Damage(..) => Thing::Node(0),
        }
    }

    /// Whether a worker may be left not knowing if a delivery arrived, or unable to say that it did.
    fn unsettles(&self) -> bool {
        match (self, self.thing()) {
            (Self::Leave(_) | Self::Reload(_), _) => false,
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
            Self::Kill(Thing::Kafka) => kafka(fleet, false).kill(),
            Self::Freeze(Thing::Kafka) => kafka(fleet, false).set_frozen(true),
            Self::Mq(trouble) => org.mq().faults(|faults| match trouble {
                MqTrouble::Outage => faults.outage = true,
                MqTrouble::AckOutage => faults.ack_outage = true,
                MqTrouble::OverQuota => faults.over_quota = true,
                MqTrouble::NoScope => faults.no_scope = true,
            }),
            Self::LostReplies => org.faults(|faults| faults.lost_write_replies = 3),
            Self::Reload(program) => {
                let program = &mut fleet.programs[*program].process;
                // One that has only just been started does not catch the signal yet.
                if !program.log().is_empty() {
                    program.signal(rustix::process::Signal::HUP);
                }
            }
            Self::Erase => fleet
                .commands
                .push(Process::spawn(&mut fleet.command("erase nobody --yes"))),
            Self::Rename(route) => {
                fleet.renames = VecDeque::from([
                    format!("route rename {route} {route}-away"),
                    format!("route rename {route}-away {route}"),
                ])
            }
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
                if !recent_event(&folder).is_some_and(|id| damage.strike(&folder, &id)) {
                    eprintln!("  {stream} has no event to damage");
                } else if *stream == "crm-journal" {
                    run.damages.push(fleet.world.sim.history().len());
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
            Self::Kill(Thing::Kafka) => kafka(fleet, true).restart().await,
            Self::Freeze(Thing::Kafka) => kafka(fleet, true).set_frozen(false),
            Self::Mq(_) => org.mq().faults(|faults| *faults = Default::default()),
            Self::Rename(_) => return fleet.go_on_renaming().await,
            Self::Freeze(thing) => process(fleet, *thing).thaw(),
            Self::Link(program, _) => fleet.programs[*program].link.set(Condition::Clear),
            Self::ExpireEvents => {
                org.expire_events(0);
                fleet.flows.iter_mut().for_each(Flows::note_expiry);
                run.expiries.push(fleet.target.lock().unwrap().made);
                org.faults(|faults| faults.refuse_subscriptions = None);
            }
            Self::RestOutage => org.faults(|faults| faults.rest_outage = false),
            Self::Target(_) => fleet.target.lock().unwrap().trouble = None,
            Self::FullJournal => return limit_journal(fleet, 1 << 30).await.is_some(),
            Self::Pause(route) => fleet.commands.push(Process::spawn(
                &mut fleet.command(&format!("route resume {route}")),
            )),
            Self::Restore => fleet.world.nats.nodes[0].restore().await,
            Self::Kill(_)
            | Self::StepDown(_)
            | Self::RevokeTokens
            | Self::Command(_)
            | Self::LostReplies
            | Self::Reload(_)
            | Self::Erase => {}
        }
        true
    }
}

fn kafka(fleet: &mut Fleet, will_be_up: bool) -> &Kafka {
    let flows = fleet.flows.as_mut().unwrap();
    flows.is_kafka_up = will_be_up;
    &flows.kafka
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

/// The correlation id of an event near the end of a stream's files.
fn recent_event(stream_folder: &Path) -> Option<String> {
    blocks(stream_folder).iter().find_map(|block| {
        let bytes = std::fs::read(block).unwrap();
        let text = String::from_utf8_lossy(&bytes);
        let ids = text.rmatch_indices(r#""correlationId":""#);
        let (at, name) = ids.take(DAMAGE_BEHIND).last()?;
        Some(text[at + name.len()..].split_once('"')?.0.to_owned())
    })
}
