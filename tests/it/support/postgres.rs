//! A real PostgreSQL server of a test's own, with a database that an ordinary user owns.

use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

use super::{Port, Process, eventually};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// A running server. Handoff connects as the user `app`, to the database `app`.
pub struct Postgres {
    server: Process,
    port: Port,
    dir: TempDir,
    /// The superuser's connection to the database.
    pub client: Client,
}

impl Postgres {
    pub const PASSWORD: &str = "s3cret-pg";

    pub async fn start() -> Self {
        Self::start_in(TempDir::new().unwrap(), "").await
    }

    /// Its certificate is for `localhost`, and the user may only connect over TLS. Gives the authority too,
    /// whose certificates are the only way to log in as the user `certified`.
    pub async fn with_tls() -> (Self, CertifiedIssuer<'static, KeyPair>) {
        let dir = TempDir::new().unwrap();
        let authority = Self::authority();
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new(["localhost".into()])
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();
        private_file(&dir.path().join("server.crt"), &certificate.pem());
        private_file(&dir.path().join("server.key"), &key.serialize_pem());
        private_file(&dir.path().join("ca.crt"), &authority.pem());
        let settings = "ssl = on\nssl_cert_file = '../server.crt'\nssl_key_file = '../server.key'\n\
                        ssl_ca_file = '../ca.crt'";
        (Self::start_in(dir, settings).await, authority)
    }

    /// A new certificate authority, which nothing trusts yet.
    pub fn authority() -> CertifiedIssuer<'static, KeyPair> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(
            DnType::CommonName,
            format!("authority {}", fastrand::u64(..)),
        );
        CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap()
    }

    async fn start_in(dir: TempDir, tls: &str) -> Self {
        let port = Port::reserve();
        hand_over(dir.path());
        let arguments = [
            "-D",
            "data",
            "-U",
            "postgres",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        ];
        Process::run(command("initdb", &dir).args(arguments))
            .await
            .success();
        let settings = format!(
            "listen_addresses = '127.0.0.1'\nport = {}\nunix_socket_directories = ''\nshared_buffers = 16MB\n\
             dynamic_shared_memory_type = mmap\ntimezone = 'Asia/Tokyo'\n{tls}\n",
            port.to_string().rsplit(':').next().unwrap()
        );
        fs::write(dir.path().join("data/postgresql.conf"), settings).unwrap();
        let kind = if tls.is_empty() { "host" } else { "hostssl" };
        let access = format!(
            "host all postgres 127.0.0.1/32 trust\nhostssl all certified 127.0.0.1/32 cert\n\
             {kind} all all 127.0.0.1/32 scram-sha-256\n"
        );
        fs::write(dir.path().join("data/pg_hba.conf"), access).unwrap();

        let server = launch(&dir).await;
        let admin = connect(&port, "postgres").await;
        admin
            .batch_execute(&format!("CREATE USER app PASSWORD '{}'", Self::PASSWORD))
            .await
            .unwrap();
        admin
            .batch_execute("CREATE DATABASE app OWNER app")
            .await
            .unwrap();
        Self {
            server,
            client: connect(&port, "app").await,
            port,
            dir,
        }
    }

    pub fn url(&self) -> String {
        format!("postgres://app:{}@{}/app", Self::PASSWORD, self.port)
    }

    /// Another superuser's connection, to hold a transaction open in.
    pub async fn session(&self) -> Client {
        connect(&self.port, "app").await
    }

    /// Runs statements as the user that Handoff is.
    pub async fn execute(&self, sql: &str) {
        self.client
            .batch_execute(&format!("SET ROLE app; {sql}; RESET ROLE"))
            .await
            .unwrap();
    }

    /// A query's rows, each as an object. Null while one of its tables or columns is missing.
    pub async fn rows(&self, query: &str) -> Value {
        match self
            .client
            .query_one(
                &format!("SELECT coalesce(json_agg(q), '[]') FROM ({query}) q"),
                &[],
            )
            .await
        {
            Err(error)
                if error
                    .code()
                    .is_some_and(|code| ["42P01", "42703"].contains(&code.code())) =>
            {
                Value::Null
            }
            row => row.unwrap().get(0),
        }
    }

    /// Waits until a query gives these rows.
    pub async fn shows(&self, query: &str, expected: Value) {
        let mut last = None;
        eventually(&format!("{query} to give {expected}"), async || {
            let rows = self.rows(query).await;
            if last.replace(rows.clone()).is_none_or(|last| last != rows) {
                eprintln!("{query}: {:.500}", rows.to_string());
            }
            rows == expected
        })
        .await;
    }

    /// Ends it as a crash would.
    pub fn stop(&mut self) {
        if self.server.is_running() {
            // Unlike kill -9, this frees its shared memory.
            kill_process(
                Pid::from_raw(self.server.id().cast_signed()).unwrap(),
                Signal::QUIT,
            )
            .unwrap();
        }
        let deadline = Instant::now() + Duration::from_secs(10);
        while self.server.is_running() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub async fn restart(&mut self) {
        self.stop();
        self.server = launch(&self.dir).await;
        self.client = self.session().await;
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

async fn launch(dir: &TempDir) -> Process {
    let mut server = Process::spawn(command("postgres", dir).args(["-D", "data"]));
    server.logged("ready to accept connections").await;
    server
}

async fn connect(port: &Port, database: &str) -> Client {
    let (client, driver) =
        tokio_postgres::connect(&format!("postgres://postgres@{port}/{database}"), NoTls)
            .await
            .unwrap();
    tokio::spawn(driver);
    client
}

fn command(program: &str, dir: &TempDir) -> Command {
    let debian = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path().join("bin"));
    let path = env::var_os("PATH").unwrap();
    let folder = env::split_paths(&path)
        .chain(debian)
        .find(|folder| folder.join("initdb").exists());
    let mut command = Command::new(
        folder
            .expect("PostgreSQL is not installed: use scripts/test")
            .join(program),
    );
    command.current_dir(dir).env("LC_ALL", "C");
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn private_file(path: &Path, text: &str) {
    fs::write(path, text).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
    hand_over(path);
}

/// Gives a file to the user that the server runs as.
fn hand_over(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}
