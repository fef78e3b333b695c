//! Everything that runs.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use handoff_sim::Options;
use serde_json::Value;

use crate::checker::Rows;
use crate::flows::{FLOWS, Flows};
use crate::link::Link;
use crate::support::{Nats, Postgres, Process, World};
use crate::target::{SETTLE_SECONDS, Target, version};

pub const SHARDS: u64 = 8;
pub const EDGES: usize = 2;
pub const WORKERS: usize = 3;

pub struct Fleet {
    pub programs: Vec<Program>,
    pub commands: Vec<Process>,
    /// The commands of a rename that are not done, and the one that is running.
    pub renames: VecDeque<String>,
    renaming: Option<Process>,
    pub postgres: Postgres,
    pub world: World,
    pub target: Arc<Mutex<Target>>,
    /// A run that destroys stored data has none, since those sources cannot be read again.
    pub flows: Option<Flows>,
    /// What programs that have been replaced had printed.
    old_lines: Vec<Value>,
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
    pub async fn start(nats: Nats, window: usize, seed: u64) -> Self {
        let nodes = nats.nodes.len();
        let world = World::with(Options::default(), nats, "").await;
        let postgres = Postgres::start().await;
        let flows = match nodes {
            1 => None,
            _ => Some(Flows::start(&world, &postgres, seed).await),
        };
        let settings = format!("window: {window}, retry: {{first: 1s, max: 4s}}");
        let sources = String::from_iter(flows.as_ref().map(Flows::sources));
        let routes = String::from_iter(flows.as_ref().map(|flows| flows.routes(&settings)));
        world.configure(&format!(
            "nats: {{url: '${{NATS_URLS}}', replicas: {nodes}}}\njournal: {{shards: {SHARDS}}}\n\
             sources:\n{sources}  accounts: {{topic: /data/AccountChangeEvent}}\nroutes:\n{routes}  \
             erp: {{from: [accounts], {settings}, \
             to: {{http: {{url: $RECEIVER, settle: {SETTLE_SECONDS}s}}}}}}\n  \
             mirror: {{from: [accounts], window: {window}, to: {{postgres: {{url: '${{DATABASE_URL}}'}}}}}}"
));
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
        world.subscribed(1 + flows.iter().len()).await;
        Self {
            programs,
            commands: Vec::new(),
            renames: VecDeque::new(),
            renaming: None,
            postgres,
            world,
            target,
            flows,
            old_lines: Vec::new(),
            old_logs: String::new(),
        }
    }

    pub fn restart(&mut self, index: usize) {
        let program = &mut self.programs[index];
        self.old_logs += &format!("--- {} {index}\n{}", program.name, program.process.log());
        self.old_lines.extend(program.process.json_lines());
        program.process =
            Process::spawn(self.world.command(program.name).envs(program.urls.clone()));
    }

    /// Runs each rename again until it is done. Says whether all are.
    pub async fn go_on_renaming(&mut self) -> bool {
        if let Some(mut ended) = self.renaming.take_if(|command| !command.is_running()) {
            // Exit code 2 says that the old name is gone.
            if ended.exited().await.code() != Some(1) {
                self.renames.pop_front();
            }
            self.old_logs += &ended.log();
        }
        if let (None, Some(next)) = (&self.renaming, self.renames.front()) {
            self.renaming = Some(Process::spawn(&mut self.command(next)));
        }
        self.renames.is_empty()
    }

    pub fn routes(&self) -> u64 {
        2 + self.flows.as_ref().map_or(0, |_| FLOWS.len() as u64)
    }

    /// How many changes the other flows' targets have had, and what is wrong with those.
    pub async fn judge_flows(&self, has_reported_expiry: bool) -> (usize, Vec<String>) {
        let Some(flows) = &self.flows else {
            return Default::default();
        };
        let mut lines = self.old_lines.clone();
        lines.extend(self.programs.iter().flat_map(|it| it.process.json_lines()));
        flows
            .judge(&self.world, &self.postgres, &lines, has_reported_expiry)
            .await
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
            .env("NATS_URLS", urls.join(","))
            .env("DATABASE_URL", self.postgres.url());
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
