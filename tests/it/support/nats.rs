//! A real nats-server, alone or as a cluster of three, with fsync on.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use async_nats::jetstream::{self, stream};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Port, Process, eventually};

/// One server, or a cluster.
pub struct Nats {
    pub nodes: Vec<Node>,
}

/// One server's process, with the port and the data folder that it keeps across restarts.
pub struct Node {
    pub process: Process,
    port: Port,
    _cluster_port: Option<Port>,
    dir: TempDir,
}

impl Nats {
    pub async fn start() -> Self {
        Self::with_config("", "").await
    }

    /// Adds text to the configuration file: at its top level, and inside its `jetstream` block.
    pub async fn with_config(top: &str, jetstream: &str) -> Self {
        Self {
            nodes: vec![Node::start(top, jetstream, None).await],
        }
    }

    /// Returns once the cluster can place a stream with three replicas.
    pub async fn cluster() -> Self {
        Self::cluster_with("").await
    }

    /// Adds text to each node's `cluster` block.
    pub async fn cluster_with(more: &str) -> Self {
        let ports = [(); 3].map(|()| Port::reserve());
        let routes = ports
            .each_ref()
            .map(|port| format!("\"nats://{port}\""))
            .join(", ");
        let mut nodes = Vec::new();
        for (index, port) in ports.into_iter().enumerate() {
            let top = format!(
                "server_name: n{index}\ncluster {{ name: test, listen: \"{port}\", routes: [{routes}]\n{more} }}"
            );
            nodes.push(Node::start(&top, "", Some(port)).await);
        }
        let nats = Self { nodes };
        let mut jetstream = nats.jetstream().await;
        jetstream.set_timeout(std::time::Duration::from_secs(2));
        let probe = stream::Config {
            name: "probe".into(),
            num_replicas: 3,
            ..Default::default()
        };
        eventually("the cluster to form", async || {
            jetstream.create_stream(probe.clone()).await.is_ok()
                && jetstream.delete_stream("probe").await.is_ok()
        })
        .await;
        nats
    }

    /// The first node's URL. Clients learn of the other nodes from it.
    pub fn url(&self) -> String {
        self.nodes[0].url()
    }

    pub async fn client(&self) -> async_nats::Client {
        async_nats::connect(self.nodes.iter().map(Node::url).collect::<Vec<_>>())
            .await
            .unwrap()
    }

    pub async fn jetstream(&self) -> jetstream::Context {
        jetstream::new(self.client().await)
    }

    pub async fn stream(&self, name: &str) -> jetstream::stream::Stream {
        self.jetstream().await.get_stream(name).await.unwrap()
    }

    /// A stream's subjects that match `filter`, each with its number of messages.
    pub async fn subjects(&self, stream: &str, filter: &str) -> Vec<(String, usize)> {
        let stream = self.stream(stream).await;
        let subjects = stream.info_with_subjects(filter).await.unwrap();
        futures_util::TryStreamExt::try_collect(subjects)
            .await
            .unwrap()
    }

    /// What `nats consumer reset` does, to a consumer of `crm-journal`.
    pub async fn reset_consumer(&self, consumer: &str, sequence: u64) {
        let verb = format!("CONSUMER.RESET.crm-journal.{consumer}");
        let body = json!({"seq": sequence});
        let reply: Value = self.jetstream().await.request(verb, &body).await.unwrap();
        assert_eq!(reply.get("error"), None);
    }

    /// kill -9 of every node.
    pub fn kill(&mut self) {
        for node in self.nodes.iter_mut() {
            node.process.kill();
        }
    }

    pub async fn restart(&mut self) {
        self.kill();
        for node in &mut self.nodes {
            node.restart().await;
        }
    }
}

impl Node {
    async fn start(top: &str, jetstream: &str, cluster_port: Option<Port>) -> Self {
        let port = Port::reserve();
        let dir = TempDir::new().unwrap();
        let config = format!(
            "listen: \"{port}\"\njetstream {{\nstore_dir: store\nsync_interval: always\n{jetstream}\n}}\n{top}\n"
        );
        fs::write(dir.path().join("nats.conf"), config).unwrap();
        Self {
            process: launch(&dir).await,
            port,
            _cluster_port: cluster_port,
            dir,
        }
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.port)
    }

    pub fn store(&self) -> PathBuf {
        self.dir.path().join("store")
    }

    /// Replaces text in its configuration, which it reads at its next start.
    pub fn edit_config(&self, old: &str, new: &str) {
        let path = self.dir.path().join("nats.conf");
        let config = fs::read_to_string(&path).unwrap();
        fs::write(path, config.replace(old, new)).unwrap();
    }

    /// Whether the text is anywhere in its data folder.
    pub async fn has_on_disk(&self, text: &str) -> bool {
        Process::run(
            Command::new("grep")
                .args(["-rqF", "--", text])
                .arg(self.store()),
        )
        .await
        .code
            != Some(1)
    }

    /// Copies its data while it is down.
    pub async fn back_up(&mut self) {
        self.process.kill();
        Process::run(
            Command::new("cp")
                .args(["-R", "store", "copy"])
                .current_dir(&self.dir),
        )
        .await
        .success();
        self.restart().await;
    }

    /// Goes back to that copy.
    pub async fn restore(&mut self) {
        self.process.kill();
        fs::remove_dir_all(self.store()).unwrap();
        fs::rename(self.dir.path().join("copy"), self.store()).unwrap();
        self.restart().await;
    }

    /// kill -9, if it still runs, and a start on the same port and store.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = launch(&self.dir).await;
    }
}

async fn launch(dir: &TempDir) -> Process {
    let mut process = Process::spawn(
        Command::new("nats-server")
            .args(["-c", "nats.conf"])
            .current_dir(dir),
    );
    process.logged("Server is ready").await;
    process
}
