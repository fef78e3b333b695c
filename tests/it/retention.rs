//! The janitor against a real server. It is told a later time, instead of being waited for.

use std::fs;

use handoff_core::{ChangeType, Envelope};
use handoff_edge::Janitor;
use handoff_journal::{Health, Outgoing};
use handoff_sim::Traffic;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::capture::{ACCOUNTS, capturing, flow};
use crate::support::{Inspector, Proxy, Reply, World, committed, eventually, transactions};

const WEEK: i64 = 7 * 24 * 60;

fn with_journal(settings: &str) -> String {
    ACCOUNTS.replace("shards: 4", &format!("shards: 4, {settings}"))
}

async fn try_sweep(
    inspector: &Inspector,
    minutes_from_now: i64,
) -> Result<(), handoff_edge::SweepError> {
    let now = Timestamp::now() + SignedDuration::from_mins(minutes_from_now);
    Janitor::new(&inspector.config)
        .unwrap()
        .sweep(&inspector.journal, now)
        .await
}

/// Gives how many events are left.
async fn sweep(inspector: &Inspector, minutes_from_now: i64) -> usize {
    try_sweep(inspector, minutes_from_now).await.unwrap();
    inspector.events().await.len()
}

async fn deliver(world: &World, inspector: &Inspector, traffic: &mut Traffic, steps: usize) {
    flow(world, traffic, steps).await;
    world.receiver.wait_for(world.sim.history().len()).await;
    inspector.drained().await;
}

/// With one record, three of the four consumers are idle and have never acknowledged anything.
#[tokio::test]
async fn delivered_events_go_when_they_are_old_and_every_source_keeps_its_position() {
    let yaml = ACCOUNTS.replace(
        "sources: {",
        "sources: {quiet: {topic: /data/ContactChangeEvent}, ",
    );
    let (world, inspector, mut edge) = capturing(&yaml).await;
    let quiet = inspector.settled("quiet").await;
    world.sim.faults(|faults| faults.no_keepalives = true);
    let _worker = world.worker();
    let mut traffic = Traffic::new(1, 1);
    deliver(&world, &inspector, &mut traffic, 10).await;
    let between = Timestamp::now();
    deliver(&world, &inspector, &mut traffic, 5).await;
    assert!(edge.terminate().await.success());

    assert_eq!(sweep(&inspector, WEEK - 10).await, 15);
    let janitor = Janitor::new(&inspector.config).unwrap();
    janitor
        .sweep(
            &inspector.journal,
            between + SignedDuration::from_mins(WEEK),
        )
        .await
        .unwrap();
    assert_eq!(inspector.events().await.len(), 5);
    assert_eq!(sweep(&inspector, WEEK + 1).await, 0);
    assert_eq!(
        inspector.journal.events().usage().await.unwrap().messages,
        2
    );
    assert_eq!(inspector.settled("quiet").await.since, quiet.since);

    let edge = world.edge();
    deliver(&world, &inspector, &mut traffic, 5).await;
    assert_eq!(
        transactions(&world.receiver.accepted()),
        committed(&world.sim)
    );
    assert!(!edge.log().contains("lost data"));
}

#[tokio::test]
async fn nothing_goes_without_a_route() {
    let (world, inspector, _edge) =
        capturing("sources: {accounts: {topic: /data/AccountChangeEvent}}").await;
    flow(&world, &mut Traffic::new(2, 5), 10).await;
    inspector.wait_for(10).await;
    assert_eq!(sweep(&inspector, 2 * WEEK).await, 10);
}

#[tokio::test]
async fn a_paused_route_loses_nothing_even_without_its_consumers_or_its_place_in_the_file() {
    let (world, inspector, _edge) = capturing(&with_journal("retention: 0")).await;
    let mut traffic = Traffic::new(3, 10);
    flow(&world, &mut traffic, 20).await;
    inspector.wait_for(20).await;
    assert_eq!(
        sweep(&inspector, WEEK).await,
        20,
        "no worker has run, so the floor is 0"
    );

    let mut worker = world.worker();
    worker.logged("owning 4 of 4").await;
    deliver(&world, &inspector, &mut traffic, 0).await;
    assert_eq!(sweep(&inspector, 10).await, 20, "the last 15 minutes stay");
    world.handoff(&["route", "pause", "erp"]).await.success();
    flow(&world, &mut traffic, 30).await;
    inspector.wait_for(50).await;
    assert_eq!(sweep(&inspector, 16).await, 30);

    assert!(worker.terminate().await.success());
    let stream = inspector.jetstream.get_stream("crm-journal").await.unwrap();
    for shard in 0..4 {
        stream
            .delete_consumer(&format!("erp-{shard}"))
            .await
            .unwrap();
    }
    world.configure(&ACCOUNTS.replace("erp:", "other:"));
    assert_eq!(sweep(&Inspector::new(&world).await, 2 * WEEK).await, 30);

    world.configure(ACCOUNTS);
    let _worker = world.worker();
    world.handoff(&["route", "resume", "erp"]).await.success();
    assert_eq!(
        transactions(&world.receiver.wait_for(50).await),
        committed(&world.sim)
    );
}

#[tokio::test]
async fn with_the_target_down_capture_goes_on_until_the_journal_is_full_and_drops_nothing() {
    let (mut world, inspector, _edge) = capturing(&with_journal("max_bytes: 256KiB")).await;
    world.receiver.down().await;
    let _worker = world.worker();
    flow(&world, &mut Traffic::new(4, 20), 2000).await;
    inspector.problem("capture is paused").await;
    let held = inspector.events().await.len();
    assert!((50..600).contains(&held), "{held}");
    assert!(sweep(&inspector, WEEK).await >= held);
    assert!(
        world.sim.events_sent() <= held as u64 + 1300,
        "more than two turns and a credit were asked for"
    );

    world.receiver.up().await;
    // These events are far younger than `retention`, so only the fill lets them go.
    eventually("every delivery", async || {
        try_sweep(&inspector, 16).await.unwrap();
        world.receiver.accepted().len() >= 2000
    })
    .await;
    assert_eq!(
        transactions(&world.receiver.accepted()),
        committed(&world.sim)
    );
}

#[tokio::test]
async fn the_archive_is_written_before_the_purge_and_holds_no_values() {
    let (world, inspector, _edge) = capturing(&with_journal("archive: archive")).await;
    let _worker = world.worker();
    deliver(&world, &inspector, &mut Traffic::new(5, 5), 20).await;
    let keys: Vec<Value> = inspector
        .events()
        .await
        .iter()
        .map(|event| event["eventKey"].clone())
        .collect();

    let archive = world.write("archive", "a file is in the way");
    assert!(
        try_sweep(&inspector, 2 * WEEK)
            .await
            .unwrap_err()
            .to_string()
            .contains("journal.archive")
    );
    assert_eq!(inspector.events().await.len(), 20);
    fs::remove_file(&archive).unwrap();
    assert_eq!(sweep(&inspector, 2 * WEEK).await, 0);

    let only_entry = |folder| {
        fs::read_dir(folder)
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path()
    };
    let text = fs::read_to_string(only_entry(only_entry(archive))).unwrap();
    let records: Vec<Value> = text
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(
        records
            .iter()
            .map(|record| record["eventKey"].clone())
            .collect::<Vec<_>>(),
        keys
    );
    assert!(
        records
            .iter()
            .all(|record| record["routes"] == json!(["erp"]))
            && !text.contains("Account 1")
    );
}

#[tokio::test]
async fn a_blob_goes_once_neither_the_journal_nor_the_hospital_has_its_event() {
    let world = World::new(ACCOUNTS).await;
    let inspector = Inspector::new(&world).await;
    let lease = inspector
        .journal
        .leases()
        .acquire_edge("test")
        .await
        .unwrap()
        .unwrap();
    let mut writer = inspector
        .journal
        .sources()
        .resume::<u8>("accounts", &lease, &Health::default())
        .await
        .unwrap()
        .writer;
    writer.append([], &0).await.unwrap();
    let large = |key: &str| {
        let mut envelope = Envelope::new(
            key.to_owned(),
            "accounts",
            "topic",
            "Large__e",
            ChangeType::Event,
        );
        envelope
            .fields
            .insert("Text".into(), "x".repeat(1 << 20).into());
        Outgoing {
            envelope,
            dedupe: true,
            traceparent: None,
        }
    };
    writer
        .append(["accepted", "refused"].map(large), &1)
        .await
        .unwrap();
    let store = inspector
        .jetstream
        .get_object_store("crm-blobs")
        .await
        .unwrap();
    let stored = async || {
        [
            store.info("accepted").await.is_ok(),
            store.info("refused").await.is_ok(),
        ]
    };
    sweep(&inspector, 2 * WEEK).await;
    assert_eq!(stored().await, [true, true]);

    world.receiver.respond(|request| {
        Reply::status(if request.json["eventKey"] == "refused" {
            400
        } else {
            200
        })
    });
    let _worker = world.worker();
    inspector.drained().await;
    assert_eq!(sweep(&inspector, 2 * WEEK).await, 0);
    assert_eq!(stored().await, [false, true]);
    let objects = inspector
        .jetstream
        .get_stream("OBJ_crm-blobs")
        .await
        .unwrap();
    assert!(
        objects.cached_info().state.bytes < 3 << 19,
        "the chunks go too"
    );
}

#[tokio::test]
async fn a_sweep_that_has_begun_spares_what_a_replay_wants() {
    let (world, inspector, mut edge) = capturing(ACCOUNTS).await;
    let mut worker = world.worker();
    deliver(&world, &inspector, &mut Traffic::new(5, 5), 20).await;
    assert!(worker.terminate().await.success() && edge.terminate().await.success());

    // It records the routes' floors after it has asked how far they are.
    inspector
        .jetstream
        .get_stream("KV_crm-state")
        .await
        .unwrap()
        .purge()
        .filter("$KV.crm-state.floors.*")
        .await
        .unwrap();
    let proxy = Proxy::start(&world.nats, |subject| subject.ends_with("floors.erp")).await;
    let slow = Inspector::at(&world, proxy.url()).await;
    let replay = async {
        eventually("the sweep to begin", async || proxy.is_holding()).await;
        for shard in 0..4 {
            world.nats.reset_consumer(&format!("erp-{shard}"), 1).await;
        }
        proxy.release();
    };
    assert_eq!(tokio::join!(sweep(&slow, 2 * WEEK), replay).0, 20);
}
