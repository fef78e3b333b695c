//! An org, a NATS server, an HTTP target and a folder, and Handoff's programs to run between them.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use handoff_sim::{CLIENT_ID, CLIENT_SECRET, Options, Sim, mq};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::{Nats, Output, Postgres, Process, Receiver, eventually, eventually_some};

/// A lease then lasts 3.3 seconds, and outlives a stall of 2.3. A larger factor would save little,
/// and would let leases lapse on a busy machine.
const SPEEDUP: u32 = 3;

/// All that surrounds one installation. It runs none of Handoff's programs until the test asks.
pub struct World {
    pub sim: Sim,
    pub nats: Nats,
    pub receiver: Receiver,
    /// The programs' working directory, which holds `handoff.yaml`.
    pub dir: TempDir,
    /// What the programs divide their lease and retry timings by.
    speedup: u32,
    /// Stands for the system's certificate authorities, which every program would be slow to read.
    system_roots: NamedTempFile,
}

impl World {
    /// See [`World::configure`] for `yaml`.
    pub async fn new(yaml: &str) -> Self {
        Self::with(Options::default(), Nats::start().await, yaml).await
    }

    pub async fn with(sim: Options, nats: Nats, yaml: &str) -> Self {
        let sim = Sim::start(sim).unwrap();
        let dir = TempDir::new().unwrap();
        let system_roots = NamedTempFile::new().unwrap();
        fs::write(&system_roots, Postgres::authority().pem()).unwrap();
        let world = Self {
            sim,
            nats,
            receiver: Receiver::start().await,
            dir,
            speedup: 1,
            system_roots,
        };
        world.configure(yaml);
        world
    }

    /// Shortens leases and retries, for a test that waits them out. Call it before anything starts.
    /// It does not suit a cluster, whose elections take as long as ever.
    pub fn with_short_timers(self) -> Self {
        Self {
            speedup: SPEEDUP,
            ..self
        }
    }

    /// How long a lease lasts if it is not renewed.
    pub fn lease(&self) -> Duration {
        handoff_journal::LEASE / self.speedup
    }

    /// Ends the leases of killed programs without the wait: `edge`, `shard.3`, or `>` for all.
    /// A test with many processes needs this, since short leases would lapse under its load.
    pub async fn expire_leases(&self, keys: &str) {
        let jetstream = self.nats.jetstream().await;
        let bucket = jetstream.get_stream("KV_crm-leases").await.unwrap();
        let subjects = format!("$KV.crm-leases.{keys}");
        bucket.purge().filter(subjects).await.unwrap();
    }

    /// Writes `handoff.yaml`: `yaml`, then the sections `name` (`crm`), `nats` and `salesforce` unless it has its own.
    /// `$RECEIVER`, `$NATS`, `$LOGIN` and `$PUBSUB` stand for the servers' URLs, and `$MQ` for [`World::mq_keys`].
    pub fn configure(&self, yaml: &str) {
        let salesforce = format!(
            "\n  login_url: $LOGIN\n  pubsub_url: $PUBSUB\n  client_id: {CLIENT_ID}\n  client_secret: {CLIENT_SECRET}"
        );
        let nats = format!("\n  url: $NATS\n  replicas: {}", self.nats.nodes.len());
        let mut text = format!("{yaml}\n");
        for (key, section) in [
            ("name:", " crm"),
            ("nats:", &nats),
            ("salesforce:", &salesforce),
        ] {
            if !yaml.lines().any(|line| line.starts_with(key)) {
                text += &format!("{key}{section}\n");
            }
        }
        let text = text
            .replace("$RECEIVER", &self.receiver.url())
            .replace("$NATS", &self.nats.url());
        let text = text
            .replace("$LOGIN", &self.sim.login_url())
            .replace("$PUBSUB", &self.sim.pubsub_url())
            .replace("$MQ", &self.mq_keys());
        self.write("handoff.yaml", &text);
    }

    /// The keys of an `anypoint_mq` source that logs in to the simulator as a client app.
    pub fn mq_keys(&self) -> String {
        let [id, secret] = mq::CLIENT_APP;
        format!(
            "url: '{}', organization: {}, environment: {}, client_id: {id}, client_secret: {secret}",
            self.sim.mq().url(),
            mq::ORGANIZATION,
            mq::ENVIRONMENT
        )
    }

    /// Writes a file into the working directory.
    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// One of the programs, for a test that sets its own environment or arguments.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(Self::program(program));
        command
            .current_dir(&self.dir)
            .env("NO_COLOR", "1")
            .env("SSL_CERT_FILE", self.system_roots.path())
            .env_remove("SSL_CERT_DIR")
            .env("HANDOFF_TEST_SPEEDUP", self.speedup.to_string());
        command
    }

    /// Cargo puts the programs one folder above the test's executable.
    pub fn program(name: &str) -> PathBuf {
        env::current_exe()
            .unwrap()
            .ancestors()
            .nth(2)
            .unwrap()
            .join(name)
    }

    /// Starts `handoff run`.
    pub fn run(&self) -> Process {
        Process::spawn(self.command("handoff").arg("run"))
    }

    pub fn edge(&self) -> Process {
        Process::spawn(&mut self.command("handoff-edge"))
    }

    pub fn worker(&self) -> Process {
        Process::spawn(&mut self.command("handoff-worker"))
    }

    /// Runs a `handoff` command to its end.
    pub async fn handoff(&self, arguments: &[&str]) -> Output {
        Process::run(self.command("handoff").args(arguments)).await
    }

    /// The losses that are on record.
    pub async fn losses(&self) -> Vec<Value> {
        serde_json::from_value(self.handoff(&["losses", "list", "--json"]).await.json()).unwrap()
    }

    /// Waits until `handoff status` has a problem of this kind, and gives all that it says of it.
    pub async fn problem(&self, kind: &str) -> String {
        eventually_some(&format!("the problem {kind}"), async || {
            let status = self.handoff(&["status", "--json"]).await.stdout;
            let status: Value = serde_json::from_str(&status).ok()?;
            let mut problems = status["problems"].as_array()?.iter();
            problems.find(|it| it["kind"] == kind).map(Value::to_string)
        })
        .await
    }

    /// Makes an Account, and waits for it at the receiver, as its own event or as a reconciled row.
    pub async fn delivers(&self) {
        let id = self
            .sim
            .create("Account", serde_json::json!({"Name": "Acme"}))
            .unwrap();
        eventually("the new record", async || {
            let accepted = self.receiver.accepted();
            accepted.iter().any(|event| event["recordId"] == *id)
        })
        .await;
    }

    /// Waits for this many open streams. A source that starts at `latest` misses what is changed before that.
    pub async fn subscribed(&self, streams: usize) {
        eventually(&format!("{streams} subscriptions"), async || {
            self.sim.open_streams() >= streams
        })
        .await;
    }
}
