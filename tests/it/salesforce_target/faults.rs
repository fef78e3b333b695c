//! Outages, limits, lost answers and crashes.

use handoff_sim::Call;
use serde_json::{Value, json};

use super::*;

fn total(key: &str, total: u32) -> Value {
    json!({"ERP_Id__c": key, "Total__c": total})
}

/// Waits until `handoff status` has a problem with this text.
async fn reports(world: &World, text: &str) {
    eventually(&format!("status to say {text:?}"), async || {
        world
            .handoff(&["status", "--json"])
            .await
            .stdout
            .contains(text)
    })
    .await;
}

#[tokio::test]
async fn an_outage_and_a_spent_api_share_pause_the_route_and_pass_unaided() {
    let world = with_queue(&yaml(UPSERT)).await.with_short_timers();
    let _handoff = world.run();
    deliver(&world, [total("i1", 1)]).await;

    world.sim.faults(|faults| faults.rest_outage = true);
    send(&world, (0..10).map(|n| total(&format!("i{n}"), 2)));
    reports(&world, "Salesforce is unavailable").await;
    world.sim.faults(|faults| faults.rest_outage = false);
    world.sim.revoke_tokens();
    deliver(&world, []).await;
    assert!(invoices(&world).values().all(|it| it["Total__c"] == 2.0));

    // The answer to the next call tells of the usage.
    world.sim.set_api_usage(850, 1000);
    deliver(&world, [total("i1", 3)]).await;
    let upserts = world.sim.calls(Call::Upsert);
    send(&world, [total("i1", 4)]);
    reports(&world, "paused while 80%").await;
    assert_eq!(world.sim.calls(Call::Upsert), upserts);
    world.sim.set_api_usage(100, 1000);
    shows(&world, "i1", "Total__c", 4.0).await;
    Inspector::new(&world).await.assert_no_cases().await;
}

#[tokio::test]
async fn a_key_field_that_the_org_lacks_holds_the_route_and_makes_no_cases() {
    let world = with_queue(&yaml(UPSERT)).await.with_short_timers();
    world
        .sim
        .hide_field("Invoice__c", "ERP_Id__c", true)
        .unwrap();
    let _handoff = world.run();
    send(&world, [total("i1", 1), total("i2", 1)]);
    reports(&world, "Invoice__c has no field ERP_Id__c").await;
    world
        .sim
        .hide_field("Invoice__c", "ERP_Id__c", false)
        .unwrap();
    deliver(&world, []).await;
    assert_eq!(invoices(&world).len(), 2);
    Inspector::new(&world).await.assert_no_cases().await;
}

#[tokio::test]
async fn after_a_lost_answer_the_write_is_repeated_and_its_keys_next_event_waits() {
    let (world, _handoff) = running(UPSERT).await;
    world.sim.faults(|faults| faults.lost_write_replies = 1);
    deliver(&world, [total("i1", 1), total("i1", 2)]).await;
    deliver(&world, [total("i2", 1)]).await;
    let invoices = invoices(&world);
    assert_eq!(
        (invoices.len(), &invoices["i1"]["Total__c"]),
        (2, &json!(1.0))
    );
    assert_eq!(world.sim.calls(Call::Upsert), 3);
    let status = world.handoff(&["status", "--json"]).await.stdout;
    let status: Value = serde_json::from_str(&status).unwrap();
    assert_eq!(status["routes"][0]["parkedEvents"], 1);
}

#[tokio::test]
async fn kill_9_during_each_call_leaves_each_record_once_with_its_last_value() {
    let route = "to: {salesforce: {object: Invoice__c, upsert: ERP_Id__c, settle: 1s, \
                 delete_when: .fields.Total__c == 0}}, window: 16";
    let world = with_queue(&yaml(route)).await;
    let changes = (1..=3).flat_map(|step| (0..30).map(move |n| total(&format!("i{n}"), step)));
    backlog(
        &world,
        changes.chain((20..30).map(|n| total(&format!("i{n}"), 0))),
    )
    .await;
    let has_step = |step: f64| invoices(&world).values().any(|it| it["Total__c"] == step);
    let has_deleted = || world.sim.calls(Call::Delete) > 0;
    let steps: [&dyn Fn() -> bool; 4] = [
        &|| has_step(1.0),
        &|| has_step(2.0),
        &|| has_step(3.0),
        &has_deleted,
    ];
    for is_reached in steps {
        world.sim.faults(|faults| faults.hold_writes = true);
        let mut worker = world.worker();
        eventually("a committed call to wait for its answer", async || {
            let is_held = world.sim.held_responses() > 0;
            if is_held && !is_reached() {
                world.sim.answer_held_writes();
                return false;
            }
            is_held
        })
        .await;
        worker.kill();
        world.sim.answer_held_writes();
        world.expire_leases(">").await;
    }
    world.sim.faults(|faults| faults.hold_writes = false);
    let _worker = world.worker();
    eventually("the last values", async || {
        let records = world.sim.records("Invoice__c").unwrap();
        records.len() == 20 && records.values().all(|it| it["Total__c"] == 3.0)
    })
    .await;
    let mut totals = BTreeMap::new();
    for change in world.sim.history() {
        if let Some(total) = change.fields.get("Total__c").and_then(Value::as_f64) {
            let earlier = totals.insert(change.record_id, total).unwrap_or(0.0);
            assert_eq!(total, earlier + 1.0, "a change was lost or overtaken");
        }
    }
    assert_eq!(totals.len(), 30);
}
