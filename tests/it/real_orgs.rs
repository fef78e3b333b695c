//! Where real orgs differ from the simple picture.

mod allowances;
mod lacking_fields;
mod restricted;
mod slow_queries;
mod writes;

use std::collections::BTreeSet;

use handoff_core::position::Reason;
use handoff_sim::{Call, Change, Kind};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::capture::{ACCOUNTS, capturing, start_capture};
use crate::support::{Inspector, Postgres, World, describe, eventually, eventually_some};

/// A source `accounts` and an HTTP route `erp`, with more settings for the source.
fn source_with(settings: &str) -> String {
    ACCOUNTS.replace("topic: /data/AccountChangeEvent", settings)
}

fn seed(world: &World, entity: &str, count: usize, days_ago: i64) -> Vec<String> {
    let at = Timestamp::now() - SignedDuration::from_hours(24 * days_ago);
    world
        .sim
        .seed(entity, count, json!({"Name": "seeded"}), at)
        .unwrap()
}

fn record_ids(events: &[Value]) -> Vec<String> {
    let ids = events
        .iter()
        .map(|event| event["recordId"].as_str().unwrap());
    ids.map(str::to_owned).collect()
}

async fn status(world: &World) -> Value {
    world.handoff(&["status", "--json"]).await.json()
}

/// Waits for a problem of this kind in `status`, and gives the whole status.
async fn status_with_problem(world: &World, kind: &str, saying: &str) -> Value {
    let is_it = |it: &Value| it["kind"] == kind && it["what"].as_str().unwrap().contains(saying);
    let has_it = |status: &Value| status["problems"].as_array().unwrap().iter().any(is_it);
    eventually_some(saying, async || Some(status(world).await).filter(has_it)).await
}

#[tokio::test]
async fn a_fast_clock_at_the_first_start_loses_nothing_when_the_replay_id_expires() {
    let world = World::new(ACCOUNTS).await;
    world.sim.faults(|faults| faults.clock_ahead = -3600);
    let (inspector, mut edge) = start_capture(&world).await;
    edge.terminate().await;
    let ids = ["expired", "expired too", "kept"]
        .map(|name| world.sim.create("Account", json!({"Name": name})).unwrap());
    world.sim.expire_events(1);
    let _edge = world.edge();
    eventually("every record", async || {
        BTreeSet::from_iter(record_ids(&inspector.events().await)) == BTreeSet::from(ids.clone())
    })
    .await;
}

#[tokio::test]
async fn an_org_that_is_moving_or_busy_is_an_outage_and_makes_no_case() {
    let (world, inspector, _edge) = capturing(ACCOUNTS).await;
    let mut worker = world.worker();
    let gap = || {
        world
            .sim
            .commit(Change::create("Account", json!({"Name": "a"})).gap())
            .unwrap()
    };
    gap();
    world.receiver.wait_for(1).await;

    let logins = world.sim.calls(Call::Token);
    world.sim.faults(|faults| faults.no_route = true);
    gap();
    worker.logged("breaker open").await;
    world.sim.faults(|faults| faults.no_route = false);
    world.receiver.wait_for(2).await;
    assert!(world.sim.calls(Call::Token) > logins);

    world.sim.faults(|faults| faults.concurrency_limit = true);
    gap();
    worker.logged("too many long calls").await;
    world.sim.faults(|faults| faults.concurrency_limit = false);
    world.receiver.wait_for(3).await;
    inspector.assert_no_cases().await;
}

#[tokio::test]
async fn a_reconcile_reads_a_field_that_was_added_a_moment_ago() {
    for payload in ["full", "ids"] {
        let yaml = source_with(&format!(
            "topic: /data/AccountChangeEvent, payload: {payload}"
        ));
        let (world, _inspector, _edge) = capturing(&yaml).await;
        let _worker = world.worker();
        let ids = seed(&world, "Account", 1, 1);
        world
            .handoff(&["reconcile", "--all", "--yes"])
            .await
            .success();
        world.receiver.wait_for(1).await;
        world
            .sim
            .add_field("Account", "New__c", Kind::Text)
            .unwrap();
        world.sim.drift(&ids[0], json!({"New__c": "new"})).unwrap();
        world
            .handoff(&["reconcile", "--all", "--yes"])
            .await
            .success();
        assert_eq!(
            world.receiver.wait_for(2).await[1]["fields"]["New__c"],
            "new",
            "{payload}"
        );
    }
}

#[tokio::test]
async fn a_poll_reads_a_field_that_was_added_a_moment_ago() {
    let world = World::new(&source_with(
        "poll: {object: Product2, every: 200ms}, start: backfill",
    ))
    .await;
    seed(&world, "Product2", 1, 1);
    let _handoff = world.run();
    world.receiver.wait_for(1).await;
    world
        .sim
        .add_field("Product2", "New__c", Kind::Text)
        .unwrap();
    world
        .sim
        .create("Product2", json!({"New__c": "new"}))
        .unwrap();
    eventually("the new field", async || {
        world
            .receiver
            .accepted()
            .iter()
            .any(|event| event["fields"]["New__c"] == "new")
    })
    .await;
}
