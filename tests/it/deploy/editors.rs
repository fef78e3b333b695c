//! `handoff schema` under a real validator, and `handoff completions` in a real shell.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::handoff;
use crate::support::{Process, repository};

/// What ajv has against the files, under the schema that `handoff schema FLAGS` prints.
async fn complaints(flags: &[&str], files: &[PathBuf]) -> Vec<String> {
    let dir = TempDir::new().unwrap();
    let schema = dir.path().join("schema.json");
    fs::write(
        &schema,
        Process::run(handoff().arg("schema").args(flags))
            .await
            .success(),
    )
    .unwrap();
    let mut node = Command::new("node");
    node.arg("validate-config.js")
        .arg(schema)
        .args(files)
        .current_dir(repository().join("tests/node"));
    serde_json::from_value(Process::run(&mut node).await.json()).unwrap()
}

fn write(dir: &TempDir, name: &str, yaml: &str) -> PathBuf {
    let path = dir.path().join(name);
    fs::write(&path, yaml).unwrap();
    path
}

#[tokio::test]
async fn the_schema_accepts_every_shipped_file() {
    let dir = TempDir::new().unwrap();
    Process::run(handoff().arg("init").current_dir(&dir))
        .await
        .success();
    let examples = glob::glob(&format!(
        "{}/examples/*/handoff.yaml",
        repository().display()
    ))
    .unwrap();
    let mut files: Vec<PathBuf> = examples.map(Result::unwrap).collect();
    assert!(!files.is_empty());
    files.extend([
        dir.path().join("handoff.yaml"),
        repository().join("k8s/base/handoff.yaml"),
    ]);
    assert_eq!(complaints(&[], &files).await, [""; 0]);
}

#[tokio::test]
async fn the_schema_rejects_a_misspelt_key_at_every_depth() {
    let dir = TempDir::new().unwrap();
    let sound = fs::read_to_string(repository().join("k8s/base/handoff.yaml")).unwrap();
    let slips = [
        ("journal", "jurnal"),
        ("shards", "shard"),
        ("topic", "topik"),
        ("from", "form"),
        ("auth", "auht"),
    ];
    let files = slips.map(|(key, slip)| {
        write(
            &dir,
            slip,
            &sound.replace(&format!("{key}:"), &format!("{slip}:")),
        )
    });
    let complaints = complaints(&[], &files).await.join("\n");
    for (_, slip) in slips {
        assert!(
            complaints.contains(&format!(r#"{{"additionalProperty":"{slip}"}}"#)),
            "{slip}: {complaints}"
        );
    }
}

#[tokio::test]
async fn an_included_file_has_a_schema_of_its_own() {
    let dir = TempDir::new().unwrap();
    let route = "routes: {erp: {from: [a], when: true, to: {http: {url: u, method: put, headers: {X-Version: 2}}}}}";
    let files = [
        write(&dir, "routes", route),
        write(&dir, "named", "name: crm"),
    ];
    let expected = format!(r#"{}: {{"additionalProperty":"name"}}"#, files[1].display());
    assert_eq!(complaints(&["--included"], &files).await, [expected]);
}

#[tokio::test]
async fn bash_completes_a_subcommand() {
    let script = Process::run(handoff().args(["completions", "bash"]))
        .await
        .success();
    let dir = TempDir::new().unwrap();
    let press_tab = r#"source "$0"; COMP_WORDS=(handoff hospital ref); COMP_CWORD=2
        _handoff handoff ref hospital; echo "${COMPREPLY[@]}""#;
    let offered = Process::run(
        Command::new("bash")
            .args(["-c", press_tab])
            .arg(write(&dir, "script", &script)),
    )
    .await;
    assert_eq!(offered.success(), "refetch\n");
}
