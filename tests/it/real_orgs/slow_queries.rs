//! Queries that are slow, time out, or are too complicated.

use super::*;
use crate::convergence::model::{assert_converges, fold};

const BACKFILL: &str = "topic: /data/AccountChangeEvent, start: backfill";

#[tokio::test]
async fn a_query_that_times_out_is_narrowed_until_every_row_is_read_once() {
    // Too many rows in the window; too many values in the page; and both, with a single stamp.
    for (rows, values, days) in [
        (Some(70), None, 10),
        (None, Some(200), 10),
        (Some(300), Some(100), 1),
    ] {
        let world = World::new(&source_with(BACKFILL)).await;
        let older_first = (1..=days).rev();
        let ids = Vec::from_iter(
            older_first.flat_map(|day| seed(&world, "Account", 200 / days as usize, day)),
        );
        let limits = |it: &mut handoff_sim::Quirks| {
            it.timeout_above_rows = rows;
            it.timeout_above_values = values;
        };
        world.sim.quirks("Account", limits).unwrap();
        let (inspector, _edge) = start_capture(&world).await;
        let events = inspector.events().await;
        assert_eq!(record_ids(&events), ids);
        assert!(
            events
                .iter()
                .all(|event| event["fields"]["Name"] == "seeded")
        );
        assert!(
            world.sim.queries().len() < 150,
            "{}",
            world.sim.queries().len()
        );
    }
}

#[tokio::test]
async fn a_count_that_times_out_does_not_stop_a_reconcile() {
    let (world, _inspector, _edge) = capturing(ACCOUNTS).await;
    for day in 1..=4 {
        seed(&world, "Account", 5, day * 100);
    }
    world
        .sim
        .quirks("Account", |it| it.timeout_above_rows = Some(10))
        .unwrap();
    let output = world
        .handoff(&["reconcile", "--all", "--yes", "--json"])
        .await;
    assert!(
        output.stderr.contains("Account could not be counted"),
        "{output:?}"
    );
    assert_eq!(output.json()[0]["refreshed"], 20);
}

#[tokio::test]
async fn live_events_pass_a_slow_query_whose_rows_do_not_undo_them() {
    let world = World::new(&source_with(BACKFILL)).await.with_short_timers();
    let ids = seed(&world, "Account", 4, 1);
    world
        .sim
        .faults(|faults| faults.hold_queries = Some("ORDER BY".into()));
    let inspector = Inspector::new(&world).await;
    let _handoff = world.run();
    eventually("the page", async || world.sim.held_responses() == 1).await;
    world.sim.update(&ids[0], json!({"Phone": "1"})).unwrap();
    world.sim.update(&ids[1], json!({"Name": "newer"})).unwrap();
    world.sim.delete(&ids[2]).unwrap();
    world.receiver.wait_for(3).await;

    world.sim.faults(|faults| faults.hold_queries = None);
    inspector.settled("accounts").await;
    inspector.drained().await;
    assert_converges(&world.sim, async || fold(&world.receiver.accepted())).await;
    let rows = &inspector.events().await[3..];
    let incomplete = Vec::from_iter(rows.iter().map(|row| &row["incomplete"]));
    assert_eq!(json!(incomplete), json!(["gap", "gap", "gap", null]));
}

fn add_formulas(world: &World) {
    for n in 0..9 {
        world
            .sim
            .add_field("Account", &format!("F{n}__c"), Kind::Formula)
            .unwrap();
    }
    world
        .sim
        .quirks("Account", |it| it.most_formulas = Some(3))
        .unwrap();
}

#[tokio::test]
async fn fields_that_are_too_complicated_together_are_read_apart() {
    let lookup = "lookups: {self: {salesforce: {object: Account}}}\nroutes: {erp: {lookups: {self: .recordId}, \
                  transform: '[.fields, $lookups.self]', ";
    let world = World::new(&source_with(BACKFILL).replace("routes: {erp: {", lookup)).await;
    add_formulas(&world);
    seed(&world, "Account", 3, 1);
    let _capture = start_capture(&world).await;
    let _worker = world.worker();
    world
        .sim
        .commit(Change::create("Account", json!({"Name": "seeded"})).gap())
        .unwrap();
    for body in world.receiver.wait_for(4).await {
        for n in 0..18 {
            assert_eq!(body[n % 2][format!("F{}__c", n / 2)], "SEEDED");
        }
    }
}

#[tokio::test]
async fn of_formulas_that_are_too_complicated_a_mirror_asks_only_for_its_own() {
    let database = Postgres::start().await;
    let target = format!("postgres: {{url: '{}', derived: [F4__c]}}", database.url());
    let world = World::new(&ACCOUNTS.replace("http: {url: $RECEIVER}", &target)).await;
    add_formulas(&world);
    seed(&world, "Account", 1, 1);
    let _handoff = world.run();
    database
        .shows("SELECT f4__c FROM account", json!([{"f4__c": "SEEDED"}]))
        .await;
    assert_eq!(world.sim.calls(Call::Retrieve), 0);
}

#[tokio::test]
async fn a_formula_that_is_too_complicated_by_itself_is_named() {
    let (world, _inspector, _edge) = capturing(ACCOUNTS).await;
    seed(&world, "Account", 1, 1);
    world
        .sim
        .quirks("Account", |it| it.most_formulas = Some(0))
        .unwrap();
    let output = world.handoff(&["reconcile", "--all", "--yes"]).await;
    output.fails(1, "cannot read Account.Display_Name__c");
}
