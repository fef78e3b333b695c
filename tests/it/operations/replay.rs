use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{ERP, account, drained, kinds, rename, started, status_when, sweep, yaml};
use crate::support::{Process, Reply, World, eventually};

async fn replay(world: &World, options: &[&str]) -> Value {
    world
        .handoff(&[&["replay", "--route", "erp", "--json"], options].concat())
        .await
        .json()
}

/// The journal sequence of every request so far, once there are this many and the route has nothing left.
async fn sent(world: &World, count: usize) -> Vec<u64> {
    world.receiver.wait_for(count).await;
    drained(world).await;
    world
        .receiver
        .requests()
        .iter()
        .map(|it| it.header("handoff-sequence").unwrap().parse().unwrap())
        .collect()
}

fn sorted(sequences: &[u64]) -> Vec<u64> {
    let mut sequences = sequences.to_vec();
    sequences.sort_unstable();
    sequences
}

#[tokio::test]
async fn running_workers_send_again_just_what_was_asked_for() {
    let world = World::new(&yaml(ERP)).await;
    let _handoff = started(&world).await;
    let ids: Vec<String> = (0..8).map(|_| account(&world, "old")).collect();
    world.receiver.wait_for(8).await;
    let between = Timestamp::now().to_string();
    for id in ids.iter() {
        rename(&world, id, "new");
    }
    let first = sorted(&sent(&world, 16).await);

    let plan = replay(&world, &["--all", "--dry-run"]).await;
    assert_eq!(
        [&plan["events"], &plan["reaches"], &plan["replayed"]],
        [&json!(16), &json!(true), &json!(false)]
    );
    assert_eq!(
        world
            .handoff(&["replay", "--route", "erp", "--all"])
            .await
            .code,
        Some(2)
    );
    assert_eq!(
        replay(&world, &["--since", &between, "--yes"]).await["events"],
        8
    );
    assert_eq!(sorted(&sent(&world, 24).await[16..]), first[8..]);
    assert_eq!(
        replay(&world, &["--seq", &first[13].to_string(), "--yes"]).await["events"],
        3
    );
    assert_eq!(sorted(&sent(&world, 27).await[24..]), first[13..]);

    let shard = |id: &str| handoff_core::keys::shard(id, 4);
    let events = 2 * ids.iter().filter(|id| shard(id) == shard(&ids[0])).count();
    assert_eq!(
        replay(
            &world,
            &["--all", "--shards", &shard(&ids[0]).to_string(), "--yes"]
        )
        .await["events"],
        events
    );
    let all = sent(&world, 27 + events).await;
    assert!(events < 16 && all.len() == 27 + events && all[27..].is_sorted());
    let bodies = world.receiver.accepted();
    assert!(
        bodies[16..]
            .iter()
            .all(|repeat| bodies[..16].contains(repeat))
    );

    for wrong in [
        ["--seq", "999999"],
        ["--since", "2999-01-01"],
        ["--shards=4", "--all"],
        ["--seq=1", "--all"],
    ] {
        let output = world
            .handoff(&[&["replay", "--route", "erp", "--yes"], &wrong[..]].concat())
            .await;
        assert_eq!(output.code, Some(2), "{output:?}");
    }
}

#[tokio::test]
async fn a_paused_route_stays_paused_and_is_never_moved_forward() {
    let world = World::new(&yaml(ERP).replace("shards: 4", "shards: 1")).await;
    let _handoff = started(&world).await;
    account(&world, "sent");
    world.receiver.wait_for(1).await;
    world.handoff(&["route", "pause", "erp"]).await.success();
    account(&world, "waits");
    let last = account(&world, "waits too");
    status_when(&world, "a backlog", |status| {
        status["routes"][0]["backlog"] == 2
    })
    .await;
    let sequence = world
        .handoff(&["events", "show", &last, "--json"])
        .await
        .json()["events"][0]["sequence"]
        .to_string();
    assert_eq!(
        replay(&world, &["--seq", &sequence, "--yes"]).await["events"],
        0
    );
    assert_eq!(replay(&world, &["--all", "--yes"]).await["events"], 1);
    let route = &world.handoff(&["status", "--json"]).await.json()["routes"][0];
    assert_eq!(
        (&route["state"], &route["backlog"]),
        (&json!("paused"), &json!(3))
    );
    world.handoff(&["route", "resume", "erp"]).await.success();
    let names: Vec<Value> = world
        .receiver
        .wait_for(4)
        .await
        .iter()
        .map(|body| body["fields"]["Name"].clone())
        .collect();
    assert_eq!(names, ["sent", "sent", "waits", "waits too"]);
}

#[tokio::test]
async fn a_replay_outlives_retention_and_a_deleted_consumer_and_says_what_is_purged() {
    let world = World::new(&yaml(ERP).replace("shards: 4", "shards: 1")).await;
    let mut handoff = started(&world).await;
    account(&world, "purged");
    world.receiver.wait_for(1).await;
    drained(&world).await;
    sweep(&world).await;
    account(&world, "kept");
    let kept = sent(&world, 2).await[1];
    assert_eq!(
        replay(&world, &["--seq", &kept.to_string(), "--dry-run"]).await["reaches"],
        true
    );
    let output = world
        .handoff(&["replay", "--route", "erp", "--since", "1d", "--dry-run"])
        .await;
    assert!(
        output.stderr.contains("take 1 event again") && output.stderr.contains("does not reach"),
        "{output:?}"
    );

    // A new edge records at once that the route is done with everything.
    handoff.terminate().await;
    let mut edge = world.edge();
    let jetstream = world.nats.jetstream().await;
    let state = jetstream.get_key_value("crm-state").await.unwrap();
    let floor = async || {
        serde_json::from_slice::<Value>(&state.get("floors.erp").await.ok()??).ok()?["floors"][0]
            .as_u64()
    };
    eventually("the floor to be recorded", async || {
        floor().await >= Some(kept)
    })
    .await;
    edge.terminate().await;
    jetstream
        .delete_consumer_from_stream("erp-0", "crm-journal")
        .await
        .unwrap();
    let done = replay(&world, &["--all", "--yes"]).await;
    assert_eq!(
        (&done["events"], &done["reaches"]),
        (&json!(1), &json!(false))
    );
    sweep(&world).await;
    let _worker = world.worker();
    assert_eq!(sent(&world, 3).await[2], kept);
}

#[tokio::test]
async fn a_replay_runs_alone_and_can_be_run_again_if_it_is_cut_short() {
    let mut world = World::new(&yaml(ERP).replace("shards: 4", "shards: 1")).await;
    let _handoff = started(&world).await;
    account(&world, "first");
    world.receiver.wait_for(1).await;
    world
        .receiver
        .respond(|_| Reply::ok().after(Duration::from_secs(600)));
    account(&world, "in flight");
    world.receiver.wait_for(2).await;

    let mut command = world.command("handoff");
    command.args(["replay", "--route", "erp", "--all", "--yes"]);
    let mut held_up = async |world: &World| {
        let replay = Process::spawn(&mut command);
        status_when(world, "the replay's pause", |status| {
            kinds(status) == ["unfinished-replay"]
        })
        .await;
        replay
    };
    let mut interrupted = held_up(&world).await;
    // It could move a shard forward from where the first has put it.
    world
        .handoff(&["replay", "--route", "erp", "--seq", "1", "--yes"])
        .await
        .fails(1, "another `handoff replay`");
    assert_eq!(interrupted.terminate().await.code(), Some(1));
    assert!(interrupted.log().contains("run the replay again"));
    assert_eq!(
        world.handoff(&["status", "--json"]).await.json()["routes"][0]["state"],
        "delivering"
    );
    held_up(&world).await.kill();

    world.receiver.respond(|_| Reply::ok());
    world.receiver.down().await;
    world.receiver.up().await;
    let before = world.receiver.requests().len();
    assert_eq!(replay(&world, &["--all", "--yes"]).await["paused"], false);
    let all = sent(&world, before + 2).await;
    assert_eq!(all[before..], all[..2]);
}
