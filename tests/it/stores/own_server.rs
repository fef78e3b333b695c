//! The folder and the disk of the server that `handoff run` starts.

use std::fs;
use std::io::Write;
use std::process::Command;

use super::*;
use crate::support::{Port, can_mount, http_client};

#[tokio::test]
async fn a_renamed_file_does_not_strand_its_backlog() {
    let world = World::new(&format!("{ACCOUNTS}nats: {{}}")).await;
    world.receiver.respond(|_| Reply::status(503));
    create(&world, 0);
    let mut handoff = world.run();
    eventually("an attempt", async || !world.receiver.requests().is_empty()).await;
    handoff.terminate().await;
    world.sim.expire_events(0);
    world.receiver.respond(|_| Reply::ok());

    let [old, new] = ["handoff.yaml", "crm.yaml"].map(|name| world.dir.path().join(name));
    fs::copy(&old, &new).unwrap();
    world.handoff(&["check", "-c", "crm.yaml"]).await.success();
    fs::remove_file(old).unwrap();
    let refusal = "handoff-data has a journal named crm";
    world
        .handoff(&["run", "-c", "crm.yaml"])
        .await
        .fails(1, refusal);
    let checked = world.handoff(&["check", "-c", "crm.yaml"]).await;
    assert!(checked.code == Some(1) && checked.stdout.contains(refusal));
    assert!(!world.dir.path().join("crm-data").exists());

    let text = fs::read_to_string(&new).unwrap();
    fs::write(
        new,
        text.replace("nats: {}", "nats: {data_dir: handoff-data}"),
    )
    .unwrap();
    let _handoff = Process::spawn(world.command("handoff").args(["run", "-c", "crm.yaml"]));
    assert_eq!(world.receiver.wait_for(1).await[0]["changeType"], "CREATE");
    world.handoff(&["status", "-c", "crm.yaml"]).await.success();
}

#[tokio::test]
async fn a_new_data_dir_does_not_strand_the_usual_one() {
    let world = World::new(&format!("{ACCOUNTS}nats: {{}}")).await;
    let mut handoff = world.run();
    handoff.logged("is running on journal").await;
    handoff.terminate().await;
    world.configure(&format!("{ACCOUNTS}nats: {{data_dir: disk/data}}"));
    world
        .handoff(&["run"])
        .await
        .fails(1, "rename handoff-data to disk/data");
}

/// The disk is a small tmpfs that only the test's own processes see.
#[tokio::test]
async fn a_full_disk_is_named_and_handoff_goes_on_once_there_is_room() {
    if !can_mount().await {
        return;
    }
    let world = World::new(&format!("{ACCOUNTS}nats: {{data_dir: disk/data}}"))
        .await
        .with_short_timers();
    let disk = world.dir.path().join("disk");
    fs::create_dir(&disk).unwrap();
    let handoff_under = |program: &str, arguments: &[&str]| {
        let plain = world.command("handoff");
        let mut command = Command::new(program);
        command
            .args(arguments)
            .arg(plain.get_program())
            .current_dir(&world.dir);
        command.envs(
            plain
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        command
    };
    let port = Port::reserve();
    let mount = r#"mount -t tmpfs -o size=64m none disk && exec "$0" "$@""#;
    let mut run = handoff_under("unshare", &["-Urm", "sh", "-c", mount]);
    let mut handoff = Process::spawn(run.args(["run", "--listen", &port.to_string()]));
    let is_ready = async |wanted: bool| {
        eventually("readiness to change", async || {
            let answer = http_client()
                .get(format!("http://{port}/readyz"))
                .send()
                .await;
            answer.is_ok_and(|answer| answer.status().is_success() == wanted)
        })
        .await;
    };
    create(&world, 0);
    delivers(&world, 0..1).await;

    let id = handoff.id().to_string();
    let filler = format!("/proc/{id}/root{}/filler", disk.display());
    let mut file = fs::File::create(&filler).unwrap();
    assert!((0..=64).any(|_| file.write_all(&vec![1; 1 << 20]).is_err()));
    drop(file);
    for number in 1..30 {
        create(&world, number);
    }
    handoff.logged("disk/data is full").await;
    is_ready(false).await;
    handoff.logged("has lost its lease").await;
    let enter = ["-t", &id, "-U", "-m", "-w", "--preserve-credentials"];
    let status = Process::run(handoff_under("nsenter", &enter).arg("status"))
        .await
        .success();
    assert!(
        status.contains("disk/data is full") && !status.contains("Start one"),
        "{status}"
    );

    fs::remove_file(filler).unwrap();
    delivers(&world, 0..30).await;
    is_ready(true).await;
}
