//! The product under the files in nats/, unchanged, with each program logged in as its own user.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use async_nats::jetstream::{self, stream};
use async_nats::{Client, ConnectOptions};
use futures_util::StreamExt;
use handoff_core::config::{Config, Secret};
use handoff_edge::Janitor;
use handoff_journal::{Connection, Journal};
use handoff_sim::{Options, Sim};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tempfile::TempDir;

use super::{password, salesforce_variables};
use crate::support::{
    Output, Port, Postgres, Process, Receiver, Reply, World, eventually, eventually_some,
    repository,
};

const USERS: [&str; 4] = ["edge", "worker", "operator", "admin"];
const FILE: &str = r#"
name: crm
nats: {url: "$NATS", replicas: $REPLICAS, user: $USER, password: $PASSWORD}
journal: {shards: 2}
salesforce:
  login_url: ${SF_LOGIN_URL}
  pubsub_url: ${SF_PUBSUB_URL}
  client_id: ${SF_CLIENT_ID}
  client_secret: ${SF_CLIENT_SECRET}
sources:
  accounts: {topic: /data/AccountChangeEvent}
  jobs: {queue: {stream: inbound}}
routes:
  work:
    from: [jobs]
    transform: "{length: .fields.text | length}"
    to: {http: {url: "$RECEIVER"}}
  erp:
    from: [accounts]
    to: {http: {url: "$RECEIVER"}}
    remember: {values: {id: .id}}
  bus:
    from: [accounts]
    to: {nats: {subject: "outbound.{{ .entity }}"}}
"#;

/// A server's client, monitoring and cluster ports.
type Ports = [Port; 3];

struct Site {
    servers: Vec<Process>,
    ports: Vec<Ports>,
    sim: Sim,
    receiver: Receiver,
    dir: TempDir,
}

fn reserve(nodes: usize) -> Vec<Ports> {
    (0..nodes)
        .map(|_| [(); 3].map(|()| Port::reserve()))
        .collect()
}

fn server(ports: &[Ports], index: usize, dir: &TempDir) -> Command {
    let [client, monitor, cluster] = &ports[index];
    let routes: Vec<String> = ports
        .iter()
        .map(|[.., to]| format!("nats://route:{}@{to}", password("route")))
        .collect();
    let mut server = Command::new("nats-server");
    server.arg("-c").arg(repository().join(if ports.len() == 1 {
        "nats/single.conf"
    } else {
        "nats/cluster.conf"
    }));
    server.envs(
        [("NATS_LISTEN", client), ("NATS_MONITOR", monitor)]
            .map(|(name, port)| (name, port.to_string())),
    );
    server
        .env("NATS_STORE", dir.path().join(index.to_string()))
        .env("NATS_STORE_SIZE", "1GB");
    server.envs(USERS.map(|user| {
        (
            format!("NATS_{}_PASSWORD", user.to_uppercase()),
            password(user),
        )
    }));
    if ports.len() > 1 {
        server
            .env("NATS_SERVER_NAME", format!("nats-{index}"))
            .env("NATS_CLUSTER_LISTEN", cluster.to_string());
        server
            .env("NATS_ROUTES", json!(routes).to_string())
            .env("NATS_ROUTE_PASSWORD", password("route"));
    }
    server
}

impl Site {
    async fn start(nodes: usize) -> Self {
        let ports = reserve(nodes);
        let dir = TempDir::new().unwrap();
        let mut servers: Vec<_> = (0..nodes)
            .map(|index| Process::spawn(&mut server(&ports, index, &dir)))
            .collect();
        for server in &mut servers {
            server.logged("Server is ready").await;
        }
        let sim = Sim::start(Options::default()).unwrap();
        let receiver = Receiver::start().await;
        let site = Self {
            servers,
            ports,
            sim,
            receiver,
            dir,
        };
        site.configure(FILE);
        site
    }

    fn url(&self) -> String {
        self.ports
            .iter()
            .map(|[client, ..]| format!("nats://{client}"))
            .collect::<Vec<_>>()
            .join(",")
    }

    /// Writes a file for each user.
    fn configure(&self, yaml: &str) {
        let yaml = yaml
            .replace("$NATS", &self.url())
            .replace("$REPLICAS", &self.servers.len().to_string());
        for user in USERS {
            let yaml = yaml
                .replace("$RECEIVER", &self.receiver.url())
                .replace("$USER", user);
            fs::write(
                self.dir.path().join(user),
                yaml.replace("$PASSWORD", &password(user)),
            )
            .unwrap();
        }
    }

    fn command(&self, program: &str, user: &str) -> Command {
        let mut command = Command::new(World::program(program));
        command
            .args(["-c", user])
            .current_dir(&self.dir)
            .envs(salesforce_variables(&self.sim));
        command
    }

    fn spawn(&self, role: &str) -> Process {
        Process::spawn(&mut self.command(&format!("handoff-{role}"), role))
    }

    async fn operate(&self, line: &str) -> Output {
        Process::run(self.command("handoff", "operator").args(line.split(' '))).await
    }

    async fn client(&self, user: &str) -> Client {
        let options = ConnectOptions::with_user_and_password(user.to_owned(), password(user));
        options.connect(self.ports[0][0].to_string()).await.unwrap()
    }

    /// What an edge's janitor does to the journal a month from now.
    async fn sweep_as_edge(&self) -> Journal {
        let path = self.dir.path().join("edge");
        let config = Config::parse(&path, &fs::read(&path).unwrap(), |_| Ok(Vec::new())).unwrap();
        let connection = Connection::open(&Secret::new(self.url()), None, &config.nats, "test")
            .await
            .unwrap();
        let journal = Journal::attach(&connection, &config).await.unwrap();
        let later = Timestamp::now() + SignedDuration::from_hours(24 * 30);
        Janitor::new(&config)
            .unwrap()
            .sweep(&journal, later)
            .await
            .unwrap();
        journal
    }
}

#[tokio::test]
async fn a_mirror_is_refilled_and_verified_without_a_refusal() {
    let (site, database) = tokio::join!(Site::start(1), Postgres::start());
    let (start, _) = FILE.split_once("  jobs:").unwrap();
    let route = format!(
        "{{from: [accounts], to: {{postgres: {{url: '{}'}}}}}}",
        database.url()
    );
    site.configure(&format!("{start}routes: {{db: {route}}}"));
    site.sim
        .seed("Account", 3, json!({"Name": "Acme"}), Timestamp::now())
        .unwrap();
    let mut programs = ["edge", "worker"].map(|role| site.spawn(role));
    programs[1].logged("compared the mirror's ids").await;
    database.execute("TRUNCATE account").await;
    let rows = "SELECT count(name) FROM account";
    database.shows(rows, json!([{"count": 3}])).await;
    database.execute("UPDATE account SET name = NULL").await;
    site.operate("verify db --fix").await.success();
    assert_eq!(database.rows(rows).await, json!([{"count": 3}]));
    site.operate("route remove db --yes").await.success();
    assert!(!site.servers[0].log().contains("Violation"));
}

async fn does_all_its_work_without_a_refusal(nodes: usize) {
    let site = Site::start(nodes).await;
    let mut admin = jetstream::new(site.client("admin").await);
    admin.set_timeout(std::time::Duration::from_secs(2));
    let own_stream = async |name: &str| {
        let subjects = vec![format!("{name}.>")];
        let config = stream::Config {
            name: name.into(),
            subjects,
            num_replicas: nodes,
            ..Default::default()
        };
        eventually_some("JetStream", async || {
            admin.create_stream(config.clone()).await.ok()
        })
        .await
    };
    let mut outbound = own_stream("outbound").await;
    let inbound = own_stream("inbound").await;
    site.operate("check").await.success();

    let mut worker = site.spawn("worker");
    worker
        .logged("crm-journal, which handoff-edge makes when it starts, does not exist")
        .await;
    let mut edge = site.spawn("edge");
    eventually("a subscription", async || site.sim.open_streams() == 1).await;

    site.receiver.respond(|_| Reply::status(422));
    let id = site.sim.create("Account", json!({"Name": "Acme"})).unwrap();
    site.sim.update(&id, json!({"Name": "Acme Ltd"})).unwrap();
    let listed = async || site.operate("hospital list --json").await.json()[0]["id"].as_u64();
    let case = eventually_some("a case", listed).await;
    site.operate(&format!("hospital show {case}"))
        .await
        .success();
    site.receiver
        .respond(|_| Reply::ok().json(json!({"id": 7})));
    site.operate(&format!("hospital retry {case}"))
        .await
        .success();
    assert_eq!(
        site.receiver.wait_for(2).await[1]["fields"]["Name"],
        "Acme Ltd"
    );
    eventually("both on the bus", async || {
        outbound
            .info()
            .await
            .is_ok_and(|info| info.state.messages == 2)
    })
    .await;

    // With its envelope this is too large for one message, so it goes through the object store.
    let length = (1 << 20) - 200;
    let job = json!({"recordType": "Job", "message": {"text": "x".repeat(length)}});
    admin
        .publish("inbound.jobs", job.to_string().into())
        .await
        .unwrap()
        .await
        .unwrap();
    assert_eq!(
        site.receiver.wait_for(3).await[2],
        json!({"length": length})
    );
    assert!(
        admin
            .get_stream("OBJ_crm-blobs")
            .await
            .unwrap()
            .cached_info()
            .state
            .messages
            > 0
    );
    let is_acknowledged = async || {
        inbound
            .consumer_info("crm-jobs")
            .await
            .is_ok_and(|it| it.ack_floor.stream_sequence == 1)
    };
    eventually("the queue's message to be acknowledged", is_acknowledged).await;

    let show = format!("events show {id}");
    let reconcile = format!("reconcile --ids {id}");
    let replay = "replay --route erp --all --yes";
    for line in [
        "check",
        "status",
        &show,
        &reconcile,
        replay,
        &format!("memory set erp {id} id=8"),
        "memory show erp",
        &format!("memory forget erp {id}"),
        "route pause erp",
        "route resume erp",
    ] {
        site.operate(line).await.success();
    }
    let blobs = admin.get_object_store("crm-blobs").await.unwrap();
    let job = blobs
        .list()
        .await
        .unwrap()
        .next()
        .await
        .unwrap()
        .unwrap()
        .name;
    let receipt = site
        .operate(&format!("erase {id} {job} --yes --json"))
        .await
        .json();
    assert_eq!(receipt["records"][0]["cases"], 1);
    assert_eq!(receipt["records"][1]["blobs"], 1);
    site.operate("route rename bus coach").await.success();
    site.operate("route remove coach --yes").await.success();
    eventually("retention", async || {
        site.sweep_as_edge()
            .await
            .events()
            .oldest()
            .await
            .unwrap()
            .is_none()
    })
    .await;

    assert!(edge.terminate().await.success());
    site.configure(&FILE.replace(
        "{shards: 2}",
        "{shards: 2, max_bytes: 100MiB}\nhospital: {max_bytes: 10MiB}",
    ));
    let _edge = site.spawn("edge");
    site.sim.update(&id, json!({"Name": "Acme Inc"})).unwrap();
    eventually("the change", async || {
        site.receiver
            .accepted()
            .iter()
            .any(|it| it["fields"]["Name"] == "Acme Inc")
    })
    .await;
    assert_eq!(
        admin
            .get_stream("crm-hospital")
            .await
            .unwrap()
            .cached_info()
            .config
            .max_bytes,
        10 << 20
    );
    site.sim.set_org_id("00Dxx0000000002").unwrap();
    assert_eq!(
        site.operate("org adopt --yes --json").await.json()["adopted"],
        true
    );
    assert!(worker.terminate().await.success());

    for log in site.servers.iter().map(Process::log) {
        assert!(
            !log.contains("Violation") && !log.contains("Password1"),
            "{log}"
        );
    }
}

#[tokio::test]
async fn one_node_serves_every_user() {
    does_all_its_work_without_a_refusal(1).await;
}

#[tokio::test]
async fn three_nodes_serve_every_user() {
    does_all_its_work_without_a_refusal(3).await;
}

#[tokio::test]
async fn each_user_is_refused_what_is_not_its_work() {
    let site = Site::start(1).await;
    let refused = BTreeMap::from([
        ("crm.journal.0.accounts.Account", "worker operator"),
        ("crm.position.accounts", "worker operator"),
        ("$KV.crm-checkpoints.accounts", "worker operator"),
        ("$KV.crm-leases.edge", "worker operator"),
        ("$JS.API.STREAM.PURGE.crm-journal", "worker operator"),
        ("$JS.API.STREAM.UPDATE.crm-journal", "worker operator"),
        ("$JS.API.STREAM.MSG.DELETE.crm-journal", "edge worker"),
        ("$JS.API.STREAM.DELETE.crm-journal", "edge worker operator"),
        ("$JS.API.STREAM.DELETE.crm-hospital", "edge worker operator"),
        ("$JS.API.STREAM.PURGE.crm-hospital", "edge"),
        ("$JS.API.STREAM.MSG.DELETE.crm-hospital", "edge"),
        ("crm.hospital.erp.0.owner", "edge"),
        ("$KV.crm-cases.erp.0.1", "edge"),
        ("$JS.API.CONSUMER.RESET.crm-journal.erp-0", "edge"),
        (
            "$JS.API.CONSUMER.MSG.NEXT.crm-journal.erp-0",
            "edge operator",
        ),
        ("$JS.ACK.crm-journal.erp-0.1.1.1.1.0", "edge operator"),
        ("$KV.crm-state.org", "worker"),
        ("payroll.run", "edge worker operator"),
    ]);
    let is_logged = |user: &str, refusal: String| {
        let by_user = format!("user:{user}\"");
        site.servers[0]
            .log()
            .lines()
            .any(|line| line.contains(&by_user) && line.contains(&refusal))
    };
    for user in ["edge", "worker", "operator"] {
        let client = site.client(user).await;
        for (subject, _) in refused.iter().filter(|(_, users)| users.contains(user)) {
            client.publish(*subject, "".into()).await.unwrap();
            let refusal =
                async || is_logged(user, format!("Publish Violation - Subject \"{subject}\""));
            eventually(&format!("{user} to be refused {subject}"), refusal).await;
        }
        let others = USERS
            .iter()
            .filter(|other| **other != user)
            .map(|other| format!("_INBOX.{other}.>"));
        for subject in others.chain(["_INBOX.>".into(), "crm.journal.>".into()]) {
            let _listening = client.subscribe(subject.clone()).await.unwrap();
            let refusal = async || {
                is_logged(
                    user,
                    format!("Subscription Violation - Subject \"{subject}\""),
                )
            };
            eventually(&format!("{user} to be refused {subject}"), refusal).await;
        }
    }
    assert!(async_nats::connect(site.url()).await.is_err());

    let _edge = site.spawn("edge");
    let admin = jetstream::new(site.client("admin").await);
    eventually("admin to delete the journal", async || {
        admin.delete_stream("crm-journal").await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn a_server_does_not_start_without_every_password() {
    let ports = reserve(3);
    let dir = TempDir::new().unwrap();
    let alone = USERS.map(|user| (&ports[..1], user));
    for (ports, user) in alone.into_iter().chain([(&ports[..], "route")]) {
        let variable = format!("NATS_{}_PASSWORD", user.to_uppercase());
        let unset = Process::run(server(ports, 0, &dir).env_remove(&variable)).await;
        assert!(
            unset.code == Some(1) && unset.stderr.contains(&variable),
            "{unset:?}"
        );
        let empty = Process::run(server(ports, 0, &dir).env(&variable, "")).await;
        assert!(
            empty.code == Some(1) && empty.stderr.contains(r#"subject "" is not"#),
            "{empty:?}"
        );
    }
}
