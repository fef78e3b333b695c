//! Targets end up equal to the org: backfills, reconciles, and what starts them.

mod cancelling;
pub mod model;
mod refetch;
mod storing;

use std::process::Command;

use handoff_core::position::{Position, Reason};
use handoff_edge::Janitor;
use handoff_sim::{Call, Change, Kind, StreamError, Traffic};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::capture::{ACCOUNTS, capturing, flow};
use crate::support::{Inspector, Process, World, eventually};
use model::{assert_converges, fold};

fn source_with(settings: &str) -> String {
    ACCOUNTS.replace("ChangeEvent", &format!("ChangeEvent, {settings}"))
}

fn minutes_ago(minutes: i64) -> Timestamp {
    Timestamp::now() - SignedDuration::from_mins(minutes)
}

fn seed(world: &World, count: usize) -> Vec<String> {
    world
        .sim
        .seed(
            "Account",
            count,
            json!({"Name": "seeded", "Phone": "1"}),
            minutes_ago(600),
        )
        .unwrap()
}

async fn finished(inspector: &Inspector, reason: Reason) -> Position {
    inspector
        .position("accounts", |at| {
            at.reconciles
                .finished
                .iter()
                .any(|run| run.reason == reason)
        })
        .await
}

async fn delivers_the_org(world: &World) {
    assert_converges(&world.sim, async || fold(&world.receiver.accepted())).await;
}

#[tokio::test]
async fn more_rows_than_a_page_share_one_stamp_and_each_is_read_once_across_a_crash() {
    let world =
        World::new(&source_with("start: backfill").replace("erp: {", "erp: {start: backfill, "))
            .await
            .with_short_timers();
    let ids = seed(&world, 95);
    world.sim.faults(|faults| {
        faults.page_size = Some(10);
        faults.hold_queries = Some(ids[39].clone());
    });
    let inspector = Inspector::new(&world).await;
    let mut edge = world.edge();
    eventually("the fifth page", async || world.sim.held_responses() == 1).await;
    edge.kill();
    world.sim.faults(|faults| faults.hold_queries = None);

    let _edge = world.edge();
    inspector.settled("accounts").await;
    let events = inspector.events().await;
    assert_eq!(
        events
            .iter()
            .map(|event| event["recordId"].as_str().unwrap())
            .collect::<Vec<_>>(),
        ids
    );
    assert!(
        events
            .iter()
            .all(|event| event["changeType"] == "REFRESH" && event["reason"] == "backfill")
    );
}

#[tokio::test]
async fn a_page_that_is_half_stored_when_its_edge_stops_is_journaled_once() {
    let world = World::new(&source_with("start: backfill"))
        .await
        .with_short_timers();
    let ids = seed(&world, 1500);
    let hold_page = || {
        world
            .sim
            .faults(|faults| faults.hold_queries = Some("ORDER BY".into()))
    };
    let page_is_held =
        async || eventually("the page", async || world.sim.held_responses() == 1).await;
    let release_page = || world.sim.faults(|faults| faults.hold_queries = None);
    let limit_journal = async |max_messages| {
        let stream = world.nats.stream("crm-journal").await;
        let mut config = json!(stream.cached_info().config);
        config["max_msgs"] = json!(max_messages);
        let jetstream = world.nats.jetstream().await;
        let update = jetstream.request::<_, _, Value>("STREAM.UPDATE.crm-journal", &config);
        assert_eq!(update.await.unwrap()["config"]["max_msgs"], max_messages);
    };
    let inspector = Inspector::new(&world).await;
    hold_page();
    let mut edge = world.edge();
    page_is_held().await;
    limit_journal(1200).await;
    release_page();
    edge.logged("source accounts, journal").await;
    edge.terminate().await;
    assert_eq!(inspector.events().await.len(), 999);
    // A route that is added now cannot rely on this run for the rows that it has stored.
    let stored = inspector.position("accounts", |_| true).await;
    assert!(!stored.reconciles.pending[0].will_read_everything());

    // The next edge writes its own position, and dies before it gets the page.
    limit_journal(-1).await;
    hold_page();
    let mut edge = world.edge();
    page_is_held().await;
    edge.kill();
    release_page();

    let _edge = world.edge();
    inspector.settled("accounts").await;
    let events = inspector.events().await;
    assert_eq!(events.len(), ids.len());
    assert!(events.iter().map(|event| &event["recordId"]).eq(&ids));
}

#[tokio::test]
async fn a_record_changed_while_its_page_is_in_flight_does_not_come_back_stale() {
    for crashes in [false, true] {
        let world = World::new(&source_with("start: backfill"))
            .await
            .with_short_timers();
        let ids = seed(&world, 3);
        world
            .sim
            .faults(|faults| faults.hold_queries = Some("ORDER BY".into()));
        let inspector = Inspector::new(&world).await;
        let mut edge = world.edge();
        let _worker = world.worker();
        eventually("the page", async || world.sim.held_responses() == 1).await;
        world
            .sim
            .update(&ids[0], json!({"Name": "newer", "Phone": null}))
            .unwrap();
        world.sim.delete(&ids[1]).unwrap();
        eventually("the events to be sent", async || {
            world.sim.events_sent() == 2
        })
        .await;
        if crashes {
            edge.kill();
            edge = world.edge();
        }
        world.sim.faults(|faults| faults.hold_queries = None);
        inspector.wait_for(4).await;
        inspector.settled("accounts").await;
        inspector.drained().await;
        delivers_the_org(&world).await;
        drop(edge);
    }
}

#[tokio::test]
async fn a_backfill_that_ran_before_the_stream_answered_catches_up() {
    let world = World::new(&source_with("start: backfill")).await;
    let ids = seed(&world, 3);
    world.sim.faults(|faults| faults.no_keepalives = true);
    let inspector = Inspector::new(&world).await;
    let _handoff = world.run();
    finished(&inspector, Reason::Backfill).await;
    world
        .sim
        .commit(Change::update(&ids[0], json!({"Name": "unheard"})).silent())
        .unwrap();
    world.sim.faults(|faults| faults.no_keepalives = false);
    delivers_the_org(&world).await;
}

#[tokio::test]
async fn live_changes_flow_during_a_backfill_which_leaves_them_half_the_journal() {
    let world = World::new(
        &source_with("start: backfill").replace("shards: 4", "shards: 4, max_bytes: 1MiB"),
    )
    .await;
    seed(&world, 2000);
    let inspector = Inspector::new(&world).await;
    let _edge = world.edge();
    inspector.problem("fill half the journal").await;
    assert!(inspector.journal.events().usage().await.unwrap().fill() < 0.6);
    let rows = inspector.events().await.len();
    let live = world
        .sim
        .create("Account", json!({"Name": "live"}))
        .unwrap();
    assert_eq!(inspector.wait_for(rows + 1).await[rows]["recordId"], live);
}

#[tokio::test]
async fn a_reconcile_pauses_at_its_share_of_the_api_calls() {
    let world = World::new(&source_with("start: backfill")).await;
    seed(&world, 5);
    world.sim.set_api_usage(800, 1000);
    let inspector = Inspector::new(&world).await;
    let _edge = world.edge();
    inspector.problem("api_share").await;
    assert!(inspector.events().await.is_empty());
    world.sim.set_api_usage(100, 1000);
    inspector.wait_for(5).await;
}

#[tokio::test]
async fn the_schedule_finds_a_late_row_and_a_hard_delete_but_not_a_hidden_record() {
    let (world, inspector, _edge) = capturing(&source_with("reconcile: 2s")).await;
    let ids = seed(&world, 4);
    finished(&inspector, Reason::Schedule).await;
    let sim = &world.sim;
    sim.hide_record(&ids[2], true).unwrap();
    sim.hide_field("Account", "Phone", true).unwrap();
    sim.transaction([
        Change::update(&ids[0], json!({"Name": "late"}))
            .stamped(minutes_ago(10))
            .silent(),
        Change::delete(&ids[1]).silent(),
        Change::purge(&ids[1]),
        Change::delete(&ids[3]).silent(),
        Change::undelete(&ids[3]).silent(),
    ])
    .unwrap();

    let events = inspector.wait_for(6).await;
    let kinds = |id: &String| {
        let mut kinds: Vec<&Value> = events
            .iter()
            .filter(|e| e["recordId"] == *id)
            .map(|e| &e["changeType"])
            .collect();
        kinds.dedup();
        json!(kinds)
    };
    assert_eq!(
        json!(ids.iter().map(kinds).collect::<Vec<_>>()),
        json!([["REFRESH"], ["DELETE"], [], ["REFRESH"]])
    );
    let late = events
        .iter()
        .find(|event| event["recordId"] == ids[0])
        .unwrap();
    assert!(late["fields"]["Name"] == "late" && late["fields"].get("Phone").is_none());
}

#[tokio::test]
async fn the_schedule_waits_for_the_stream() {
    let world = World::new(&source_with("reconcile: 1ms")).await;
    world
        .sim
        .faults(|faults| faults.refuse_subscriptions = Some(StreamError::ServiceUnavailable));
    let inspector = Inspector::new(&world).await;
    let _edge = world.edge();
    // The edge looks at requests and at the schedule together.
    world.handoff(&["reconcile", "--yes"]).await.success();
    let position = finished(&inspector, Reason::Operator).await;
    assert_eq!(position.reconciles.scheduled, position.since);
    world
        .sim
        .faults(|faults| faults.refuse_subscriptions = None);
    finished(&inspector, Reason::Schedule).await;
}

#[tokio::test]
async fn a_gap_of_a_record_that_we_may_not_read_is_a_case_and_no_delete() {
    let (world, inspector, _edge) = capturing(ACCOUNTS).await;
    let ids = seed(&world, 2);
    let _worker = world.worker();
    world.sim.hide_record(&ids[0], true).unwrap();
    world
        .sim
        .commit(Change::update(&ids[0], json!({"Name": "hidden"})).gap())
        .unwrap();
    world
        .sim
        .transaction([Change::delete(&ids[1]).gap(), Change::purge(&ids[1])])
        .unwrap();
    eventually("a case", async || {
        inspector
            .journal
            .hospital()
            .cases(None)
            .await
            .unwrap()
            .len()
            == 1
    })
    .await;
    let delivered = world.receiver.wait_for(1).await;
    assert_eq!(
        (delivered.len(), &delivered[0]["recordId"]),
        (1, &json!(ids[1]))
    );
    assert_eq!(delivered[0]["changeType"], "DELETE");
}

#[tokio::test]
async fn a_wildcard_rereads_its_own_object_of_a_topic_with_several() {
    let (world, inspector, _edge) =
        capturing(&ACCOUNTS.replace("AccountChangeEvent", "ChangeEvents")).await;
    seed(&world, 3);
    world
        .sim
        .create("Contact", json!({"LastName": "other"}))
        .unwrap();
    world
        .sim
        .retype_field("Account", "Name", Kind::Integer)
        .unwrap();
    finished(&inspector, Reason::Wildcard).await;
    let rows = &inspector.events().await[1..];
    assert!(
        rows.len() == 3
            && rows
                .iter()
                .all(|row| row["entity"] == "Account" && row["fields"]["Name"].is_null())
    );

    let plan = world
        .handoff(&["reconcile", "--all", "--dry-run", "--json"])
        .await
        .json();
    assert_eq!(plan["sources"][0]["objects"], json!(["Account", "Contact"]));
}

#[tokio::test]
async fn a_route_that_is_added_with_a_backfill_gets_the_rows_alone() {
    let (world, inspector, _edge) = capturing(ACCOUNTS).await;
    seed(&world, 5);
    let route =
        "routes: {new: {from: [accounts], start: backfill, to: {http: {url: $RECEIVER/new}}}, ";
    world.configure(&ACCOUNTS.replace("routes: {", route));
    let _worker = world.worker();
    finished(&inspector, Reason::Backfill).await;
    world
        .handoff(&["reconcile", "--all", "--route", "new", "--yes"])
        .await
        .success();
    inspector.drained().await;
    let paths: Vec<String> = world
        .receiver
        .requests()
        .into_iter()
        .map(|request| request.path)
        .collect();
    assert_eq!(paths, vec!["/new"; 10]);
}

#[tokio::test]
async fn the_command_estimates_asks_and_reports() {
    let (world, inspector, _edge) = capturing(ACCOUNTS).await;
    let ids = seed(&world, 4);
    world.sim.commit(Change::delete(&ids[0]).silent()).unwrap();
    let plan = world
        .handoff(&["reconcile", "accounts", "--all", "--dry-run", "--json"])
        .await
        .json();
    assert_eq!(plan["sources"][0]["records"], 4);
    for bad in [
        "--all",
        "other --yes",
        "--ids 001",
        "--ids 003xx0000000001",
        "--all --since 1h",
        "--route none",
    ] {
        let arguments: Vec<&str> = ["reconcile"].into_iter().chain(bad.split(' ')).collect();
        assert_eq!(world.handoff(&arguments).await.code, Some(2), "{bad}");
    }
    assert!(inspector.events().await.is_empty());

    let reconcile = async |arguments: &[&str]| {
        let runs = world
            .handoff(&[&["reconcile", "--yes", "--json"], arguments].concat())
            .await
            .json();
        json!([
            runs[0]["refreshed"],
            runs[0]["deleted"],
            runs[0]["unreportedDeletes"].is_string()
        ])
    };
    assert_eq!(reconcile(&["--since", "1h"]).await, json!([0, 1, false]));
    assert_eq!(
        reconcile(&["--ids", &ids[0], &ids[1][..15]]).await,
        json!([1, 1, false])
    );
    assert_eq!(reconcile(&["--since", "20d"]).await, json!([3, 1, true]));
    assert_eq!(reconcile(&["--all"]).await, json!([3, 1, false]));
    world.sim.hide_record(&ids[1], true).unwrap();
    assert_eq!(
        world.handoff(&["reconcile", "--ids", &ids[1]]).await.code,
        Some(1)
    );
    assert_eq!(inspector.events().await.len(), 11);
    assert!(
        inspector
            .journal
            .sources()
            .reconcile_requests("accounts")
            .await
            .unwrap()
            .is_empty()
    );
}

#[tokio::test]
async fn a_journal_that_is_behind_its_checkpoint_is_made_good() {
    let (mut world, inspector, mut edge) = capturing(ACCOUNTS).await;
    let messages = world.nats.nodes[0]
        .store()
        .join("jetstream/$G/streams/crm-journal/msgs");
    let backup = world.dir.path().join("backup");
    Process::run(Command::new("cp").arg("-r").args([&messages, &backup]))
        .await
        .success();
    let mut worker = world.worker();
    flow(&world, &mut Traffic::new(1, 5), 50).await;
    world.receiver.wait_for(50).await;
    assert!(worker.terminate().await.success());
    world
        .sim
        .create("Account", json!({"Name": "lost with the journal's tail"}))
        .unwrap();
    inspector.wait_for(51).await;
    world
        .sim
        .commit(Change::create("Account", json!({"Name": "never announced"})).silent())
        .unwrap();
    assert!(edge.terminate().await.success());
    // The consumers keep their places, which now lie beyond the journal's end.
    world.nats.kill();
    std::fs::remove_dir_all(&messages).unwrap();
    Process::run(Command::new("cp").arg("-r").args([&backup, &messages]))
        .await
        .success();
    world.nats.restart().await;

    let mut handoff = world.run();
    handoff.logged("NATS has lost data").await;
    delivers_the_org(&world).await;
    let inspector = Inspector::new(&world).await;
    inspector.drained().await;
    Janitor::new(&inspector.config)
        .unwrap()
        .sweep(&inspector.journal, Timestamp::now())
        .await
        .unwrap();

    // With the whole stream gone, even old records may be undelivered, and the recorded floors mean nothing.
    seed(&world, 2);
    world
        .nats
        .jetstream()
        .await
        .delete_stream("crm-journal")
        .await
        .unwrap();
    world
        .handoff(&["stores", "remake", "--yes"])
        .await
        .success();
    delivers_the_org(&world).await;
}

#[tokio::test]
async fn another_org_stops_capture_until_it_is_adopted_even_without_the_state_bucket() {
    let (world, inspector, _edge) = capturing(ACCOUNTS).await;
    let first_org = world.sim.org_id();
    let _worker = world.worker();
    seed(&world, 3);
    world.sim.set_org_id("00Dxx0000000002").unwrap();
    world
        .sim
        .create("Account", json!({"Name": "in the new org"}))
        .unwrap();
    inspector.problem("handoff org adopt").await;
    let state = inspector
        .jetstream
        .get_stream("KV_crm-state")
        .await
        .unwrap();
    state.purge().filter("$KV.crm-state.org").await.unwrap();
    eventually("the pin to return", async || {
        inspector
            .journal
            .sources()
            .pinned_org()
            .await
            .unwrap()
            .is_some()
    })
    .await;
    let plan = world
        .handoff(&["org", "adopt", "--dry-run", "--json"])
        .await
        .json();
    assert_eq!(
        (&plan["pinned"], &plan["adopted"]),
        (&json!(first_org), &json!(false))
    );
    assert_eq!(
        (
            inspector.events().await.len(),
            world.sim.calls(Call::Subscribe)
        ),
        (0, 1)
    );

    world.handoff(&["org", "adopt", "--yes"]).await.success();
    assert_eq!(
        finished(&inspector, Reason::Adopted).await.org,
        Some(world.sim.org_id())
    );
    world
        .sim
        .commit(Change::create("Account", json!({"Name": "refetched"})).gap())
        .unwrap();
    delivers_the_org(&world).await;
}

#[tokio::test]
async fn status_says_when_deletes_are_older_than_salesforce_can_report() {
    let (world, inspector, _edge) = capturing(ACCOUNTS).await;
    world.sim.purge_deletions();
    world
        .handoff(&["reconcile", "--since", "2h", "--yes"])
        .await
        .success();
    finished(&inspector, Reason::Operator).await;
    assert!(
        world
            .handoff(&["status"])
            .await
            .stdout
            .contains("may hold records deleted since")
    );
}
