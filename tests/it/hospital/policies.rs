use super::*;

#[tokio::test]
async fn block_holds_the_key_until_a_retry_succeeds() {
    let blocked = Blocked::new().await;
    let world = &blocked.world;
    let a = blocked.a.as_str();
    let case = &list(world, "").await[0];
    let refused = &tries(world, 2)[0].json;
    let expected = json!({
        "route": "erp", "target": "http", "stage": "target", "class": "permanent", "attempts": 1, "parkedBehind": 1,
        "recordId": a, "sequenceKey": a, "changeType": "UPDATE", "topic": "/data/AccountChangeEvent",
        "eventKey": refused["eventKey"], "replayId": refused["replayId"], "correlationId": refused["correlationId"],
        "response": "2 is no good",
    });
    for (key, value) in expected.as_object().unwrap().iter() {
        assert_eq!(&case[key], value, "{key}");
    }

    blocked
        .ask("retry")
        .await
        .fails(1, "could not retry 1 case");
    assert_eq!(list(world, "").await[0]["attempts"], 2);
    mend(world);
    blocked.ask("retry").await.success();
    assert_eq!(&arrived(world, &[1, 11, 2, 3]).await[2], refused);
    assert_eq!((list(world, "").await.len(), parked(world).await), (0, 0));
}

#[tokio::test]
async fn skip_lets_the_key_go_and_a_later_retry_undoes_nothing() {
    let world = World::new(&file("on_failure: skip")).await;
    story(&world);
    let _handoff = world.run();
    let mut numbers: Vec<u64> = world
        .receiver
        .wait_for(3)
        .await
        .iter()
        .map(number)
        .collect();
    numbers.sort_unstable();
    assert_eq!(numbers, [1, 3, 11]);

    let case = &cases(&world, "skipped", 1).await[0];
    hospital(&world, &format!("retry {}", case["id"]))
        .await
        .success();
    let sent = &world.receiver.wait_for(4).await[3];
    assert_eq!((number(sent), &sent["changeType"]), (3, &json!("REFRESH")));
    assert_eq!(tries(&world, 2).len(), 1);
}

#[tokio::test]
async fn collapse_heals_when_the_record_is_mended_in_salesforce() {
    let world = World::new(&file("on_failure: collapse")).await;
    let a = story(&world);
    refuse(&world, 422, |number| matches!(number, 2 | 3));
    let _handoff = world.run();
    arrived(&world, &[1, 11]).await;
    let is_collapsed = async || !tries(&world, 3).is_empty() && parked(&world).await == 1;
    eventually("one fresh read to stand for both changes", is_collapsed).await;

    update(&world, &a, 4);
    assert_eq!(
        arrived(&world, &[1, 11, 4]).await[2]["changeType"],
        "REFRESH"
    );
    cases(&world, "resolved", 1).await;
}

#[tokio::test]
async fn a_collapse_does_not_reuse_a_read_that_is_older_than_what_it_covers() {
    // The second route reads the record for its gap, and the worker keeps that read.
    let text = file("").replace("start: earliest", "start: earliest, key: global");
    let world = World::new(&format!(
        "{text}  log: {{from: [accounts], to: {{stdout: {{}}}}}}\n"
    ))
    .await;
    refuse(&world, 422, |number| number == 1);
    let a = create(&world, 1);
    let gap = handoff_sim::Change::create("Account", json!({"NumberOfEmployees": 10})).gap();
    world.sim.commit(gap).unwrap();
    let handoff = world.run();
    let read = eventually_some("the read", async || handoff.json_lines().get(1).cloned()).await;
    let b = read["recordId"].as_str().unwrap();
    update(&world, &a, 2);
    update(&world, b, 11);
    eventually("every event to be parked", async || {
        parked(&world).await == 4
    })
    .await;

    let case = cases(&world, "permanent_error", 1).await[0]["id"].to_string();
    hospital(&world, &format!("collapse {case}"))
        .await
        .success();
    arrived(&world, &[2, 11]).await;
}

#[tokio::test]
async fn an_event_that_arrives_during_a_release_waits_its_turn() {
    let blocked = Blocked::new().await;
    let world = &blocked.world;
    let org = world.sim.org();
    let a = blocked.a.clone();
    world.receiver.respond(move |request| {
        if let number @ 2..=6 = number(&request.json) {
            org.update(&a, json!({"NumberOfEmployees": number + 2}))
                .unwrap();
        }
        Reply::ok().after(Duration::from_millis(200))
    });
    blocked.ask("retry").await.success();
    arrived(world, &[1, 11, 2, 3, 4, 5, 6, 7, 8]).await;
}

#[tokio::test]
async fn a_replay_parks_nothing_twice_and_parks_again_what_fails_again() {
    let blocked = Blocked::new().await;
    let world = &blocked.world;
    world.nats.reset_consumer("erp-0", 1).await;
    world.receiver.wait_for(4).await;
    eventually("the replayed first change to leave", async || {
        parked(world).await == 2
    })
    .await;
    assert_eq!(
        (
            tries(world, 2).len(),
            tries(world, 3).len(),
            list(world, "").await.len()
        ),
        (1, 0, 1)
    );

    mend(world);
    blocked.ask("retry").await.success();
    assert_eq!(number(&world.receiver.wait_for(6).await[5]), 3);
    refuse(world, 422, |number| number == 2);
    world.nats.reset_consumer("erp-0", 1).await;
    let again = &cases(world, "permanent_error", 1).await[0];
    assert_ne!(again["id"].to_string(), blocked.case);
    assert_eq!(again["eventKey"], tries(world, 2)[0].json["eventKey"]);
}

#[tokio::test]
async fn a_replay_during_a_retry_leaves_no_older_change_on_top() {
    let blocked = Blocked::new().await;
    let world = &blocked.world;
    let mut delay = Duration::from_secs(3);
    world
        .receiver
        .respond(move |_| Reply::ok().after(std::mem::take(&mut delay)));
    let replay = async {
        world.receiver.wait_for(3).await;
        world.nats.reset_consumer("erp-0", 1).await;
    };
    tokio::join!(blocked.ask("retry"), replay).0.success();

    let numbers = || {
        world
            .receiver
            .accepted()
            .iter()
            .map(number)
            .filter(|n| *n < 10)
            .collect::<Vec<_>>()
    };
    eventually("the last change", async || numbers().contains(&3)).await;
    assert_eq!(numbers(), [1, 2, 1, 2, 3]);
}
