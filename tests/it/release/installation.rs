//! The servers of the fixture's installation, and one release's programs to run between them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use futures_util::TryStreamExt;
use handoff_sim::{CLIENT_ID, CLIENT_SECRET, Options, Sim};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Nats, Output, Postgres, Process, Received, Receiver, Reply, eventually};

/// When the fixture's clock began: 2020-01-01T12:00:00Z.
pub const MADE: Timestamp = Timestamp::constant(1_577_880_000, 0);
pub const HOUR: SignedDuration = SignedDuration::from_hours(1);

pub struct Installation {
    pub sim: Sim,
    pub nats: Nats,
    pub postgres: Postgres,
    /// Every HTTP target, and the polled API.
    pub server: Receiver,
    pub dir: TempDir,
    pub fixture: PathBuf,
    programs: PathBuf,
}

impl Installation {
    /// Starts the servers, with nothing stored, for the programs in one folder and the fixture in
    /// another.
    pub async fn start(programs: &Path, fixture: &Path) -> Self {
        // Streams reserve a share of the server's store, and must fit on any machine that runs the
        // test.
        let nats = Nats::with_config("", "max_file_store: 256MB");
        let (nats, postgres) = tokio::join!(nats, Postgres::start());
        let dir = TempDir::new().unwrap();
        let config = fixture.join("handoff.yaml");
        fs::copy(config, dir.path().join("handoff.yaml")).unwrap();
        Self {
            sim: Sim::start(Options::default()).unwrap(),
            nats,
            postgres,
            server: Receiver::start().await,
            dir,
            fixture: fixture.to_owned(),
            programs: programs.to_owned(),
        }
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command
            .current_dir(&self.dir)
            .env("NO_COLOR", "1")
            .env("HANDOFF_OPERATOR", "on-call")
            .env("SF_LOGIN_URL", self.sim.login_url())
            .env("SF_PUBSUB_URL", self.sim.pubsub_url())
            .env("SF_CLIENT_ID", CLIENT_ID)
            .env("SF_CLIENT_SECRET", CLIENT_SECRET)
            .env("NATS_URL", self.nats.url())
            .env("SERVER_URL", self.server.url())
            .env("DATABASE_URL", self.postgres.url());
        command
    }

    pub fn spawn(&self, program: &str) -> Process {
        Process::spawn(&mut self.command(program))
    }

    pub async fn handoff(&self, arguments: &[&str]) -> Output {
        Process::run(self.command("handoff").args(arguments)).await
    }

    pub async fn queue_job(&self, name: &str) {
        let job = json!({"recordType": "Job", "message": {"Name": name}});
        let jetstream = self.nats.jetstream().await;
        let sent = jetstream.publish("jobs", job.to_string().into()).await;
        sent.unwrap().await.unwrap();
    }

    /// The id of the record whose first change gave it this label.
    pub fn record(&self, first_label: &str) -> String {
        let mut history = self.sim.history().into_iter();
        let created = history.find(|change| label(&json!(change.fields)) == first_label);
        created.expect(first_label).record_id
    }

    /// The id of the record's case, if it has one in this state.
    pub async fn case(&self, record: &str, state: &str) -> Option<String> {
        let list = [
            "hospital", "list", "--json", "--record", record, "--state", state,
        ];
        let cases = self.handoff(&list).await.json();
        Some(cases.get(0)?["id"].to_string())
    }

    /// Waits until the server has been sent this label at a path that begins so.
    pub async fn sent(&self, path: &str, wanted: &str) {
        let is_wanted = |request: &Received| {
            request.path.starts_with(path) && label(&request.json["fields"]) == wanted
        };
        eventually(&format!("{wanted} at {path}"), async || {
            self.server.requests().iter().any(is_wanted)
        })
        .await;
    }

    /// Waits until these routes have taken all that the journal has for them.
    pub async fn drained(&self, routes: &[&str]) {
        let jetstream = self.nats.jetstream().await;
        let journal = jetstream.get_stream("crm-journal").await.unwrap();
        eventually(&format!("{routes:?} to drain"), async || {
            let mut consumers: Vec<_> = journal.consumers().try_collect().await.unwrap();
            consumers
                .retain(|consumer| routes.iter().any(|route| consumer.name.starts_with(route)));
            assert!(consumers.len() >= routes.len(), "consumers are missing");
            consumers
                .iter()
                .all(|consumer| consumer.num_pending == 0 && consumer.num_ack_pending == 0)
        })
        .await;
    }
}

/// What a change calls itself, such as `Known 2`: its record's part in the fixture, and its number.
pub fn label(fields: &Value) -> &str {
    let name = fields["Name"].as_str();
    // Line items have no name.
    name.or(fields["Description"].as_str()).unwrap_or_default()
}

/// The first word of a label.
pub fn part(label: &str) -> &str {
    label.split(' ').next().unwrap()
}

/// How the server answers when all is well. `orders` are the polled API's rows.
pub fn answer(request: &Received, orders: &[Value]) -> Reply {
    if let Some(since) = request.path.strip_prefix("/orders?since=") {
        let since: Timestamp = since.replace("%3A", ":").parse().unwrap();
        let updated = |order: &Value| serde_json::from_value(order["updated"].clone()).unwrap();
        let changed = orders.iter().filter(|order| since <= updated(order));
        return Reply::ok().json(changed.cloned().collect());
    }
    match request.path.as_str() {
        "/erp" => Reply::ok().json(json!({"id": part(label(&request.json["fields"]))})),
        "/tasks/task-1" => Reply::ok().json(json!({"state": "done"})),
        _ => Reply::ok().json(json!({})),
    }
}

pub fn order(name: &str, updated: Timestamp) -> Value {
    json!({"id": part(name), "Name": name, "updated": updated})
}

/// The polled API's rows when the fixture was made. The last is too large for a NATS message.
pub fn first_orders() -> Vec<Value> {
    let mut large = order("LargeOrder 1", MADE);
    large["notes"] = large_text().into();
    vec![
        order("OldOrder 1", MADE - HOUR),
        order("SeenOrder 1", MADE),
        large,
    ]
}

pub fn large_text() -> String {
    "0123456789".repeat(110_000)
}
