use handoff_sim::Change;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::rig::{column, crash, journal, journaled, polled, remembered};
use crate::support::World;

const POLL: &str =
    "sources: {feed: {poll: {object: Product2, every: 200ms}, start: backfill, exclude: [Family]}}";

/// What the next run adds to the journal, as `[changeType, recordId, Name]`.
async fn next_run(world: &World, known: &mut usize) -> Vec<Value> {
    polled(world).await;
    let events = journal(world).await;
    let new = events[std::mem::replace(known, events.len())..].iter();
    new.map(|event| {
        json!([
            event["changeType"],
            event["recordId"],
            event["fields"]["Name"]
        ])
    })
    .collect()
}

#[tokio::test]
async fn each_change_and_delete_arrives_once_through_equal_stamps_and_late_rows() {
    let world = World::new(POLL).await;
    let sim = &world.sim;
    let now = Timestamp::now();
    let known = &mut 0;
    sim.faults(|faults| faults.page_size = Some(2));
    let mut ids = sim
        .seed(
            "Product2",
            2,
            json!({"Name": "a"}),
            now - SignedDuration::from_hours(9),
        )
        .unwrap();
    ids.extend(
        sim.seed("Product2", 5, json!({"Name": "a", "Family": "Secret"}), now)
            .unwrap(),
    );
    let _edge = world.edge();
    assert_eq!(
        next_run(&world, known).await,
        Vec::from_iter(ids.iter().map(|id| json!(["REFRESH", id, "a"])))
    );
    assert_eq!(next_run(&world, known).await, [] as [Value; 0]);
    assert_eq!(
        remembered(&world).await,
        5,
        "rows older than the overlap cannot come again"
    );

    // The same stamp each time, behind the watermark.
    for name in ["b", "c", "b"] {
        sim.commit(
            Change::update(&ids[0], json!({"Name": name}))
                .stamped(now - SignedDuration::from_mins(10)),
        )
        .unwrap();
        assert_eq!(
            next_run(&world, known).await,
            [json!(["REFRESH", ids[0], name])]
        );
    }
    sim.delete(&ids[1]).unwrap();
    assert_eq!(
        next_run(&world, known).await,
        [json!(["DELETE", ids[1], null])]
    );
    sim.undelete(&ids[1]).unwrap();
    assert_eq!(
        next_run(&world, known).await,
        [json!(["REFRESH", ids[1], "a"])]
    );
    sim.transaction([Change::delete(&ids[2]), Change::purge(&ids[2])])
        .unwrap();
    assert_eq!(
        next_run(&world, known).await,
        [json!(["DELETE", ids[2], null])]
    );
    assert_eq!(next_run(&world, known).await, [] as [Value; 0]);
    assert!(!json!(journal(&world).await).to_string().contains("Secret"));
}

#[tokio::test]
async fn it_starts_from_now_and_a_route_that_backfills_still_gets_everything() {
    let source = POLL.replace(" start: backfill,", "");
    let world = World::new(&source).await;
    let earlier = Timestamp::now() - SignedDuration::from_mins(1);
    world
        .sim
        .seed("Product2", 1, json!({"Name": "old"}), earlier)
        .unwrap();
    let mut edge = world.edge();
    polled(&world).await;
    let id = world
        .sim
        .create("Product2", json!({"Name": "new"}))
        .unwrap();
    assert_eq!(
        next_run(&world, &mut 0).await,
        [json!(["REFRESH", id, "new"])]
    );
    crash(&world, &mut edge).await;

    world.configure(&format!(
        "{source}\nroutes: {{copy: {{from: [feed], start: backfill, to: {{http: {{url: $RECEIVER}}}}}}}}"
    ));
    let _edge = world.edge();
    let events = journaled(&world, 3).await;
    assert_eq!(
        column(&events, "/fields/Name"),
        json!(["new", "old", "new"])
    );
    assert_eq!(column(&events, "/only"), json!([null, "copy", "copy"]));
}
