//! Everything that runs, and what the HTTP target has seen.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use handoff_sim::Options;
use serde_json::Value;

use crate::checker::{Rows, Seen};
use crate::link::Link;
use crate::support::{Nats, Postgres, Process, Received, Reply, World};

pub const SHARDS: u64 = 8;
pub const EDGES: usize = 2;
pub const WORKERS: usize = 3;
/// An event that was in flight in a fault may wait this long behind others before it comes again.
const FAULT_EXPLAINS: Duration = Duration::from_secs(90);

pub struct Fleet {
    pub programs: Vec<Program>,
    pub commands: Vec<Process>,
    pub postgres: Postgres,
    pub world: World,
    pub target: Arc<Mutex<Target>>,
    /// The logs of programs that have been replaced.
    pub old_logs: String,
}

pub struct Program {
    pub process: Process,
    pub link: Link,
    name: &'static str,
    urls: [(&'static str, String); 2],
}

#[derive(Default)]
pub struct Target {
    pub seen: Vec<Seen>,
    pub refused: HashSet<usize>,
    /// What it answers to everything, in an outage.
    pub outage: Option<u16>,
    /// It takes the poison in changes before this number.
    pub mended_before: usize,
    pub made: usize,
    /// When each fault began that can leave a delivery's outcome unknown.
    pub unsettling: Vec<Instant>,
}

impl Fleet {
    pub async fn start(nats: Nats) -> Self {
        let yaml = format!(
            "nats: {{url: '${{NATS_URLS}}', replicas: {}}}\njournal: {{shards: {SHARDS}}}\n\
             sources: {{accounts: {{topic: /data/AccountChangeEvent}}}}\nroutes:\n  \
             erp: {{from: [accounts], to: {{http: {{url: $RECEIVER}}}}, retry: {{first: 1s, max: 4s}}}}\n  \
             mirror: {{from: [accounts], to: {{postgres: {{url: '${{DATABASE_URL}}'}}}}}}",
            nats.nodes.len()
        );
        let world = World::with(Options::default(), nats, &yaml).await;
        let postgres = Postgres::start().await;
        let target = Arc::new(Mutex::new(Target::default()));
        let answering = target.clone();
        world
            .receiver
            .respond(move |request| answering.lock().unwrap().answer(request));
        let mut programs = Vec::new();
        for name in ["handoff-edge"; EDGES]
            .into_iter()
            .chain(["handoff-worker"; WORKERS])
        {
            let link = Link::default();
            let mut servers = Vec::new();
            for node in &world.nats.nodes {
                servers.push(format!(
                    "nats://{}",
                    link.to(&node.url().replace("nats://", "")).await
                ));
            }
            let database = postgres.url();
            let address = database.rsplit(['@', '/']).nth(1).unwrap();
            let urls = [
                ("NATS_URLS", servers.join(",")),
                (
                    "DATABASE_URL",
                    database.replace(address, &link.to(address).await),
                ),
            ];
            programs.push(Program {
                process: Process::spawn(world.command(name).envs(urls.clone())),
                link,
                name,
                urls,
            });
        }
        world.subscribed(1).await;
        Self {
            programs,
            commands: Vec::new(),
            postgres,
            world,
            target,
            old_logs: String::new(),
        }
    }

    pub fn restart(&mut self, index: usize) {
        let program = &mut self.programs[index];
        self.old_logs += &format!("--- {} {index}\n{}", program.name, program.process.log());
        program.process =
            Process::spawn(self.world.command(program.name).envs(program.urls.clone()));
    }

    pub fn logs(&self) -> String {
        let programs = self.programs.iter().enumerate();
        let programs = programs.map(|(index, program)| {
            format!("--- {} {index}\n{}", program.name, program.process.log())
        });
        let nodes = self
            .world
            .nats
            .nodes
            .iter()
            .map(|node| format!("--- nats-server\n{}", node.process.log()));
        self.old_logs.clone() + &programs.chain(nodes).collect::<String>()
    }

    pub fn command(&self, arguments: &str) -> std::process::Command {
        let mut command = self.world.command("handoff");
        let urls: Vec<String> = self
            .world
            .nats
            .nodes
            .iter()
            .map(|node| node.url())
            .collect();
        command
            .args(arguments.split(' '))
            .env("NATS_URLS", urls.join(","));
        command
    }

    pub async fn mirror(&self) -> Rows {
        let rows = self
            .postgres
            .rows("SELECT id, numberofemployees::bigint AS version FROM account")
            .await;
        let row = |row: &Value| {
            (
                row["id"].as_str().unwrap().to_owned(),
                version(&row["version"]).or(Some(usize::MAX)),
            )
        };
        rows.as_array().into_iter().flatten().map(row).collect()
    }
}

pub fn version(value: &Value) -> Option<usize> {
    value.as_u64().map(|version| version as usize)
}

impl Target {
    fn answer(&mut self, request: &Received) -> Reply {
        let event = &request.json;
        let version = version(&request.json["fields"]["NumberOfEmployees"]);
        if let Some(status) = self.outage {
            // An event that is answered 500 for long enough becomes a case too.
            self.refused.extend(version.filter(|_| status == 500));
            return Reply::status(status);
        }
        let is_poison = event["changeType"] == "UPDATE"
            && event["fields"]["Phone"]
                .as_str()
                .is_some_and(|phone| phone.starts_with("poison"));
        if let Some(number) = version.filter(|number| is_poison && *number >= self.mended_before) {
            self.refused.insert(number);
            return Reply::status(if number % 2 == 0 { 400 } else { 500 });
        }
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let record = text(&event["recordId"]);
        let event_key = text(&event["eventKey"]);
        // A sender that is killed can leave half a request.
        let (Some(record), Some(event_key)) = (record, event_key) else {
            return Reply::status(400);
        };
        self.seen.push(Seen {
            record,
            event_key,
            transaction: text(&event["transaction"]["key"]),
            is_reread: event["changeType"] == "REFRESH" || event["changeType"] == "DELETE",
            version,
            made: self.made,
            faults: self
                .unsettling
                .partition_point(|began| began.elapsed() > FAULT_EXPLAINS)
                ..self.unsettling.len(),
        });
        Reply::ok()
    }
}
