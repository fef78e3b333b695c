//! Reading in the worker what the journal lacks.

use super::*;
use crate::support::Nats;

fn gap(world: &World) -> String {
    world
        .sim
        .commit(Change::create("Account", json!({"Name": "refetched"})).gap())
        .unwrap()
}

#[tokio::test]
async fn the_heads_of_many_shards_share_a_call() {
    let (world, inspector, _edge) = capturing(&ACCOUNTS.replace("shards: 4", "shards: 32")).await;
    for _ in 0..200 {
        gap(&world);
    }
    inspector.wait_for(200).await;
    let _worker = world.worker();
    world.receiver.wait_for(200).await;
    assert!(
        world.sim.calls(Call::Retrieve) < 50,
        "{} calls",
        world.sim.calls(Call::Retrieve)
    );
}

#[tokio::test]
async fn an_envelope_over_the_server_s_limit_is_journaled_bare_and_delivered_whole() {
    let world = World::with(
        Default::default(),
        Nats::with_config("max_payload: 16KB", "").await,
        ACCOUNTS,
    )
    .await;
    let inspector = Inspector::new(&world).await;
    let _handoff = world.run();
    let text = "long ".repeat(4000);
    world.subscribed(1).await;
    world
        .sim
        .create("Account", json!({"Description": text}))
        .unwrap();
    let delivered = world.receiver.wait_for(1).await;
    assert_eq!(
        [
            &delivered[0]["changeType"],
            &delivered[0]["fields"]["Description"]
        ],
        ["CREATE", &text]
    );
    assert_eq!(inspector.events().await[0]["incomplete"], "oversize");
}

#[tokio::test]
async fn nothing_is_read_from_another_org() {
    let (world, inspector, _edge) = capturing(ACCOUNTS).await;
    gap(&world);
    inspector.wait_for(1).await;
    world.sim.set_org_id("00Dxx0000000002").unwrap();
    world.worker().logged("handoff org adopt").await;
    assert_eq!(
        (
            world.sim.calls(Call::Retrieve),
            world.receiver.requests().len()
        ),
        (0, 0)
    );
}
