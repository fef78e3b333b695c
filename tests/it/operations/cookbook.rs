use std::fs;
use std::process::Command;

use super::{ERP, account, kinds, refuse_bad, started, status_when, yaml};
use crate::support::{Process, World, has_program, repository};

#[tokio::test]
async fn the_manuals_commands_work_with_the_real_nats_cli() {
    if !has_program("nats") || !has_program("jq") {
        return;
    }
    let world = World::new(&format!(
        "nats: {{replicas: 1}}\n{}",
        yaml(ERP).replace("shards: 4", "shards: 1")
    ))
    .await;
    world.receiver.respond(refuse_bad);
    let _handoff = started(&world).await;
    account(&world, "good");
    let bad = account(&world, "bad");
    status_when(&world, "a case", |status| kinds(status) == ["cases"]).await;

    let manual = fs::read_to_string(repository().join("docs/operations.md")).unwrap();
    let script: String = manual
        .split("```sh\n")
        .skip(1)
        .map(|block| block.split("```").next().unwrap())
        .collect();
    let mut shell = Command::new("bash");
    // With a home of its own, the CLI finds no saved context that names another server.
    shell
        .env_clear()
        .env("PATH", std::env::var("PATH").unwrap())
        .env("HOME", world.dir.path());
    let printed = Process::run(shell.args(["-euc", &script]).current_dir(&world.dir))
        .await
        .success();
    for expected in [
        &bad,
        "crm.journal.0.accounts.Account",
        "journalSequence",
        "\"paused\":false",
        "tenure",
        "erp.0.",
    ] {
        assert!(printed.contains(expected), "no {expected} in {printed}");
    }
    let accepted = world.receiver.wait_for(2).await;
    assert_eq!(accepted[0], accepted[1]);
}
