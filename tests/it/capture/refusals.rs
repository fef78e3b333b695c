//! What the edge does about each error with which Salesforce can end a stream.

use futures_util::future::join_all;
use handoff_core::position::Reason;
use handoff_sim::StreamError::{self, *};
use handoff_sim::{Call, Traffic};
use serde_json::json;

use super::{ACCOUNTS, assert_journaled_once, capturing, flow, presets};
use crate::support::{Inspector, World, committed, eventually, transactions};

async fn resumes_after(errors: &[StreamError]) {
    let (world, inspector, _edge) = capturing(ACCOUNTS).await;
    let mut traffic = Traffic::new(6, 5);
    for error in errors {
        world.sim.end_streams(*error);
        flow(&world, &mut traffic, 5).await;
        assert_journaled_once(&world, &inspector).await;
    }
    assert_eq!(presets(&world)[1..], vec!["CUSTOM"; errors.len()]);
}

#[tokio::test]
async fn after_a_passing_error_the_stream_resumes_where_it_was() {
    resumes_after(&[
        Auth,
        License,
        SchemaUnavailable,
        ServiceUnavailable,
        Internal,
        ReplayRepeated,
        Reset,
    ])
    .await;
}

#[tokio::test]
async fn after_being_throttled_the_stream_resumes_where_it_was() {
    let errors = [ServiceProtection, StreamLimit, ClientLimit, FetchOverflow];
    join_all(errors.chunks(1).map(resumes_after)).await;
}

#[tokio::test]
async fn errors_that_need_an_operator_are_shown_and_tried_again() {
    let (world, inspector, _edge) = capturing(ACCOUNTS).await;
    let mut traffic = Traffic::new(7, 5);
    for (error, code) in [
        (AuthHeaders, "auth.headers.invalid"),
        (InvalidCredit, "requested.events.invalid"),
        (TopicMismatch, "topic.mismatch"),
        (BlankSchemaId, "schema.validation.failed"),
        (TopicNotFound, "topic.not.found"),
        (TopicPermission, "topic.meta.permission"),
        (CannotSubscribe, "cannot.subscribe"),
    ] {
        world
            .sim
            .faults(|faults| faults.refuse_subscriptions = Some(error));
        world.sim.end_streams(error);
        flow(&world, &mut traffic, 5).await;
        inspector.problem(code).await;
        world
            .sim
            .faults(|faults| faults.refuse_subscriptions = None);
        assert_journaled_once(&world, &inspector).await;
    }
}

#[tokio::test]
async fn spent_deliveries_and_a_migration_are_waited_out_while_reconciles_go_on() {
    join_all(
        [
            (DeliveryLimit, "limit.exceeded"),
            (OrgMigrated, "org.migrated"),
        ]
        .map(async |(error, code)| {
            let (world, inspector, _edge) = capturing(ACCOUNTS).await;
            world.sim.end_streams(error);
            inspector.problem(code).await;
            world.sim.create("Account", json!({"Name": "x"})).unwrap();
            let runs = world
                .handoff(&["reconcile", "--all", "--yes", "--json"])
                .await
                .json();
            assert_eq!(runs[0]["refreshed"], 1);
            assert_eq!(world.sim.calls(Call::Subscribe), 1);
        }),
    )
    .await;
}

#[tokio::test]
async fn a_refused_replay_id_is_followed_by_the_oldest_event_and_a_reconcile() {
    let (world, inspector, _edge) = capturing(ACCOUNTS).await;
    let mut traffic = Traffic::new(8, 5);
    flow(&world, &mut traffic, 20).await;
    inspector.wait_for(20).await;
    world.sim.end_streams(ReplayIdCorrupted);
    flow(&world, &mut traffic, 20).await;
    inspector
        .position("accounts", |at| {
            at.reconciles
                .finished
                .iter()
                .any(|run| run.reason == Reason::Expired)
        })
        .await;

    let changes = async || {
        inspector
            .events()
            .await
            .into_iter()
            .filter(|event| event["reason"].is_null())
            .collect()
    };
    eventually("the changes", async || Vec::len(&changes().await) >= 40).await;
    assert_eq!(transactions(&changes().await), committed(&world.sim));
    assert_eq!(presets(&world), ["LATEST", "EARLIEST"]);
}

#[tokio::test]
async fn one_failing_source_does_not_stop_another() {
    let world = World::new(&ACCOUNTS.replace(
        "sources: {",
        "sources: {typo: {topic: /data/AcountChangeEvent}, ",
    ))
    .await;
    let inspector = Inspector::new(&world).await;
    let _edge = world.edge();
    inspector.problem("topic.not.found").await;
    world.subscribed(1).await;
    flow(&world, &mut Traffic::new(9, 5), 20).await;
    assert_journaled_once(&world, &inspector).await;
}
