//! New settings without a restart: SIGHUP, and secrets whose files change.

use rustix::process::Signal;

use super::*;
use crate::support::{Nats, Port, Process, http_client};

const LAKE: &str =
    "  lake: {from: [accounts], start: earliest, to: {http: {url: $RECEIVER/lake}}}\n";
const STARTED: &str = "handoff-worker 0.";

/// Sends SIGHUP, and waits until the worker runs again.
async fn reload(handoff: &mut Process) {
    let starts = handoff.log().matches(STARTED).count();
    handoff.signal(Signal::HUP);
    eventually("the reload", async || {
        handoff.log().matches(STARTED).count() > starts
    })
    .await;
}

async fn has_no_problem(world: &World) {
    eventually("all to be well", async || {
        world.handoff(&["status", "--check"]).await.code == Some(0)
    })
    .await;
}

/// Makes changes until one arrives with this header.
async fn arrives_with(world: &World, header: &str, value: &str) {
    let _traffic = traffic(world);
    eventually(&format!("{header}: {value}"), async || {
        let requests = world.receiver.requests();
        requests
            .last()
            .is_some_and(|it| it.header(header) == Some(value))
    })
    .await;
}

#[tokio::test]
async fn sighup_takes_up_a_new_file_with_nothing_lost_or_repeated() {
    let world = World::new(&file(ERP)).await.with_short_timers();
    let port = Port::reserve();
    let listen = ["run", "--listen", &port.to_string()].map(str::to_owned);
    let mut handoff = Process::spawn(world.command("handoff").args(listen));
    let traffic = traffic(&world);
    flowing(&world).await;
    for routes in [format!("{ERP}{LAKE}"), format!("{LAKE}{ERP}")] {
        world.configure(&file(&routes));
        reload(&mut handoff).await;
        flowing(&world).await;
    }
    drop(traffic);
    assert_repeats(&caught_up(&world, "/erp").await, 0);
    assert_repeats(&caught_up(&world, "/lake").await, 0);
    world.subscribed(1).await;

    let metrics = http_client().get(format!("http://{port}/metrics")).send();
    let metrics = metrics.await.unwrap().text().await.unwrap();
    let delivered = accepted_at(&world, "/erp").len();
    let lines = |start: &str| Vec::from_iter(metrics.lines().filter(|it| it.starts_with(start)));
    let deliveries = "handoff_deliveries_total{route=\"erp\"}";
    assert_eq!(lines(deliveries), [format!("{deliveries} {delivered}")]);
    assert_eq!(lines("handoff_edge_active"), ["handoff_edge_active 1"]);
    assert_eq!(lines("handoff_info").len(), 2, "{metrics}");
    assert!(handoff.terminate().await.success());
}

#[tokio::test]
async fn a_file_that_cannot_be_used_leaves_the_old_one_running_and_shows_in_status() {
    let world = World::new(&file(ERP)).await.with_short_timers();
    let mut handoff = world.run();
    let _traffic = traffic(&world);
    flowing(&world).await;
    let nowhere = Port::reserve();
    let good = file(ERP);
    let mistakes = [
        (good.replace("routes:", "rootes:"), "rootes"),
        (good.replace("to:", "when: '.a |', to:"), "handoff.yaml:4"),
        (
            good.replace("$RECEIVER", "'${UNSET}'")
                .replace("'/erp", "/erp'"),
            "UNSET is not set",
        ),
        (good.replace("shards: 4", "shards: 8"), "made with 4 shards"),
        (format!("{good}name: other"), "name needs a restart"),
        (
            format!("{good}nats: {{url: 'nats://{nowhere}'}}"),
            "cannot connect",
        ),
        // Only opening the journal shows this one.
        (
            good.replace("accounts", "renamed"),
            "call it accounts again",
        ),
    ];
    for (mistaken, cause) in mistakes {
        world.configure(&mistaken);
        handoff.signal(Signal::HUP);
        handoff.logged(cause).await;
        world.configure(&good);
        eventually(cause, async || {
            world.problem("reload-refused").await.contains(cause)
        })
        .await;
    }
    world
        .handoff(&["status", "--check"])
        .await
        .fails(1, "problem");
    flowing(&world).await;
    reload(&mut handoff).await;
    has_no_problem(&world).await;
    assert_repeats(&flowing(&world).await, 0);
}

#[tokio::test]
async fn a_secret_is_read_again_when_its_file_changes_and_other_edits_wait() {
    let route = "  erp: {from: [accounts], when: {file: when.jq}, \
                 to: {http: {url: $RECEIVER/erp, headers: {X-Key: 'key ${file:secrets/key}'}}}}\n";
    let world = World::new(&file(route)).await.with_short_timers();
    world.write("when.jq", "true");
    let key = world.write("secrets/key", "hush-1\n");
    let handoff = world.run();
    arrives_with(&world, "x-key", "key hush-1").await;

    world.write("when.jq", "false");
    world.configure(&file(&route.replace("/erp", "/elsewhere")));
    // As PowerShell writes it.
    let wide = "\u{feff}hush-2\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes);
    std::fs::write(&key, Vec::from_iter(wide)).unwrap();
    arrives_with(&world, "x-key", "key hush-2").await;

    std::fs::remove_file(&key).unwrap();
    assert!(
        world
            .problem("reload-refused")
            .await
            .contains("cannot read")
    );
    world.write("secrets/key", "hush-3");
    arrives_with(&world, "x-key", "key hush-3").await;
    world.write("when.jq", "true");
    world.configure(&file(route));
    has_no_problem(&world).await;
    assert_repeats(&caught_up(&world, "/erp").await, 0);
    assert!(!handoff.log().contains("hush"));
}

#[tokio::test]
async fn a_new_nats_password_is_used_once_the_server_has_it() {
    let nats = Nats::with_config("authorization { user: app, password: hush-1 }", "").await;
    let login = "nats: {url: $NATS, user: app, password: '${file:password}'}";
    let yaml = format!("{}{login}", file(ERP));
    let mut world = World::with(Default::default(), nats, &yaml)
        .await
        .with_short_timers();
    world.write("password", "hush-1");
    let mut handoff = world.run();
    burst(&world, 5);
    world.receiver.wait_for(5).await;

    world.write("password", "hush-2");
    handoff
        .logged("reload, secrets: NATS: cannot connect")
        .await;
    world.nats.kill();
    world.nats.nodes[0].edit_config("hush-1", "hush-2");
    world.nats.restart().await;
    world.delivers().await;
}

#[tokio::test]
async fn a_reload_does_not_make_lost_stores_again() {
    const WAITING: &str = "handoff stores remake";
    let mut world = World::new(&file(ERP)).await.with_short_timers();
    let mut edge = world.edge();
    edge.logged("this edge is active").await;
    world.nats.kill();
    std::fs::remove_dir_all(world.nats.nodes[0].store()).unwrap();
    world.nats.restart().await;
    edge.logged(WAITING).await;
    edge.signal(Signal::HUP);
    eventually("the edge to wait again", async || {
        let log = edge.log();
        log.split_once("reloading")
            .is_some_and(|(_, since)| since.contains(WAITING))
    })
    .await;
    let journal = world.nats.jetstream().await.get_stream("crm-journal").await;
    assert!(journal.is_err());
}
