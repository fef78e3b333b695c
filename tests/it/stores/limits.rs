//! A server with limits, and one that somebody else fills.

use handoff_sim::Options;

use super::*;
use crate::support::{Port, http_client};

async fn world(top: &str, jetstream: &str, yaml: &str) -> World {
    World::with(
        Options::default(),
        Nats::with_config(top, jetstream).await,
        yaml,
    )
    .await
}

fn account(limits: &str) -> String {
    format!(
        "accounts {{ A {{ jetstream {{ {limits} }}, users: [{{user: a, password: b}}] }} }}\n\
         no_auth_user: a"
    )
}

#[tokio::test]
async fn the_servers_default_limit_on_consumers_is_lifted_on_an_existing_journal_too() {
    let limits = "limits { default_max_consumers: 3 }";
    let world = world("", limits, ACCOUNTS).await;
    let jetstream = Inspector::new(&world).await.jetstream;
    let info: Value = jetstream
        .request("STREAM.INFO.crm-journal", &json!({}))
        .await
        .unwrap();
    let mut settings = info["config"].clone();
    settings["max_consumers"] = (-1).into();
    let updated: Value = jetstream
        .request("STREAM.UPDATE.crm-journal", &settings)
        .await
        .unwrap();
    assert_eq!(updated["config"]["max_consumers"], -1);

    let second = "routes: {out: {from: [accounts], start: earliest, to: {stdout: {}}}, ";
    world.configure(&ACCOUNTS.replace("routes: {", second));
    let handoff = world.run();
    for number in 0..20 {
        create(&world, number);
    }
    delivers(&world, 0..20).await;
    eventually("the second route", async || {
        handoff.json_lines().len() == 20
    })
    .await;
}

#[tokio::test]
async fn it_works_within_limits_on_streams_batches_and_the_duplicate_window() {
    let account = account("disk_max_stream_bytes: 64MB, max_consumers: 10");
    let limits = "limits { duplicate_window: '10m', max_request_batch: 50, batch { max_msgs: 5 } }";
    let both = ACCOUNTS.replace("sources: {", "sources: {jobs: {queue: {stream: JOBS}}, ");
    let world = world(
        &account,
        limits,
        &both.replace("[accounts]", "[accounts, jobs]"),
    )
    .await;
    send_jobs(&world, 60..120, 0).await;
    world.handoff(&["check"]).await.success();
    for number in 0..60 {
        create(&world, number);
    }
    let mut handoff = world.run();
    delivers(&world, 0..120).await;
    handoff.logged("journal.dedupe_window is 10m").await;
    assert_eq!(delivered(&world).len(), 120);
    world.handoff(&["check"]).await.success();
}

#[tokio::test]
async fn check_names_each_limit_that_cannot_be_lived_with() {
    let limits =
        "disk_max_stream_bytes: 64MB, max_consumers: 1, max_streams: 5, max_ack_pending: 4";
    let yaml = ACCOUNTS
        .replace("shards: 2", "shards: 2, max_bytes: 1GiB")
        .replace("from:", "window: 8, from:");
    let world = world(&account(limits), "", &yaml).await;
    let checked = world.handoff(&["check"]).await;
    assert_eq!(checked.code, Some(1));
    for limit in [
        "disk_max_stream_bytes is",
        "max_consumers is 1,",
        "max_streams is 5,",
        "max_ack_pending is 4,",
    ] {
        assert!(checked.stdout.contains(limit), "{}", checked.stdout);
    }
    world.handoff(&["run"]).await.fails(1, "max_streams");
}

#[tokio::test]
async fn a_stream_that_fills_the_server_is_named() {
    let world = world("", "max_file_store: 40MB", ACCOUNTS)
        .await
        .with_short_timers();
    let port = Port::reserve();
    let listen = ["run", "--listen", &port.to_string()];
    let mut handoff = Process::spawn(world.command("handoff").args(listen));
    create(&world, 0);
    delivers(&world, 0..1).await;

    send_jobs(&world, 0..0, 0).await;
    let jetstream = world.nats.jetstream().await;
    let fill = async || {
        for size in [500_000, 10_000, 10] {
            for _ in 0..2000 {
                let sent = jetstream.publish("jobs", vec![b'x'; size].into()).await;
                if sent.unwrap().await.is_err() {
                    break;
                }
            }
        }
    };
    // Leases that expire leave a little room, which a real publisher would take as well.
    eventually("the program not to be ready", async || {
        fill().await;
        let ready = http_client().get(format!("http://{port}/readyz")).send();
        ready.await.unwrap().status() == 503
    })
    .await;
    create(&world, 1);
    handoff.logged("storage: the NATS server's store").await;
    let said = world.problem("server-full").await;
    assert!(
        said.contains("is JOBS, with") && said.contains("no limit"),
        "{said}"
    );
    assert!(
        !world
            .handoff(&["status"])
            .await
            .success()
            .contains("Start one")
    );

    jetstream
        .get_stream("JOBS")
        .await
        .unwrap()
        .purge()
        .await
        .unwrap();
    delivers(&world, 0..2).await;
}
