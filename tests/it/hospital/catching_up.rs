//! A key that is no longer held leaves the hospital, however many more events it gets meanwhile.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::*;

const HELD: u64 = 30;
const BACKLOG: u64 = 150;

/// It includes the owner's marker.
async fn ever_parked(world: &World) -> u64 {
    let stream = world.nats.stream("crm-hospital").await;
    stream.cached_info().state.last_sequence
}

async fn backlog_stays_in_the_journal(window: usize) {
    let world = World::new(&file(&format!("window: {window}"))).await;
    refuse(&world, 422, |number| number == 1);
    let id = create(&world, 1);
    (2..=HELD).for_each(|number| update(&world, &id, number));
    let _handoff = world.run();
    let case = cases(&world, "permanent_error", 1).await[0]["id"].to_string();
    eventually("the events to be parked", async || {
        parked(&world).await as u64 == HELD
    })
    .await;

    // Slower than parking, as any real target is, and far slower until the backlog is there.
    let delay = Arc::new(AtomicU64::new(500));
    let millis = delay.clone();
    let slowly = move |_: &Received| Reply::ok().after(Duration::from_millis(millis.load(Relaxed)));
    world.receiver.respond(slowly);
    let backlog = async {
        world.receiver.wait_for(3).await;
        (HELD + 1..=HELD + BACKLOG).for_each(|number| update(&world, &id, number));
        eventually("the backlog", async || ever_parked(&world).await > HELD + 1).await;
        delay.store(25, Relaxed);
    };
    let line = format!("retry {case}");
    let (retried, ()) = tokio::join!(hospital(&world, &line), backlog);
    retried.success();
    arrived(&world, &Vec::from_iter(1..=HELD + BACKLOG)).await;

    let ever_parked = ever_parked(&world).await;
    assert!(ever_parked < 3 * HELD, "{ever_parked} events were parked");
}

#[tokio::test]
async fn a_backlog_does_not_follow_a_mended_key_through_the_hospital() {
    tokio::join!(
        backlog_stays_in_the_journal(1),
        backlog_stays_in_the_journal(32)
    );
}

#[tokio::test]
async fn an_operator_s_request_does_not_wait_for_another_key_to_catch_up() {
    let world = World::new(&file("")).await;
    refuse(&world, 422, |_| true);
    let long = create(&world, 1);
    (2..=BACKLOG).for_each(|number| update(&world, &long, number));
    let short = create(&world, 1000);
    update(&world, &short, 1001);
    let _handoff = world.run();
    let open = cases(&world, "permanent_error", 2).await;

    // The long key cannot finish before the other's request is stored and seen.
    let mut has_other = false;
    world.receiver.respond(move |request| {
        has_other |= number(&request.json) == 1001;
        Reply::ok().after(Duration::from_millis(if has_other { 0 } else { 200 }))
    });
    let [first, second] = [0, 1].map(|at| format!("retry {}", open[at]["id"]));
    let other = async {
        world.receiver.wait_for(2).await;
        hospital(&world, &second).await.success();
    };
    tokio::join!(hospital(&world, &first), other).0.success();
    let accepted = world.receiver.wait_for(BACKLOG as usize + 2).await;
    assert_eq!(accepted.last().map(number), Some(BACKLOG));
}
