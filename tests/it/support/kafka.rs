//! A real Kafka broker, and Kafka's own Java clients (`tests/kafka/Peer.java`) to talk to it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, Weak};

use rcgen::{CertificateParams, DnType, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Port, Postgres, Process, eventually, http_client, repository};

/// A JVM starts sooner with these, and never gets fast.
const QUICK_START: [&str; 3] = ["-Xmx400m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];
const FULL_SPEED: [&str; 2] = ["-Xms1g", "-Xmx1g"];

/// One broker that is its own controller. It makes no topic unasked.
///
/// Anonymous clients, the client certificate and the user `app` may do anything. The user `limited`
/// may do only what an ACL allows.
pub struct Kafka {
    broker: Mutex<Option<Process>>,
    _peer: Process,
    java_options: &'static [&'static str],
    pub plain: Port,
    /// It asks for a client certificate.
    pub tls: Port,
    pub sasl_plain: Port,
    pub sasl_tls: Port,
    controller: Port,
    peer_port: Port,
    dir: TempDir,
}

/// A topic, which need not exist.
#[derive(Clone)]
pub struct Topic {
    pub kafka: Arc<Kafka>,
    pub name: String,
}

impl Kafka {
    pub const PASSWORD: &str = "s3cret-kafka";

    /// For tests that keep to their own topics. It stops when no test holds it.
    pub async fn shared() -> Arc<Self> {
        static SHARED: tokio::sync::Mutex<Weak<Kafka>> = tokio::sync::Mutex::const_new(Weak::new());
        let mut shared = SHARED.lock().await;
        let kafka = match shared.upgrade() {
            Some(running) => running,
            None => Self::start().await,
        };
        *shared = Arc::downgrade(&kafka);
        kafka
    }

    /// For a test that stops it.
    pub async fn start() -> Arc<Self> {
        Self::start_with(&QUICK_START).await
    }

    /// With the JVM's optimising compiler, for benchmarks.
    pub async fn at_full_speed() -> Arc<Self> {
        Self::start_with(&FULL_SPEED).await
    }

    async fn start_with(java_options: &'static [&'static str]) -> Arc<Self> {
        let (plain, peer_port) = (Port::reserve(), Port::reserve());
        let mut peer = java(&QUICK_START);
        peer.args(["Peer", &plain.to_string(), &peer_port.number().to_string()]);
        let kafka = Arc::new(Self {
            broker: Mutex::default(),
            _peer: Process::spawn(&mut peer),
            java_options,
            plain,
            tls: Port::reserve(),
            sasl_plain: Port::reserve(),
            sasl_tls: Port::reserve(),
            controller: Port::reserve(),
            peer_port,
            dir: TempDir::new().unwrap(),
        });
        kafka.write_certificates();
        fs::write(kafka.file("server.properties"), kafka.properties()).unwrap();
        let mut format = java(&QUICK_START);
        format.args([
            "kafka.tools.StorageTool",
            "format",
            "-t",
            "aGFuZG9mZi10ZXN0cy0wMQ",
        ]);
        format.arg("-c").arg(kafka.file("server.properties"));
        for (bits, user) in [(256, "app"), (512, "app"), (512, "limited")] {
            let password = Self::PASSWORD;
            let scram = format!("SCRAM-SHA-{bits}=[name={user},password={password}]");
            format.args(["--add-scram", &scram]);
        }
        Process::run(&mut format).await.success();
        kafka.restart().await;
        kafka
    }

    /// `ca.crt`, `client.crt` and `client.key` are here. The broker's certificate is for 127.0.0.1.
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn write_certificates(&self) {
        let authority = Postgres::authority();
        fs::write(self.file("ca.crt"), authority.pem()).unwrap();
        for name in ["server", "client"] {
            let key = KeyPair::generate().unwrap();
            let mut subject = CertificateParams::new(["127.0.0.1".into()]).unwrap();
            subject.distinguished_name.push(DnType::CommonName, name);
            let certificate = subject.signed_by(&key, &authority).unwrap().pem();
            let key = key.serialize_pem();
            for (ending, text) in [
                ("pem", key.clone() + &certificate),
                ("key", key),
                ("crt", certificate),
            ] {
                fs::write(self.file(&format!("{name}.{ending}")), text).unwrap();
            }
        }
    }

    fn properties(&self) -> String {
        let Self {
            plain,
            tls,
            sasl_plain,
            sasl_tls,
            controller,
            ..
        } = self;
        let (dir, password) = (self.dir.path().display(), Self::PASSWORD);
        let fixed = fs::read_to_string(repository().join("tests/kafka/server.properties")).unwrap();
        let security = "org.apache.kafka.common.security";
        let logins = ["sasl_plaintext", "sasl_ssl"].map(|listener| {
            format!(
                "listener.name.{listener}.plain.sasl.jaas.config={security}.plain.PlainLoginModule required user_app=\"{password}\";
                 listener.name.{listener}.scram-sha-256.sasl.jaas.config={security}.scram.ScramLoginModule required;
                 listener.name.{listener}.scram-sha-512.sasl.jaas.config={security}.scram.ScramLoginModule required;\n"
            )
        });
        format!(
            "{fixed}{}
             listeners=PLAINTEXT://{plain},SSL://{tls},SASL_PLAINTEXT://{sasl_plain},SASL_SSL://{sasl_tls},CONTROLLER://{controller}
             controller.quorum.voters=1@{controller}
             log.dirs={dir}/data
             ssl.keystore.location={dir}/server.pem
             ssl.truststore.location={dir}/ca.crt\n",
            logins.concat()
        )
    }

    /// kill -9.
    pub fn kill(&self) {
        self.broker.lock().unwrap().take();
    }

    /// Stops it as a paused machine would be stopped, or lets it go on.
    pub fn set_frozen(&self, is_frozen: bool) {
        let mut broker = self.broker.lock().unwrap();
        match is_frozen {
            true => broker.as_mut().unwrap().freeze(),
            false => broker.as_mut().unwrap().thaw(),
        }
    }

    /// Kills the broker if it runs, and starts it on the same data.
    pub async fn restart(&self) {
        self.kill();
        let mut command = java(self.java_options);
        command
            .arg("kafka.Kafka")
            .arg(self.file("server.properties"));
        let mut broker = Process::spawn(&mut command);
        broker.logged("Kafka Server started").await;
        *self.broker.lock().unwrap() = Some(broker);
        let answers = async || self.try_ask("topics", &json!({})).await.is_ok();
        eventually("Kafka's Java client to connect", answers).await;
    }

    /// A new topic with a name of its own.
    pub async fn topic(self: &Arc<Self>, partitions: usize) -> Topic {
        let topic = self.missing_topic();
        topic.create(partitions, json!({})).await;
        topic
    }

    pub fn missing_topic(self: &Arc<Self>) -> Topic {
        self.named(&format!("t{}", fastrand::u32(..)))
    }

    pub fn named(self: &Arc<Self>, name: &str) -> Topic {
        Topic {
            kafka: self.clone(),
            name: name.to_owned(),
        }
    }

    /// Lets the user `limited` do one thing to a `topic` or a `group`.
    pub async fn allow_limited(&self, operation: &str, kind: &str, name: &str) {
        let acl = json!({"user": "limited", "permission": "allow", "operation": operation, "kind": kind, "name": name});
        self.try_ask("acl", &acl).await.unwrap();
    }

    async fn try_ask(&self, command: &str, request: &Value) -> Result<Value, String> {
        let url = format!("http://{}/{command}", self.peer_port);
        let reply = http_client().post(url).json(request).send().await;
        let reply = reply.map_err(|error| error.to_string())?;
        let is_done = reply.status().is_success();
        let answer: Value = reply.json().await.unwrap();
        is_done.then_some(answer.clone()).ok_or(answer.to_string())
    }
}

impl Topic {
    /// The keys of a `kafka` source or target that uses it.
    pub fn keys(&self) -> String {
        format!("brokers: ['{}'], topic: '{}'", self.kafka.plain, self.name)
    }

    /// The same, for a user who logs in.
    pub fn keys_as(&self, user: &str) -> String {
        format!(
            "brokers: ['{}'], topic: '{}', tls: false, \
             sasl: {{mechanism: SCRAM-SHA-512, user: {user}, password: {}}}",
            self.kafka.sasl_plain,
            self.name,
            Kafka::PASSWORD
        )
    }

    /// Runs one of the peer's commands on this topic.
    pub async fn ask(&self, command: &str, request: Value) -> Value {
        self.try_ask(command, request).await.unwrap()
    }

    async fn try_ask(&self, command: &str, mut request: Value) -> Result<Value, String> {
        request["topic"] = self.name.clone().into();
        self.kafka.try_ask(command, &request).await
    }

    pub async fn create(&self, partitions: usize, settings: Value) {
        let request = json!({"partitions": partitions, "settings": settings});
        self.ask("create", request).await;
        let has_leaders = async || self.try_ask("ends", json!({})).await.is_ok();
        eventually("the topic's leaders", has_leaders).await;
    }

    /// Each message may have a `key`, a `value`, `headers`, a `partition` and a `time`.
    pub async fn send(&self, messages: impl IntoIterator<Item = Value>) {
        let messages = Value::from_iter(messages);
        self.ask("send", json!({"messages": messages})).await;
    }

    /// Every message, once the offsets add up to `count`. Each must have a key, and a value in JSON.
    pub async fn read(&self, count: usize) -> Vec<Value> {
        let what = format!("{count} messages in the topic");
        eventually(&what, async || self.written().await >= count).await;
        serde_json::from_value(self.ask("read", json!({})).await).unwrap()
    }

    /// The sum of its partitions' ends.
    pub async fn written(&self) -> usize {
        let ends: Vec<usize> = serde_json::from_value(self.ask("ends", json!({})).await).unwrap();
        ends.iter().sum()
    }

    pub async fn has_no_lag(&self, group: &str) {
        let lag = async || self.try_ask("lag", json!({"group": group})).await;
        eventually("the group to have no lag", async || {
            lag().await == Ok(json!(0))
        })
        .await;
    }

    /// Takes from the user `limited` the right to read it, or gives that back.
    pub async fn set_forbidden(&self, is_forbidden: bool) {
        let acl = json!({
            "user": "limited", "permission": "allow", "operation": "read", "kind": "topic",
            "name": self.name, "remove": is_forbidden,
        });
        self.ask("acl", acl).await;
    }
}

fn java(options: &[&str]) -> Command {
    let built = repository().join("tests/kafka/target");
    assert!(
        built.join("classes").exists(),
        "Kafka is not installed: run the tests through scripts/test"
    );
    let mut java = Command::new("java");
    java.args(options)
        .arg("-XX:-UsePerfData")
        .arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
        .arg("-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info")
        .arg("-cp")
        .arg(format!("{0}/classes:{0}/dependency/*", built.display()));
    java
}
