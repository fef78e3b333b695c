//! The nats-server that `handoff run` starts when the file names none.

use std::process::Command;

use super::*;

async fn world() -> World {
    World::new(&format!("{FILE}nats: {{}}")).await
}

/// The id of the server that `handoff` has started.
async fn server(handoff: &Process) -> String {
    let arguments = ["-x", "nats-server", "-P", &handoff.id().to_string()].map(str::to_owned);
    Process::run(Command::new("pgrep").args(arguments))
        .await
        .success()
        .trim()
        .to_owned()
}

/// The server leads a process group, which also holds what ties it to `handoff`.
async fn has_ended(server: &str) -> bool {
    let processes = Process::run(Command::new("ps").args(["-A", "-o", "pgid=,stat="]))
        .await
        .success();
    let mut processes = processes
        .lines()
        .filter_map(|line| line.trim().split_once(' '));
    !processes.any(|(group, state)| group == server && !state.trim().starts_with('Z'))
}

#[tokio::test]
async fn it_is_started_again_when_it_is_killed_and_ends_with_the_run() {
    let world = world().await;
    let mut handoff = world.run();
    world.delivers().await;
    let settings =
        std::fs::read_to_string(world.dir.path().join("handoff-data/server.conf")).unwrap();
    assert!(settings.contains("sync_interval: always") && settings.contains("127.0.0.1:"));
    assert_eq!(
        world.handoff(&["hospital", "list", "--json"]).await.json(),
        json!([])
    );

    let first = server(&handoff).await;
    let id = rustix::process::Pid::from_raw(first.parse().unwrap()).unwrap();
    rustix::process::kill_process(id, rustix::process::Signal::KILL).unwrap();
    world.delivers().await;
    let second = server(&handoff).await;
    assert!(!has_ended(&second).await);

    assert!(handoff.terminate().await.success());
    eventually("both to be gone", async || {
        has_ended(&first).await && has_ended(&second).await
    })
    .await;
    assert_eq!(world.receiver.accepted().len(), 2);
}

#[tokio::test]
async fn commands_work_while_the_run_is_down_and_make_way_for_it() {
    let world = world().await;
    world
        .handoff(&["status"])
        .await
        .fails(1, "start that first");
    world
        .receiver
        .respond(|_| crate::support::Reply::status(422));
    world
        .sim
        .create("Account", json!({"Name": "Acme"}))
        .unwrap();
    let mut handoff = world.run();
    world.problem("cases").await;
    handoff.terminate().await;

    let cases = world.handoff(&["hospital", "list", "--json"]).await.json();
    assert_eq!(cases[0]["state"], "PERMANENT_ERROR");
    world
        .handoff(&["status", "--check"])
        .await
        .fails(1, "problems");
    world.handoff(&["route", "pause", "erp"]).await.success();
    let log = std::fs::File::open(world.dir.path().join("handoff-data/server.log")).unwrap();
    log.try_lock()
        .expect("a command's server ends before the command does");
    drop(log);

    let watch = Process::spawn(world.command("handoff").args(["status", "--watch"]));
    eventually("a report", async || {
        watch.stdout().contains("No edge is active")
    })
    .await;
    world.receiver.respond(|_| crate::support::Reply::ok());
    let _handoff = world.run();
    eventually("a report from the run's server", async || {
        watch.stdout().contains("capturing")
    })
    .await;
    world.handoff(&["route", "resume", "erp"]).await.success();
    world.delivers().await;
}

#[tokio::test]
async fn a_killed_run_leaves_no_orphan_and_the_next_resumes() {
    let world = world().await.with_short_timers();
    let mut handoff = world.run();
    world.delivers().await;
    world
        .handoff(&["run"])
        .await
        .fails(1, "another `handoff run` is using");
    world.delivers().await;

    let orphan = server(&handoff).await;
    handoff.kill();
    eventually("the server to end", async || has_ended(&orphan).await).await;
    let _handoff = world.run();
    world.delivers().await;
    assert!(
        world.receiver.accepted().len() <= 3 + 1,
        "only the last delivery can have been in doubt"
    );
}
