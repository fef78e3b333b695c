//! A bad event is told from a bad target by how other events fare, and not by its status alone.

use std::time::Instant;

use super::*;

const OPEN: &str = "retryable_error,permanent_error,manual_review,skipped";

fn sharded(shards: u32, more: &str) -> String {
    file(more).replace("shards: 1", &format!("shards: {shards}"))
}

fn create_many(world: &World, numbers: std::ops::Range<u64>) {
    for number in numbers {
        create(world, number);
    }
}

#[tokio::test]
async fn a_record_that_fails_while_others_succeed_is_a_case_whatever_its_status() {
    let run = async |status| {
        let world = World::new(&sharded(4, "")).await.with_short_timers();
        refuse(&world, status, |number| number == 0);
        create(&world, 0);
        let _handoff = world.run();
        eventually("the first call", async || !tries(&world, 0).is_empty()).await;
        create_many(&world, 1..21);
        world.receiver.wait_for(20).await;
        let case = &cases(&world, "retryable_error", 1).await[0];
        assert!(
            case["error"]
                .as_str()
                .unwrap()
                .contains(&status.to_string())
        );
    };
    tokio::join!(run(502), run(503), run(429));
}

#[tokio::test]
async fn a_record_that_says_the_target_is_down_does_not_hold_up_a_backlog_for_ever() {
    let world = World::new(&file("")).await.with_short_timers();
    refuse(&world, 503, |number| number == 0);
    create_many(&world, 0..3);
    let _handoff = world.run();
    arrived(&world, &[1, 2]).await;
    cases(&world, "retryable_error", 1).await;
}

#[tokio::test]
async fn healthy_records_get_past_a_long_run_of_bad_ones() {
    let world = World::new(&sharded(8, "")).await.with_short_timers();
    refuse(&world, 500, |number| number < 200);
    create_many(&world, 0..240);
    let _handoff = world.run();
    world.receiver.wait_for(40).await;
    cases(&world, "retryable_error", 200).await;
}

#[tokio::test]
async fn a_true_outage_is_probed_gently_and_heals_by_itself() {
    let world = World::new(&sharded(8, "")).await;
    refuse(&world, 500, |_| true);
    create_many(&world, 0..150);
    let began = Instant::now();
    let mut handoff = world.run();
    handoff.logged("breaker open").await;
    eventually("many probes", async || {
        world.receiver.requests().len() >= 60
    })
    .await;
    // A slow machine can only make the calls fewer.
    let calls = world.receiver.requests().len();
    assert!(
        calls as f64 <= 20.0 * began.elapsed().as_secs_f64() + 8.0,
        "{calls} calls in {:?}",
        began.elapsed()
    );

    mend(&world);
    assert_eq!(world.receiver.wait_for(150).await.len(), 150);
    cases(&world, OPEN, 0).await;
}

#[tokio::test]
async fn a_target_that_refuses_every_call_opens_the_breaker_and_its_cases_heal() {
    let run = async |status, more| {
        let world = World::new(&file(more)).await.with_short_timers();
        refuse(&world, status, |_| true);
        create_many(&world, 0..12);
        let mut handoff = world.run();
        handoff.logged("breaker open").await;
        cases(&world, "skipped", 0).await;
        assert!(list(&world, "").await.len() < 12);

        mend(&world);
        let mut numbers: Vec<u64> = world
            .receiver
            .wait_for(12)
            .await
            .iter()
            .map(number)
            .collect();
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..12));
        cases(&world, OPEN, 0).await;
    };
    tokio::join!(run(403, ""), run(404, "on_failure: skip"), run(308, ""));
}

#[tokio::test]
async fn a_lone_404_heals_with_its_target_unless_other_events_show_that_it_is_its_own() {
    let world = World::new(&file("retry: {first: 300ms, max: 300ms}")).await;
    refuse(&world, 404, |_| true);
    create(&world, 1);
    let _handoff = world.run();
    cases(&world, "permanent_error", 1).await;
    refuse(&world, 404, |number| number == 2);
    arrived(&world, &[1]).await;

    create(&world, 2);
    let mut next = 3;
    eventually("the case to be given up", async || {
        create(&world, next);
        next += 1;
        let cases = list(&world, "--state permanent_error").await;
        cases.len() == 1 && cases[0]["nextAttempt"].is_null()
    })
    .await;
}

#[tokio::test]
async fn a_record_that_hangs_costs_its_shard_one_timeout_and_shows_in_status() {
    let world = World::new(&file("").replace("$RECEIVER", "$RECEIVER, timeout: 12s"))
        .await
        .with_short_timers();
    world
        .receiver
        .respond(|request| match number(&request.json) {
            0 => Reply::ok().after(Duration::from_secs(600)),
            _ => Reply::ok(),
        });
    create_many(&world, 0..2);
    let _handoff = world.run();
    let slow = world.problem("slow-call").await;
    assert!(slow.contains("erp"), "{slow}");
    eventually("the next record", async || !tries(&world, 1).is_empty()).await;
    let requests = world.receiver.requests();
    assert_eq!(number(&requests[1].json), 1);
}

#[tokio::test]
async fn a_retry_after_is_honoured_whatever_the_status() {
    let run = |status| assert_honours_retry_after(status, 2);
    tokio::join!(run(500), run(403), run(413));
}

#[tokio::test]
async fn an_event_that_never_reaches_the_target_does_not_close_the_breaker() {
    let more = "window: 8, transform: 'select(.fields.NumberOfEmployees != 1)'";
    let world = World::new(&file(more)).await.with_short_timers();
    refuse(&world, 503, |_| true);
    create(&world, 0);
    let mut handoff = world.run();
    handoff.logged("breaker open").await;
    create(&world, 1);
    let before = tries(&world, 0).len();
    eventually("more probes", async || tries(&world, 0).len() >= before + 3).await;
    assert!(!handoff.log().contains("breaker closed"));
}

fn deleting() -> String {
    let delete = r#"requests: [{when: '.changeType == "DELETE"', method: DELETE, url: "$RECEIVER/{{ .recordId }}"}]"#;
    file("").replace("url: $RECEIVER}", &format!("url: $RECEIVER, {delete}}}"))
}

#[tokio::test]
async fn a_delete_of_what_the_target_lacks_is_done() {
    let world = World::new(&deleting()).await.with_short_timers();
    world
        .receiver
        .respond(|request| Reply::status(if request.method == "DELETE" { 404 } else { 200 }));
    let a = create(&world, 1);
    world.sim.commit(handoff_sim::Change::delete(&a)).unwrap();
    world.sim.commit(handoff_sim::Change::undelete(&a)).unwrap();
    let _handoff = world.run();
    let accepted = world.receiver.wait_for(2).await;
    assert_eq!(accepted[1]["changeType"], "UNDELETE");
    assert_eq!(
        list(&world, &format!("--state {OPEN},resolved")).await,
        [] as [Value; 0]
    );
}

#[tokio::test]
async fn deletes_are_not_lost_while_every_call_gets_404() {
    let world = World::new(&deleting()).await;
    let records: Vec<String> = (0..8).map(|number| create(&world, number)).collect();
    let mut handoff = world.run();
    world.receiver.wait_for(8).await;
    world.receiver.respond(|_| Reply::status(404));
    world
        .sim
        .transaction(
            records
                .iter()
                .map(|id| handoff_sim::Change::delete(id))
                .collect::<Vec<_>>(),
        )
        .unwrap();
    handoff.logged("breaker open").await;

    mend(&world);
    world.receiver.wait_for(16).await;
}
