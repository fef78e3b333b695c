//! Everything that runs.

use std::sync::{Arc, Mutex};

use handoff_sim::Options;
use serde_json::Value;

use crate::checker::Rows;
use crate::link::Link;
use crate::support::{Nats, Postgres, Process, World};
use crate::target::{SETTLE_SECONDS, Target, version};

pub const SHARDS: u64 = 8;
pub const EDGES: usize = 2;
pub const WORKERS: usize = 3;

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

impl Fleet {
    pub async fn start(nats: Nats, window: usize) -> Self {
        let yaml = format!(
            "nats: {{url: '${{NATS_URLS}}', replicas: {}}}\njournal: {{shards: {SHARDS}}}\n\
             sources: {{accounts: {{topic: /data/AccountChangeEvent}}}}\nroutes:\n  \
             erp: {{from: [accounts], window: {window}, retry: {{first: 1s, max: 4s}}, \
             to: {{http: {{url: $RECEIVER, settle: {SETTLE_SECONDS}s}}}}}}\n  \
             mirror: {{from: [accounts], window: {window}, to: {{postgres: {{url: '${{DATABASE_URL}}'}}}}}}",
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
