use super::*;

const EVERY_STATE: &str = "--state retryable_error,permanent_error,manual_review,skipped,resolved";

#[tokio::test]
async fn an_outage_opens_no_case_and_uses_no_retry_time() {
    let mut world = World::new(&file("retry: {for: 1ms}")).await;
    world.receiver.down().await;
    let a = create(&world, 1);
    let mut handoff = world.run();
    update(&world, &a, 2);
    handoff.logged("breaker open").await;
    refuse(&world, 503, |_| true);
    world.receiver.up().await;
    eventually("a probe", async || !tries(&world, 1).is_empty()).await;

    mend(&world);
    arrived(&world, &[1, 2]).await;
    assert_eq!(list(&world, EVERY_STATE).await, [] as [Value; 0]);
}

#[tokio::test]
async fn a_probe_honours_retry_after() {
    assert_honours_retry_after(429, 4).await;
}

#[tokio::test]
async fn ten_poison_records_in_a_row_do_not_stall_the_shard() {
    let run = async |status, state| {
        let world = World::new(&file("")).await.with_short_timers();
        refuse(&world, status, |number| number <= 10);
        for number in 1..=12 {
            create(&world, number);
        }
        let _handoff = world.run();
        arrived(&world, &[11, 12]).await;
        cases(&world, state, 10).await;
    };
    tokio::join!(run(400, "permanent_error"), run(500, "retryable_error"));
}

#[tokio::test]
async fn a_target_that_answers_500_to_everything_recovers_without_an_operator() {
    let world = World::new(&file("retry: {first: 1s, max: 2s}")).await;
    refuse(&world, 500, |_| true);
    let records: Vec<String> = (0..8).map(|record| create(&world, record * 10)).collect();
    for (id, record) in records.iter().zip(0..) {
        update(&world, id, record * 10 + 1);
    }
    let mut handoff = world.run();
    handoff.logged("breaker open").await;

    mend(&world);
    let mut numbers: Vec<u64> = world
        .receiver
        .wait_for(16)
        .await
        .iter()
        .map(number)
        .collect();
    numbers.sort_by_key(|number| number / 10);
    assert!(numbers.is_sorted_by(|a, b| a < b), "{numbers:?}");
    cases(&world, "retryable_error,manual_review", 0).await;
}

#[tokio::test]
async fn scheduled_retries_survive_a_restart_and_end_in_manual_review() {
    let world = World::new(&file("retry: {for: 4s, first: 1s, max: 1s}")).await;
    story(&world);
    refuse(&world, 500, |number| number == 2);
    let mut handoff = world.run();
    handoff.logged("RETRYABLE_ERROR").await;
    assert!(
        tries(&world, 2).len() >= 4,
        "three quick retries come first"
    );
    handoff.terminate().await;
    let before = list(&world, "").await.remove(0);

    let _handoff = world.run();
    let after = cases(&world, "manual_review", 1).await.remove(0);
    assert_eq!(
        (&after["id"], &after["firstFailure"]),
        (&before["id"], &before["firstFailure"])
    );
    assert!(
        (5..=7).contains(&after["attempts"].as_u64().unwrap()),
        "{after}"
    );
    assert_eq!(
        tries(&world, 2).len() as u64,
        after["attempts"].as_u64().unwrap() + 3
    );
    arrived(&world, &[1, 11]).await;
}

#[tokio::test]
async fn a_route_can_class_statuses_its_own_way() {
    let world = World::new(&file(
        "retry_on: [409], success_on: [404], retry: {first: 1h, max: 1h}",
    ))
    .await;
    world
        .receiver
        .respond(|request| Reply::status(number(&request.json) as u16));
    for status in [404, 409, 410, 200] {
        create(&world, status);
    }
    let _handoff = world.run();
    arrived(&world, &[200]).await;

    let open = cases(&world, "retryable_error,permanent_error", 2).await;
    assert_eq!(
        [&open[0]["state"], &open[1]["state"]],
        ["RETRYABLE_ERROR", "PERMANENT_ERROR"]
    );
    assert_eq!(
        [404, 409, 410].map(|status| tries(&world, status).len()),
        [1, 4, 1]
    );
}

#[tokio::test]
async fn salesforce_s_api_limit_opens_no_case() {
    let world = World::new(&file("")).await;
    world.sim.faults(|faults| faults.api_limit = true);
    let gap = handoff_sim::Change::create("Account", json!({"NumberOfEmployees": 1})).gap();
    world.sim.commit(gap).unwrap();
    let mut handoff =
        Process::spawn(
            world
                .command("handoff")
                .args(["run", "--log-format", "json"]),
        );
    handoff.logged("breaker open").await;
    let lines: Vec<Value> = handoff
        .log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(json!(lines).to_string().contains(&format!(
        r#""correlationId":"{}""#,
        world.sim.history()[0].transaction_key
    )));

    world.sim.faults(|faults| {
        faults.api_limit = false;
        faults.omit_limit_info = true;
    });
    arrived(&world, &[1]).await;
    assert_eq!(
        list(&world, "--state retryable_error,resolved").await.len(),
        0
    );
}
