//! Writeback, in an org with rules of its own.

use super::*;

const OWNER: &str = "005xx0000000007AAA";
const QUEUE: &str = "00Gxx0000000001EAA";

async fn writing_back(settings: &str) -> World {
    let writeback =
        format!("erp: {{writeback: {{on_success: {{ERP_Id__c: '\"c1\"'}}, {settings}}}, ");
    World::new(&ACCOUNTS.replace("erp: {", &writeback)).await
}

async fn written(world: &World, id: &str) -> Value {
    let record = async || {
        world
            .sim
            .record(id)
            .filter(|it| it.contains_key("ERP_Id__c"))
    };
    json!(eventually_some("the writeback", record).await)
}

#[tokio::test]
async fn it_leaves_the_owner_and_passes_alerts_unless_the_route_asks_otherwise() {
    for (settings, owner) in [("", OWNER), ("assignment_rules: true", QUEUE)] {
        let world = writing_back(settings).await;
        let rules = |it: &mut handoff_sim::Quirks| {
            it.assigns_to = Some(QUEUE.into());
            it.duplicate_alert = true;
        };
        world.sim.quirks("Account", rules).unwrap();
        let _handoff = world.run();
        world.subscribed(1).await;
        let id = world
            .sim
            .create("Account", json!({"OwnerId": OWNER}))
            .unwrap();
        assert_eq!(written(&world, &id).await["OwnerId"], owner);
    }

    let world = writing_back("duplicate_alerts: true").await;
    world
        .sim
        .quirks("Account", |it| it.duplicate_alert = true)
        .unwrap();
    let mut handoff = world.run();
    world.subscribed(1).await;
    world.sim.create("Account", json!({})).unwrap();
    handoff.logged("DUPLICATES_DETECTED").await;
}

#[tokio::test]
async fn a_row_lock_inside_a_trigger_is_tried_again() {
    let world = writing_back("").await;
    let (_inspector, _edge) = start_capture(&world).await;
    let id = world.sim.create("Account", json!({})).unwrap();
    let error =
        "CANNOT_INSERT_UPDATE_ACTIVATE_ENTITY: AccountTrigger: first error: UNABLE_TO_LOCK_ROW";
    world
        .sim
        .faults(|faults| drop(faults.write_errors.insert(id.clone(), error.into())));
    let _worker = world.worker();
    eventually("a second try", async || world.sim.calls(Call::Update) > 1).await;
    world.sim.faults(|faults| faults.write_errors.clear());
    written(&world, &id).await;
    assert_eq!(world.receiver.accepted().len(), 1);
}
