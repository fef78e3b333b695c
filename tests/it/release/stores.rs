//! Copies an installation's stores, and its org, to the fixture and back.

use std::fs;
use std::path::Path;
use std::process::Command;

use handoff_sim::{HistoryEntry, Operation};
use serde_json::{Value, json};

use super::installation::Installation;
use crate::support::Process;

/// The org sets these itself, from the time of the change.
const AUDIT_FIELDS: [&str; 4] = [
    "CreatedDate",
    "CreatedById",
    "LastModifiedDate",
    "LastModifiedById",
];

/// No program may be running.
pub async fn save(installation: &mut Installation) {
    let fixture = &installation.fixture;
    let node = &mut installation.nats.nodes[0];
    node.process.terminate().await;
    let mut pack = Command::new("tar");
    pack.arg("-czf").arg(fixture.join("nats.tar.gz"));
    pack.args(["--owner=0", "--group=0", "--numeric-owner", "jetstream"]);
    run(pack.current_dir(node.store())).await;

    let mut dump = Command::new("pg_dump");
    dump.args(["--inserts", "--no-owner", &installation.postgres.url()]);
    let dump = run(&mut dump).await;
    // What is left needs neither psql nor this version of PostgreSQL.
    let left_out = ["--", "\\", "SET ", "SELECT pg_catalog.set_config"];
    let statements: String = dump
        .split_inclusive('\n')
        .filter(|line| *line != "\n" && !left_out.iter().any(|start| line.starts_with(start)))
        .collect();
    fs::write(fixture.join("postgres.sql"), statements).unwrap();

    if fixture.join("archive").exists() {
        fs::remove_dir_all(fixture.join("archive")).unwrap();
    }
    copy_folder(&installation.dir.path().join("archive"), fixture).await;

    let history = installation.sim.history();
    let changes: Vec<_> = history
        .iter()
        .map(|entry| noted(entry).to_string())
        .collect();
    let org = format!("[\n{}\n]\n", changes.join(",\n"));
    fs::write(fixture.join("org.json"), org).unwrap();
}

pub async fn restore(installation: &mut Installation) {
    let fixture = &installation.fixture;
    let node = &mut installation.nats.nodes[0];
    node.process.kill();
    let mut unpack = Command::new("tar");
    unpack.arg("-xzf").arg(fixture.join("nats.tar.gz"));
    run(unpack.current_dir(node.store())).await;
    node.restart().await;

    let statements = fs::read_to_string(fixture.join("postgres.sql")).unwrap();
    installation.postgres.execute(&statements).await;

    copy_folder(&fixture.join("archive"), installation.dir.path()).await;

    let org = fs::read(fixture.join("org.json")).unwrap();
    let changes: Vec<Value> = serde_json::from_slice(&org).unwrap();
    for noted in &changes {
        let change = serde_json::from_value(noted["change"].clone()).unwrap();
        installation.sim.commit(change).unwrap();
    }
    for (entry, noted) in installation.sim.history().iter().zip(&changes) {
        assert_eq!(
            ids(entry),
            noted["ids"],
            "the simulator must give the ids that the fixture's stores hold"
        );
    }
}

/// A change in the form that the simulator takes, with the ids that it gave.
fn noted(entry: &HistoryEntry) -> Value {
    let mut fields = entry.fields.clone();
    fields.retain(|name, _| !AUDIT_FIELDS.contains(&name.as_str()));
    let mut change = json!({
        "operation": entry.operation,
        "entity": entry.entity,
        "fields": fields,
        "at": entry.committed_at,
        "origin": entry.origin,
        "transaction_key": entry.transaction_key,
    });
    if entry.operation != Operation::Create {
        change["ids"] = json!([entry.record_id]);
    }
    json!({"ids": ids(entry), "change": change})
}

/// What positions and event keys are made from, apart from the transaction's key.
fn ids(entry: &HistoryEntry) -> Value {
    json!({"record": entry.record_id, "replay": entry.replay_id, "sequence": entry.sequence_number})
}

async fn copy_folder(folder: &Path, into: &Path) {
    run(Command::new("cp").arg("-R").arg(folder).arg(into)).await;
}

async fn run(command: &mut Command) -> String {
    Process::run(command).await.success()
}
